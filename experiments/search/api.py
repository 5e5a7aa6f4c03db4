"""Searches from Python."""

import os
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from simkit.experiments.config.experiment import Experiment
from simkit.experiments.config.overrides import Overrides
from simkit.experiments.config.source import ExperimentLike
from simkit.experiments.execution.workers import Cluster, Workers
from simkit.experiments.failures import Failures
from simkit.experiments.results.manifest import holding
from simkit.experiments.search.output.capacities import Capacities
from simkit.experiments.search.output.findings import Findings
from simkit.experiments.search.output.plans import Plans
from simkit.experiments.search.output.saving import check_files, draw, save
from simkit.experiments.search.output.tunings import Tunings
from simkit.experiments.search.plan.search import find_plans, read_to_plan
from simkit.experiments.search.planning import plan_search
from simkit.experiments.search.searches import find_capacities, find_tunings

F = TypeVar("F", bound=Findings)


class Search(NamedTuple, Generic[F]):
    find: Callable[[Experiment, Workers], F]
    gives: type[F]
    read: Callable[[ExperimentLike, Overrides], Experiment] = plan_search


CAPACITY = Search(find_capacities, Capacities)
TUNE = Search(find_tunings, Tunings)
PLAN = Search(find_plans, Plans, read_to_plan)


class Concluded(NamedTuple, Generic[F]):
    findings: F
    summary: Path | None
    """Where the summary is, if it was saved."""
    failures: Failures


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
        CAPACITY, plan_search(experiment, overrides), Workers(jobs, executor, progress), out, plots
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
    return _answer(TUNE, plan_search(experiment, overrides), Workers(jobs, executor, progress), out, plots)


def plan(
    experiment: ExperimentLike,
    *,
    overrides: Overrides = (),
    out: str | os.PathLike[str] | None = None,
    plots: bool = True,
    jobs: int | None = 1,
    executor: Cluster = None,
    progress: bool = False,
) -> Plans:
    """The cheapest deployment of each priced GPU that meets the SLO at `tune.target_load`.

    The arguments and errors are those of `simkit.run`.
    """
    return _answer(PLAN, read_to_plan(experiment, overrides), Workers(jobs, executor, progress), out, plots)


def conclude(
    search: Search[F], experiment: Experiment, workers: Workers, folder: Path | None, plots: bool
) -> Concluded[F]:
    """Search, and then save and draw if there is a folder."""
    with holding(folder) if folder else nullcontext():
        if folder:
            check_files(search.gives, folder)
        findings = search.find(experiment, workers)
        summary = save(findings, folder) if folder and findings.runs else None
        plot_failures = draw(findings, summary) if summary and plots else []
    return Concluded(findings, summary, Failures("the search for", findings.errors, plot_failures))


def _answer(
    search: Search[F],
    experiment: Experiment,
    workers: Workers,
    out: str | os.PathLike[str] | None,
    plots: bool,
) -> F:
    done = conclude(search, experiment, workers, None if out is None else Path(out).expanduser(), plots)
    done.failures.raise_if_any(done.findings)
    return done.findings
