"""One run, checked and ready: small, picklable, and cheap to vary and simulate again.

run.with_load(4).with_settings({"policy.max_num_seqs": 64}).simulate()
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from simkit.core.errors import InputError, Key
from simkit.core.run import Run
from simkit.core.scenario import Scenario
from simkit.core.workload import Workload
from simkit.experiments.config.inputs import SIDECAR_NAME, Input, naming
from simkit.experiments.config.scenario import build_scenario, under
from simkit.experiments.config.settings import RunSettings
from simkit.experiments.config.slo import SLO
from simkit.experiments.config.tree import Tree, dotted, get, put, split_key
from simkit.workloads.build import build_workload, input_files, with_load
from simkit.workloads.settings import WorkloadSettings


@dataclass(frozen=True)
class PlannedRun:
    label: str
    policy: str
    """The label of its entry in `policies`."""
    swept: Mapping[str, Any]
    """Its value of each key that sweeps it."""
    settings: Tree
    """The keys of `RunSettings`, with its entry's and its sweep's values in place."""
    folder: Path
    """What its paths are relative to."""
    inputs: Mapping[Key, Input] = field(default_factory=dict)
    num_requests: int = 0
    notes: tuple[str, ...] = ()
    """What checking it showed that the user should know."""
    is_twin: bool = False
    """Whether its settings were read from a `server`."""
    repeat: int = 0
    load: float | None = None
    """A mean rate or a concurrency, in place of the workload's own."""

    @property
    def slo(self) -> SLO:
        return SLO.of(self.settings)

    def with_settings(self, values: Mapping[str, object]) -> Self:
        """A copy with other values at dotted keys, such as `policy.batch_size` or `fleet.replicas`.

        The values are checked when it is simulated. They must name no other files.
        """
        settings = self.settings
        for key, value in values.items():
            settings = put(settings, split_key(key, settings), value)
        return replace(self, settings=settings)

    def with_load(self, load: float) -> Self:
        """A copy with the same kind of arrivals at another mean rate or, in a closed loop, concurrency."""
        return replace(self, load=load)

    def with_copies(self, copies: Mapping[Key, Path]) -> Self:
        """The same run, reading copies of its `inputs`."""
        settings = self.settings
        for key, copy in copies.items():
            if isinstance(key[-1], int):  # A trace's folders become the list of their files.
                listed = get(settings, key[:-1]) if key[-1] else []
                settings = put(settings, key[:-1], [*listed, ""])
            if key[-1] != SIDECAR_NAME:
                settings = put(settings, key, naming(copy, key, get(settings, key)))
        return replace(self, settings=settings, inputs={})

    def workload_settings(self) -> WorkloadSettings:
        return _workload_settings(self._workload_text())

    def scenario(self) -> Scenario:
        """Everything that the engine needs. Raises `InputError` with a key of `settings`."""
        settings = RunSettings.parse(self.settings)
        seed = settings.seed + self.repeat
        text = self._workload_text()
        # A file may have been edited. Its reader knows, and has a cache of its own.
        build = _workload.__wrapped__ if input_files(_workload_settings(text), self.folder) else _workload
        return build_scenario(settings, build(text, self.load, seed, self.folder), self.folder, seed)

    def is_valid(self) -> bool:
        try:
            self.scenario()
        except InputError:
            return False
        return True

    def simulate(self, progress: Callable[[int], None] | None = None) -> Run:
        """The engine's own result, without the run's label or verdict."""
        from simkit.core.simulation import simulate

        for file in self.inputs.values():
            file.check_unchanged()
        return simulate(self.scenario(), progress)

    def digest(self) -> str:
        """A hash of the settings and files that decide the engine's result. The SLO's bounds do not."""
        settings = self.settings | {"slo": self.slo.per_request.model_dump()}
        files = {dotted(key): file.sha256 for key, file in self.inputs.items()}
        text = json.dumps([sorted(settings.items()), files, self.repeat, self.load], default=repr)
        return hashlib.sha256(text.encode()).hexdigest()

    def _workload_text(self) -> str:
        if self.settings.get("workload") is None:
            example = "{num_requests: 1000, prompt_tokens: 512, output_tokens: 128, arrivals: {...}}"
            raise InputError(f"this key is required. Give {{trace: FILE}}, or {example}.", ("workload",))
        return json.dumps(self.settings["workload"], default=repr)


@lru_cache(maxsize=2)
def _workload_settings(text: str) -> WorkloadSettings:
    with under("workload"):
        return WorkloadSettings.parse(json.loads(text))


@lru_cache(maxsize=2)
def _workload(text: str, load: float | None, seed: int, folder: Path) -> Workload:
    settings = _workload_settings(text)
    with under("workload"):
        return build_workload(
            settings if load is None else with_load(settings, load), seed=seed, folder=folder
        )
