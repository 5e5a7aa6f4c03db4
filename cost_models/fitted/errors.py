"""How far simulated runs were from measured ones that the fit did not see."""

from functools import cache
from pathlib import Path

from pydantic import Field

from simkit.core.cost import ACCURACY, unmeasured
from simkit.core.deployment import Deployment
from simkit.core.options import Options
from simkit.core.specs.presets import GPUS
from simkit.cost_models.fitted.constants import ENGINES, costed_engine

FILE = Path(__file__).with_name("errors.json")
COVERAGE = 0.8
PLAIN = "plain"
"""The group of all runs with neither speculation nor data parallelism."""


class Spread(Options):
    """The absolute errors of the two means that `COVERAGE` of a group's runs stayed within."""

    runs: int = Field(description="Measured runs in the group.")
    tpot: float = Field(description="Of mean TPOT.")
    ttft: float = Field(description="Of mean TTFT.")


class Errors(Options):
    measured: tuple[str, ...] = Field(description="The `traits` of all measured runs.")
    groups: dict[str, Spread] = Field(description="By the names that `groups` gives.")

    def spread(self, deployment: Deployment) -> Spread:
        """The widest of its groups'. A small group's few models would promise too much for another model."""
        own = [self.groups[name] for name in (PLAIN, *groups(deployment)) if name in self.groups]
        widest = max(own, key=lambda spread: spread.tpot)
        return widest.model_copy(update={"ttft": max(spread.ttft for spread in own)})


def groups(deployment: Deployment) -> list[str]:
    modes = ["speculation"] * bool(deployment.speculation)
    modes += ["data parallelism"] * (deployment.data_parallel_size > 1)
    return modes or [PLAIN, f"{costed_engine(deployment)} on {deployment.gpu and deployment.gpu.name}"]


def traits(deployment: Deployment) -> list[str]:
    """What a measured run must have had, for its errors to say anything about this one."""
    model, gpu, engine = deployment.model, deployment.gpu, deployment.engine or "vllm"
    assert model is not None
    assert gpu is not None
    is_spread = deployment.num_gpus > (deployment.gpus_per_node or gpu.gpus_per_node)
    modes = {
        "pipeline stages": deployment.pipeline_parallel_size > 1,
        "several nodes": is_spread,
        "several GPUs over PCIe": deployment.num_gpus > 1 and gpu.is_on_pcie,
        "an engine without CUDA graphs": not deployment.graph_sizes,
    }
    return [
        f"the {gpu.name}",
        ENGINES.get(engine, f"the {engine} engine"),
        f"{model.dtype.replace('fp16', 'bf16')} weights",
        *dict.fromkeys(part.kind for part in model.layer_counts),
        *(name for name, is_used in modes.items() if is_used),
    ]


@cache
def shipped_errors() -> Errors:
    return Errors.model_validate_json(FILE.read_bytes())


def stated_error(deployment: Deployment, unscored_costs: str = "") -> str | None:
    """`unscored_costs` names the costs, if they are not those that were scored. None but on a GPU preset."""
    if deployment.gpu is None or deployment.gpu.name not in GPUS:
        return None
    errors = shipped_errors()
    unknown = [trait for trait in traits(deployment) if trait not in errors.measured]
    if unknown := [*unknown, *filter(None, [unscored_costs])]:
        return unmeasured(unknown)
    spread = errors.spread(deployment)
    note = "" if deployment.engine else " This policy has vLLM's step times, and by default no front end."
    return (
        f"{ACCURACY}mean TPOT within ±{spread.tpot:.0%} and mean TTFT within ±{spread.ttft:.0%} for "
        f"{COVERAGE:.0%} of such runs, by {spread.runs} measured ones, each left out of the fit.{note}"
    )
