"""Checks that an experiment can be searched, and hands its searches to workers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from simkit.core.errors import InputError
from simkit.experiments.config.experiment import Experiment, plan
from simkit.experiments.config.overrides import Overrides
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.settings import ExperimentSettings
from simkit.experiments.config.source import ExperimentLike
from simkit.experiments.config.tune import TuneSettings
from simkit.experiments.execution.jobs import CAN_FORK, Crash, Job, T
from simkit.experiments.execution.workers import Workers
from simkit.experiments.search.load.capacity import EXPECTED_PROBES

K = TypeVar("K")
Errors = dict[str, InputError | Crash]
"""By label, why a run has no answer."""

_LOAD_KEYS = ("workload.arrivals.rate", "workload.arrivals.concurrency")


def plan_search(experiment: ExperimentLike, overrides: Overrides, keeps_loads: bool = False) -> Experiment:
    """As `plan`, but with no sweep of the load, unless it is kept, since a search varies that."""
    planned = plan(experiment, overrides)
    loads = {axis.name: axis.values[0] for axis in planned.axes if axis.name in _LOAD_KEYS}
    if loads and not keeps_loads:
        planned = plan(experiment, with_overrides(overrides, loads))
        note = f"The sweep of {', '.join(loads)} is left out, since the search sets the load."
        planned = replace(planned, runs=[replace(run, notes=(*run.notes, note)) for run in planned.runs])
    for run in planned.runs:
        try:
            if not run.slo.bounds:
                example = "slo: {p99_ttft_ms: 2000, p99_max_itl_ms: 100}"
                raise InputError(f"a search needs bounds on summary columns, such as {example}.", ("slo",))
            run.with_load(run.num_requests).scenario()
        except InputError as error:
            raise planned.locate(error, run) from None
    return planned


def tune_settings(experiment: Experiment) -> TuneSettings:
    return ExperimentSettings.parse(experiment.source.settings).tune or TuneSettings.parse({})


def with_overrides(overrides: Overrides, given: Mapping[str, object]) -> Overrides:
    """And those of these values that are given."""
    values = {key: value for key, value in given.items() if value is not None}
    if isinstance(overrides, Mapping):
        return {**overrides, **values}
    texts = [overrides] if isinstance(overrides, str) else overrides
    return [*texts, *(f"{key}={value}" for key, value in values.items())]


def cores_per_search(experiment: Experiment, workers: Workers) -> int:
    """More than one if there are cores to spare, and processes start quickly enough to use them."""
    if workers.cluster is not None or not CAN_FORK:
        return 1
    simulations = [Job(PlannedRun.simulate, run) for run in experiment.runs] * EXPECTED_PROBES
    return max(workers.count(simulations) // len(experiment.runs), 1)


def run_searches(
    experiment: Experiment, jobs: Mapping[K, Job[T]], workers: Workers
) -> tuple[dict[K, T], Errors]:
    """The answers, in the order of the jobs. One failure loses no other."""
    listed = list(jobs.values())
    # Each job is many simulations, so it repays a worker where a single run would not.
    workers = replace(workers, jobs=workers.count(listed * EXPECTED_PROBES) or 1)
    outcomes = dict(workers.run(listed))
    answers: dict[K, T] = {}
    errors: Errors = {}
    for index, (key, job) in enumerate(jobs.items()):
        outcome = outcomes[index]
        if isinstance(outcome, InputError):
            errors[job.run.label] = experiment.locate(outcome, job.run)
        elif isinstance(outcome, Crash):
            errors[job.run.label] = outcome
        else:
            answers[key] = outcome
    return answers, errors
