"""Runs a scenario."""

import ctypes
import gc
import platform
from collections.abc import Callable
from time import perf_counter
from typing import Any

from simkit.core.analysis.analysis import Analysis
from simkit.core.analysis.notes import notes
from simkit.core.analysis.timeline import Timeline
from simkit.core.fleet.fleet import Fleet
from simkit.core.run import LazyRun, Run
from simkit.core.scenario import Scenario

_MANY_REQUESTS = 500_000
_M_MMAP_THRESHOLD, _M_TRIM_THRESHOLD = -3, -1


def simulate(scenario: Scenario, progress: Callable[[int], None] | None = None) -> Run:
    """Simulate, and derive every figure and table. `progress` is told how many requests have ended."""
    start = perf_counter()
    analysis = _run(scenario, progress)
    summary, run_notes = analysis.summary, notes(analysis)
    measured = perf_counter()
    why = analysis.explain()
    end = perf_counter()
    from simkit.core.analysis.tables import tabulate  # pandas is slow to import

    run = LazyRun(
        {**summary, "wall_s": end - start, "causes_s": end - measured}, run_notes, tabulate(analysis, why)
    )
    # A short run lets go of the engine at once: a sweep keeps thousands of them.
    return run if analysis.line.is_long else run.whole()


def summarize(scenario: Scenario) -> dict[str, Any]:
    """The summary alone, without causes or tables: for searches that simulate many times."""
    start = perf_counter()
    return {**_run(scenario, None).summary, "wall_s": perf_counter() - start}


def _run(scenario: Scenario, progress: Callable[[int], None] | None) -> Analysis:
    is_large = len(scenario.workload) >= _MANY_REQUESTS
    if is_large:
        _return_freed_arrays()
    fleet = Fleet(scenario, progress)
    # A huge queue is many objects and no garbage. Collecting would only walk it again and again.
    thresholds = gc.get_threshold()
    gc.set_threshold(max(thresholds[0], 100_000))
    try:
        record, logs = fleet.run()
    finally:
        gc.set_threshold(*thresholds)
    if is_large:
        for rank in record.ranks:
            rank.faults.healthy.forget_batches()
        gc.collect()  # empties Python's free lists, which pin memory too
    return Analysis(record, Timeline(logs, len(scenario.workload)))


def _return_freed_arrays() -> None:
    """glibc would keep freed arrays of up to 32 MB in its heap, which adds a quarter to a long run's peak."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2 << 20)
        mallopt(_M_TRIM_THRESHOLD, 8 << 20)
