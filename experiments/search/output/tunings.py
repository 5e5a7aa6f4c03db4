"""What `tune` gives."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.resolved import name_classes
from simkit.experiments.config.tree import Tree
from simkit.experiments.config.yaml_text import format_yaml
from simkit.experiments.execution.summary import labels
from simkit.experiments.results.tables import format_rows, to_frame
from simkit.experiments.search.load.length import resized
from simkit.experiments.search.output.findings import Findings, Row, aligned, load_name, probe_row
from simkit.experiments.search.output.rerun import as_experiment
from simkit.experiments.search.output.text import flags_text, show_settings, tuning_lines
from simkit.experiments.search.tuning.contest import Contest
from simkit.experiments.search.tuning.sizing import Sizing
from simkit.experiments.search.tuning.tasks import Trial, Tuned

if TYPE_CHECKING:
    import pandas as pd

    from simkit.experiments.plots.chart import Chart


@dataclass(repr=False, eq=False)
class Tunings(Findings):
    """Each run's best settings, and the winner among the runs."""

    name = "tune"
    endings = ("trials.csv", "front.csv", "best.yaml")

    by_run: Mapping[str, Tuned]
    sizings: Mapping[str, Sizing]
    contests: Sequence[Contest]

    @property
    def rows(self) -> list[Row]:
        rows = {run.label: self._row(contest, run) for contest in self.contests for run in contest.runs}
        return aligned([rows[run.label] for run in self.runs])

    @property
    def runs(self) -> list[PlannedRun]:
        return [run for run in self.experiment.runs if run.label in self.by_run]

    @property
    def settings(self) -> dict[str, Tree]:
        """By label, each run's best values by dotted key."""
        return {label: tuned.best.settings for label, tuned in self.by_run.items()}

    @property
    def trials(self) -> "pd.DataFrame":
        """One row for each setting and load that the search simulated."""
        return to_frame(self._trial_rows())

    @property
    def front(self) -> "pd.DataFrame":
        """The settings that no others beat in every bounded figure, at the winner's load."""
        return to_frame(self._front_rows())

    @property
    def tuned(self) -> Tree | None:
        """The experiment with each run's best settings, at the winner's load, if there is one winner."""
        if len(self.contests) != 1 or (contest := self.contests[0]).winner is None:
            return None
        capacity = contest.pick.capacity
        best = {
            run.label: resized(contest.best_run(run), capacity.run.num_requests).with_load(capacity.load or 0)
            for run in contest.runs
        }
        return as_experiment(self.experiment, "tuned", best, capacity.witness.repeats)

    def files(self) -> Mapping[str, str | None]:
        return {
            "trials.csv": format_rows(self._trial_rows()),
            "front.csv": format_rows(self._front_rows()) or None,
            "best.yaml": None if (tuned := self.tuned) is None else format_yaml(name_classes(tuned)),
        }

    def lines(self) -> Iterator[str]:
        return tuning_lines(self.contests, self.sizings)

    def chart(self) -> "Chart":
        from simkit.experiments.search.output.plots import tuning_chart

        return tuning_chart(self.runs, self.contests)

    def _row(self, contest: Contest, run: PlannedRun) -> Row:
        tuned, is_winner = self.by_run[run.label], run in contest.ties
        column = f"max_{load_name(tuned.before)}"
        stresses = contest.stresses if run is contest.winner else []
        return {
            **self._capacity_row(run, tuned.best.capacity),
            f"{column}_as_written": tuned.before.load,
            "winner": is_winner,
            "settings": show_settings(tuned.best.settings) or None,
            "flags": flags_text(contest.best_run(run)) if tuned.best.capacity.load else None,
            **self.sizings[run.label]._asdict(),
            **{f"{column}_{stress.name}": stress.load for stress in stresses},
            "survives": all(stress.holds for stress in stresses) if stresses else None,
            "simulations": tuned.num_simulations,
        }

    def _trial_row(self, run: PlannedRun, trial: Trial) -> Row:
        probe = probe_row(run, self.by_run[run.label].before, trial.probe)
        return labels(run, self.experiment.swept) | {"settings": show_settings(trial.settings)} | probe

    def _trial_rows(self) -> list[Row]:
        return aligned(
            [self._trial_row(run, trial) for run in self.runs for trial in self.by_run[run.label].trials]
        )

    def _front_rows(self) -> list[Row]:
        runs = {run.label: run for run in self.runs}
        points = (point for contest in self.contests for point in contest.points if point.is_on_front)
        return aligned([self._trial_row(runs[point.label], point.trial) for point in points])
