"""Advice for the runs in a results folder, which `explain` ends with."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from simkit.core.errors import InputError
from simkit.experiments.config.experiment import Experiment, plan
from simkit.experiments.execution.workers import Workers
from simkit.experiments.results import Results
from simkit.experiments.search.advice.api import find_advice
from simkit.experiments.search.advice.text import advice_lines
from simkit.experiments.terminal.layout import wrap

_NAME_NO_CODE = ("name", "base_dir", "model", "workload")
_SIMULATIONS = 60
_MOST_SECONDS = 180


class Stored:
    """Of these runs, `labels` are those that will be advised."""

    def __init__(self, results: Results, folder: Path, labels: Sequence[str]) -> None:
        self._path = shlex.quote(str(folder / "experiment.yaml"))
        summaries = {label: results.runs[label].summary for label in labels}
        self.labels = [label for label, summary in summaries.items() if summary.get("slo_reason")]
        seconds = sum(summaries[label]["wall_s"] for label in self.labels) * results.repeats * _SIMULATIONS
        self._experiment: Experiment | None = None
        self._obstacle = ""
        if self.labels:
            self._obstacle = self._prepare(results, seconds)
        if self._obstacle:
            self.labels = []

    def lines(self) -> Iterator[str]:
        if self._obstacle:
            yield wrap(f"No changes were simulated, since {self._obstacle}")
            yield f"To try them: simkit advise {self._path}"
        elif self._experiment is not None:
            advised = find_advice(self._experiment, Workers(None, shows_progress=True), self.labels)
            yield from advice_lines(advised)
            yield from map(wrap, advised.failures.messages)

    def _prepare(self, results: Results, seconds: float) -> str:
        """Why the runs are not to be simulated again, if they are not."""
        if _names_code([value for key, value in results.experiment.items() if key not in _NAME_NO_CODE]):
            return "reading results runs none of the code that they name."
        if seconds > _MOST_SECONDS:
            return f"that would take about {seconds / 60:,.0f} minutes of one core."
        try:
            self._experiment = plan(results.experiment)
        except InputError as error:
            return f"the experiment no longer runs: {error}"
        changed = set(results.inputs.values()) - set(self._experiment.inputs.values())
        return "a file that the experiment reads has changed." if changed else ""


def _names_code(value: object) -> bool:
    """Whether any text in it could be file.py:Class."""
    if isinstance(value, dict | list):
        return any(map(_names_code, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and ":" in value
