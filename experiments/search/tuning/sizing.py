"""How many GPUs a load needs, and what their tokens cost."""

import math
from typing import NamedTuple

from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.tune import TuneSettings
from simkit.experiments.search.load.curve import Probe
from simkit.experiments.search.tuning.tasks import Pick
from simkit.workloads.build import own_load
from simkit.workloads.traffic.arrivals import mean_rate


class Sizing(NamedTuple):
    """Its fields are columns of tune.csv."""

    target_load: float | None = None
    gpus_needed: int | None = None
    """In whole copies of the deployment, each at its highest load."""
    cost_per_million_output_tokens: float | None = None
    cost_per_million_tokens: float | None = None
    """Of prompts and outputs together."""


def size(run: PlannedRun, pick: Pick, settings: TuneSettings) -> Sizing:
    if (probe := pick.capacity.best) is None:
        return Sizing()
    target = target_load(run, settings)
    gpus = copies(target, probe.load) * probe.figures["gpus"] if target else None
    if settings.gpu_hour_price is None:
        return Sizing(target, gpus)
    return Sizing(target, gpus, *token_costs(pick.cost, probe))


def token_costs(cost_per_hour: float, probe: Probe) -> tuple[float, float]:
    """Of a million output tokens, and of a million of both kinds. A server that stays up never drains."""
    figures = probe.figures
    rate = figures["steady_request_throughput"] or figures["request_throughput"]
    each = cost_per_hour / 3600 / rate * figures["completed"] * 1e6
    outputs = figures["total_output_tokens"]
    return each / outputs, each / (outputs + figures["total_input_tokens"])


def target_load(run: PlannedRun, settings: TuneSettings) -> float | None:
    own = settings.target_load or own_load(run.workload_settings())
    return own or mean_rate(run.scenario().workload.arrival_s)


def copies(target: float, load: float) -> int:
    return math.ceil(target / load - 1e-9)
