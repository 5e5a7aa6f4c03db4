"""How many requests a steady answer needs, and a run with that many."""

import math
from dataclasses import replace

from simkit.core.analysis.columns import PERCENTILES
from simkit.core.disturbances import Slowdown
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.slo import is_floor

STEADY = 0.02
"""In a steady run, a request lasts at most this share of the time over which all of them arrive."""
ROUGH = 0.1
"""Enough to rank settings, since all of them face the same requests."""
FEWEST = 2000
_BEYOND_PERCENTILE = 10
_MOST = 2_000_000


def why_fixed(run: PlannedRun) -> str | None:
    """Why more requests would be another question. None if they would only be a better sample."""
    if not run.workload_settings().is_generated:
        return "a trace is played as it is"
    for column, bound in run.slo.bounds.items():
        name = column.partition("[")[0]
        is_typical = name.endswith(("_ms", "_share", "_efficiency", "_utilization")) or is_floor(name)
        if bound and (name.startswith("max_") or not is_typical):
            return f"{column} depends on the number of requests"
    for fault in run.scenario().disturbances:
        if isinstance(fault, Slowdown) and fault.duration_s and not fault.every_s:
            return f"{fault.kind} strikes only once"
    return None


def needed(run: PlannedRun, crowding: float, goal: float) -> int:
    """The length that brings `crowding` to the goal, and puts ten requests beyond each bounded percentile."""
    tails = [1 - bound for column, bound in run.slo.bounds.items() if is_floor(column) and bound < 1]
    for column in run.slo.bounds:
        tails.append(1 - PERCENTILES.get(column.partition("_")[0], 0) / 100)
    count = max(run.num_requests * crowding / goal, _BEYOND_PERCENTILE / min(tails))
    return rounded(min(count, _MOST))


def rounded(count: float) -> int:
    return math.ceil(float(f"{count:.2g}"))


def resized(run: PlannedRun, num_requests: int) -> PlannedRun:
    """With about this many generated requests."""
    if num_requests == run.num_requests:
        return run
    duration_s = run.workload_settings().duration_s
    change = (
        {"workload.duration_s": float(f"{duration_s * num_requests / run.num_requests:.4g}")}
        if duration_s
        else {"workload.num_requests": num_requests}
    )
    return replace(run.with_settings(change), num_requests=num_requests)
