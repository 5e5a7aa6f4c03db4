"""Runs a scenario."""

import gc
from collections.abc import Callable
from time import perf_counter
from typing import Any

from simkit.core.analysis.analysis import Analysis
from simkit.core.analysis.notes import notes
from simkit.core.analysis.timeline import Timeline
from simkit.core.fleet.fleet import Fleet
from simkit.core.run import Run
from simkit.core.scenario import Scenario


def simulate(scenario: Scenario, progress: Callable[[int], None] | None = None) -> Run:
    """Simulate, and derive every figure and table. `progress` is told how many requests have ended."""
    from simkit.core.analysis.tables import tabulate  # pandas is slow to import

    start = perf_counter()
    analysis = _run(scenario, progress)
    summary, run_notes = analysis.summary, notes(analysis)
    measured = perf_counter()
    why = analysis.explain()
    end = perf_counter()
    return Run(
        {**summary, "wall_s": end - start, "causes_s": end - measured}, run_notes, **tabulate(analysis, why)
    )


def summarize(scenario: Scenario) -> dict[str, Any]:
    """The summary alone, without causes or tables: for searches that simulate many times."""
    start = perf_counter()
    return {**_run(scenario, None).summary, "wall_s": perf_counter() - start}


def _run(scenario: Scenario, progress: Callable[[int], None] | None) -> Analysis:
    fleet = Fleet(scenario, progress)
    # A huge queue is many objects and no garbage. Collecting would only walk it again and again.
    thresholds = gc.get_threshold()
    gc.set_threshold(max(thresholds[0], 100_000))
    try:
        record, logs = fleet.run()
    finally:
        gc.set_threshold(*thresholds)
    line = Timeline(logs, len(scenario.workload))
    del logs
    return Analysis(record, line)
