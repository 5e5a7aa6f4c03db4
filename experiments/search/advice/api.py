"""Advice for an experiment's runs, and as a table."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from simkit.core.errors import InputError
from simkit.experiments.config.experiment import Experiment, plan
from simkit.experiments.config.overrides import Overrides
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.settings import ENTRY_KEYS
from simkit.experiments.config.source import ExperimentLike
from simkit.experiments.config.tree import Tree, split_key
from simkit.experiments.execution.jobs import Job, Progress
from simkit.experiments.execution.workers import Cluster, Workers
from simkit.experiments.failures import Failures
from simkit.experiments.results.tables import to_frame
from simkit.experiments.search.advice.adviser import Advice, Adviser, Attempt, as_it_runs
from simkit.experiments.search.load.curve import Probe
from simkit.experiments.search.output.findings import Row, aligned
from simkit.experiments.search.output.text import show_settings
from simkit.experiments.search.planning import Errors, run_searches
from simkit.experiments.search.tuning.space import in_run, overlaps

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = (
    "run",
    "change",
    "overrides",
    "gpus",
    "meets_slo",
    "overloaded",
    "holds",
    "may_change_output",
    "caveat",
)


@dataclass(frozen=True)
class Advised:
    experiment: Experiment
    advice: Sequence[Advice]
    """For each run that misses its SLO, or is overloaded."""
    errors: Errors

    @property
    def rows(self) -> list[Row]:
        return aligned([self._row(each.run, attempt) for each in self.advice for attempt in each.attempts])

    @property
    def failures(self) -> Failures:
        return Failures("the advice for", self.errors, [])

    def overrides(self, run: PlannedRun, attempt: Attempt) -> Tree:
        """They go in the run's own entry, so that they change no other policy."""
        keys = [split_key(key, {}) for key in attempt.settings]
        # A sweep would overrule them, so it is held at this run's value.
        overrides = {
            axis.name: run.swept[axis.name]
            for axis in self.experiment.axes
            if run.policy in axis.targets and overlaps(in_run(axis.targets[run.policy]), keys)
        }
        entry = self.experiment.source.settings["policies"][run.policy]
        for key, value in attempt.settings.items():
            if key == "policy":
                overrides[f"policies.{run.policy}"] = value | {k: entry[k] for k in ENTRY_KEYS if k in entry}
            else:
                name = f"policies.{run.policy}.{key.removeprefix('policy.')}"
                overrides.pop(name, None)  # Later ones beat earlier ones.
                overrides[name] = value
        return overrides

    def _row(self, run: PlannedRun, attempt: Attempt) -> Row:
        figures = attempt.probe.figures
        return {
            "run": run.label,
            "change": show_settings(attempt.settings),
            "overrides": self.overrides(run, attempt),
            "gpus": attempt.gpus,
            "meets_slo": not run.slo.misses(figures),
            **{column: figures[column] for column in (*run.slo.bounds, "overloaded")},
            "holds": attempt.holds,
            "may_change_output": any(change.may_change_output for change in attempt.changes),
            "caveat": "; ".join(caveats(attempt)) or None,
            **{column: figures[column] for column in ("prefix_hit_rate", "max_prefix_hit_rate")},
        }


def advise(
    experiment: ExperimentLike,
    *,
    overrides: Overrides = (),
    jobs: int | None = 1,
    executor: Cluster = None,
    progress: bool = False,
) -> "pd.DataFrame":
    """The changes tried for each run that misses its SLO, best first. `simkit.run` takes their `overrides`.

    The arguments and errors are those of `simkit.run`.
    """
    advised = find_advice(plan(experiment, overrides), Workers(jobs, executor, progress))
    table = to_frame(advised.rows) if advised.rows else to_frame([dict.fromkeys(_COLUMNS)]).iloc[:0]
    table = table.astype({"meets_slo": bool, "overloaded": "boolean", "holds": "boolean"})
    advised.failures.raise_if_any(table)
    return table


def find_advice(experiment: Experiment, workers: Workers, labels: Collection[str] | None = None) -> Advised:
    runs = [run for run in experiment.runs if run.slo.bounds and (labels is None or run.label in labels)]
    if not runs:
        message = "advice needs bounds to meet, such as slo: {p99_ttft_ms: 2000, p99_tpot_ms: 50}."
        raise experiment.source.locate(InputError(message, ("slo",)))
    jobs = {run.label: Job(partial(_diagnose, experiment.repeats), run) for run in runs}
    diagnoses, errors = run_searches(experiment, jobs, workers)
    advice = [
        Adviser(run, experiment.repeats, workers).advise(*diagnoses[run.label])
        for run in runs
        if run.label in diagnoses and not diagnoses[run.label][0].passes
    ]
    return Advised(experiment, advice, errors)


def caveats(attempt: Attempt) -> Iterator[str]:
    yield from dict.fromkeys(change.caveat for change in attempt.changes if change.caveat)


def _diagnose(repeats: int, run: PlannedRun, progress: Progress) -> tuple[Probe, list[Any]]:
    from simkit.experiments.explain.tail import main_causes  # It needs pandas.

    probe = as_it_runs(repeats, run, progress)
    return probe, [] if probe.passes else main_causes(run.simulate())
