"""A discrete-event simulator of batching policies for LLM serving.

Each name is imported when it is first used, so that `import simkit` costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from simkit.core.version import VERSION as __version__

if TYPE_CHECKING:
    from simkit.core.cost import Attention, CostModel
    from simkit.core.errors import InputError, PolicyError
    from simkit.core.markers import Flag, LaunchCommand, Role, Search
    from simkit.core.policy import Limits, Policy
    from simkit.core.router import ReplicaState, Router
    from simkit.core.run import Run
    from simkit.core.schedule.step import Step
    from simkit.core.state.request import Request
    from simkit.experiments.api import run
    from simkit.experiments.failures import RunError
    from simkit.experiments.results import Results, load
    from simkit.experiments.search.advice.api import advise
    from simkit.experiments.search.api import capacity, plan, tune

__all__ = [
    "Attention",
    "CostModel",
    "Flag",
    "InputError",
    "LaunchCommand",
    "Limits",
    "Policy",
    "PolicyError",
    "ReplicaState",
    "Request",
    "Results",
    "Role",
    "Router",
    "Run",
    "RunError",
    "Search",
    "Step",
    "__version__",
    "advise",
    "capacity",
    "load",
    "plan",
    "run",
    "tune",
]

_MODULES = {
    "core.cost": ("Attention", "CostModel"),
    "core.state.request": ("Request",),
    "core.schedule.step": ("Step",),
    "core.errors": ("InputError", "PolicyError"),
    "core.markers": ("Flag", "LaunchCommand", "Role", "Search"),
    "core.policy": ("Limits", "Policy"),
    "core.router": ("ReplicaState", "Router"),
    "core.run": ("Run",),
    "experiments.api": ("run",),
    "experiments.failures": ("RunError",),
    "experiments.results": ("Results", "load"),
    "experiments.search.advice.api": ("advise",),
    "experiments.search.api": ("capacity", "plan", "tune"),
}

if not TYPE_CHECKING:  # Type checkers would otherwise accept any name.

    def __getattr__(name: str) -> object:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"simkit.{module}"), name)
        raise AttributeError(f"module 'simkit' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
