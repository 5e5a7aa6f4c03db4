"""Runs an experiment from Python."""

import os
from collections.abc import Sequence
from pathlib import Path

from simkit.core.errors import describe_refusal
from simkit.experiments.config.experiment import plan
from simkit.experiments.config.overrides import Overrides
from simkit.experiments.config.source import ExperimentLike
from simkit.experiments.execution.runner import Outcome, executing
from simkit.experiments.execution.workers import Cluster, Workers
from simkit.experiments.failures import Failures
from simkit.experiments.results import Results
from simkit.experiments.results.folder import check_report, recording_files


def run(
    experiment: ExperimentLike,
    *,
    overrides: Overrides = (),
    out: str | os.PathLike[str] | None = None,
    plots: bool = True,
    jobs: int | None = 1,
    executor: Cluster = None,
    fresh: bool = False,
    progress: bool = False,
) -> Results:
    """Run a YAML file, a built-in recipe, or a dict of the same shape.

    Args:
        overrides: Values by dotted key, as for `--set`: `{"workload.arrivals.rate": 4}`.
        out: A results folder to write, and to resume from. Without it, no file is written.
        plots: Whether `out` also gets the plots and the report.
        jobs: Worker processes. 1 runs in this process, and None uses all cores that are worth starting.
        executor: A `concurrent.futures.Executor`, a Dask `Client`, or a Dask scheduler's address.
        fresh: Simulate every run, even those that `out` already holds.
        progress: Show progress on standard error.

    Raises:
        InputError: For bad input, before anything runs; or for a plug-in that breaks an engine rule.
        RunError: If a run crashes or a plot fails.

    One failed run stops no other. The error is raised at the end, with the others in its `results`.
    """
    workers = Workers(jobs, executor, progress)
    folder = None if out is None else Path(out).expanduser()
    if folder and plots:
        check_report(folder)
    with executing(plan(experiment, overrides), workers, folder, fresh=fresh, keep=True) as outcome:
        plot_failures = draw(outcome) if plots else []
    Failures("run", outcome.errors, plot_failures).raise_if_any(outcome.results)
    return outcome.results


def draw(outcome: Outcome, formats: Sequence[str] = ("png",), also: Sequence[str] = ()) -> list[str]:
    """Add the plots and the report to saved results. Returns a message for each that failed."""
    if outcome.folder is None:
        return []
    with recording_files(outcome.folder):
        try:
            from simkit.experiments.report.build import write_report

            return write_report(outcome.results, outcome.folder, tuple(formats), also)
        except (OSError, MemoryError) as error:
            return [f"the report failed: {describe_refusal(error)}"]
        except Exception as error:  # The tables are saved, and the caller still has them to show.
            return [f"the report failed: {type(error).__name__}: {error}"]
