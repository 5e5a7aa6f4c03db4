"""Searches from Python."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from simkit.core.errors import InputError
from simkit.experiments.api import RunError
from simkit.experiments.config.experiment import Experiment
from simkit.experiments.config.overrides import Overrides
from simkit.experiments.config.source import ExperimentLike
from simkit.experiments.execution.workers import Cluster, Workers
from simkit.experiments.search.output.capacities import Capacities
from simkit.experiments.search.output.findings import Findings
from simkit.experiments.search.output.saving import draw, holding, save
from simkit.experiments.search.output.tunings import Tunings
from simkit.experiments.search.planning import plan_search
from simkit.experiments.search.searches import find_capacities, find_tunings

F = TypeVar("F", bound=Findings)
Search = Callable[[Experiment, Workers], F]


class Concluded(NamedTuple, Generic[F]):
    findings: F
    summary: Path | None
    """Where the summary is, if it was saved."""
    failures: list[str]
    is_bad_input: bool
    """Whether that is the cause of every failure."""


def capacity(
    experiment: ExperimentLike,
    *,
    overrides: Overrides = (),
    out: str | os.PathLike[str] | None = None,
    plots: bool = True,
    jobs: int | None = 1,
    executor: Cluster = None,
    progress: bool = False,
) -> Capacities:
    """Each run's highest rate, or concurrency, that meets the SLO without overload.

    The arguments and errors are those of `simkit.run`.
    """
    return _answer(
        find_capacities, plan_search(experiment, overrides), Workers(jobs, executor, progress), out, plots
    )


def tune(
    experiment: ExperimentLike,
    *,
    overrides: Overrides = (),
    out: str | os.PathLike[str] | None = None,
    plots: bool = True,
    jobs: int | None = 1,
    executor: Cluster = None,
    progress: bool = False,
) -> Tunings:
    """Each run's settings with the highest such load per GPU. The experiment's `tune` key steers the search.

    The arguments and errors are those of `simkit.run`.
    """
    return _answer(
        find_tunings, plan_search(experiment, overrides), Workers(jobs, executor, progress), out, plots
    )


def conclude(
    search: Search[F], experiment: Experiment, workers: Workers, folder: Path | None, plots: bool
) -> Concluded[F]:
    """Search, and then save and draw if there is a folder."""
    with holding(folder) if folder else nullcontext():
        findings = search(experiment, workers)
        summary = save(findings, folder) if folder and findings.runs else None
        plot_failures = draw(findings, summary) if summary and plots else []
    failures = [f"the search for {label} failed: {error}" for label, error in findings.errors.items()]
    is_bad_input = not plot_failures and all(
        isinstance(error, InputError) for error in findings.errors.values()
    )
    return Concluded(findings, summary, [*failures, *plot_failures], is_bad_input)


def _answer(
    search: Search[F],
    experiment: Experiment,
    workers: Workers,
    out: str | os.PathLike[str] | None,
    plots: bool,
) -> F:
    done = conclude(search, experiment, workers, None if out is None else Path(out).expanduser(), plots)
    if not done.failures:
        return done.findings
    first = next(iter(done.findings.errors.values()), None)
    error = (type(first) if first and done.is_bad_input else RunError)("\n".join(done.failures))
    vars(error)["results"] = done.findings
    raise error from (first and first.__cause__)
