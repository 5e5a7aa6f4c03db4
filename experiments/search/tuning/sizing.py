"""How many GPUs a load needs, and what their tokens cost."""

import math
from typing import NamedTuple

from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.tune import TuneSettings
from simkit.experiments.search.tuning.tasks import Pick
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
    target = settings.target_load or _own_load(run)
    gpus = math.ceil(target / probe.load - 1e-9) * probe.figures["gpus"] if target else None
    if settings.gpu_hour_price is None:
        return Sizing(target, gpus)
    rates = (probe.figures[name] for name in ("output_throughput", "total_token_throughput"))
    return Sizing(target, gpus, *(pick.cost / 3600 / rate * 1e6 for rate in rates))


def _own_load(run: PlannedRun) -> float | None:
    arrivals = dict(run.workload_settings().arrivals)
    given: float | None = arrivals.get("concurrency") or arrivals.get("rate")
    return given or mean_rate(run.scenario().workload.arrival_s)
