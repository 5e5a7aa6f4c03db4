"""Simulates an experiment's runs, but for those that are already saved, and gathers the results."""

import copy
import hashlib
import importlib
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from simkit.core.errors import InputError
from simkit.core.run import Run
from simkit.core.version import VERSION
from simkit.experiments.config.experiment import Experiment
from simkit.experiments.config.inputs import has_live_class
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.execution.jobs import Crash, Job, Progress
from simkit.experiments.execution.summary import summary_row
from simkit.experiments.execution.workers import Workers
from simkit.experiments.results.folder import ResultsFolder, writing
from simkit.experiments.results.results import Results
from simkit.experiments.results.runs import save_run, unpack_run


@dataclass(frozen=True)
class Outcome:
    results: Results
    """The runs that finished."""
    errors: dict[str, InputError | Crash]
    """By label, why each of the others did not."""
    folder: Path | None
    """Where the results are, if they were saved."""
    num_reused: int


def execute(
    experiment: Experiment,
    workers: Workers,
    out: Path | None = None,
    *,
    fresh: bool = False,
    keep: bool = False,
) -> Outcome:
    with executing(experiment, workers, out, fresh=fresh, keep=keep) as outcome:
        return outcome


@contextmanager
def executing(
    experiment: Experiment,
    workers: Workers,
    out: Path | None = None,
    *,
    fresh: bool = False,
    keep: bool = False,
) -> Iterator[Outcome]:
    """Run an experiment, into the folder `out` if one is given. It stays locked until the block ends.

    Saved tables are read back when they are used, unless `keep` holds them in memory as well.
    """
    runs = [replace(run, repeat=repeat) for run in experiment.runs for repeat in range(experiment.repeats)]
    labels = [run.label for run in experiment.runs]
    with writing(out, labels) if out else nullcontext() as folder:
        keys = [_key(run) if folder else "" for run in runs]
        done: list[Any] = [
            folder.reuse(run.label, key, run.repeat) if folder and not fresh else None
            for run, key in zip(runs, keys, strict=True)
        ]
        todo = [index for index, saved in enumerate(done) if saved is None]
        jobs = [Job(_task(runs[index], keys[index], folder, workers, keep), runs[index]) for index in todo]
        for position, outcome in workers.run(jobs):
            index = todo[position]
            done[index] = _receive(outcome, runs[index], keys[index], folder)
        results, errors = _gather(experiment, done)
        path = None
        if folder and results.runs:
            results, path = folder.publish(results)
        yield Outcome(results, errors, path, len(runs) - len(todo))


def _task(run: PlannedRun, key: str, folder: ResultsFolder | None, workers: Workers, keep: bool) -> Any:
    """Workers format their own tables: that is a third of the work, and the only way for it to be shared."""
    if folder and workers.cluster is not None:
        return partial(_simulate_and_pack, key)
    return partial(_simulate, key, folder.run_path(run.label) if folder else None, keep or not folder)


def _simulate(key: str, path: Path | None, keep: bool, run: PlannedRun, progress: Progress) -> object:
    """A repeat after the first keeps only its figures."""
    result = run.simulate(progress)
    if path:
        save_run(result, path, key, run.repeat)
    return result if keep and not run.repeat else SimpleNamespace(summary=result.summary, notes=result.notes)


def _simulate_and_pack(key: str, run: PlannedRun, progress: Progress) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory(prefix="simkit-") as folder:
        _simulate(key, Path(folder), False, run, progress)
        return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


def _receive(outcome: Any, run: PlannedRun, key: str, folder: ResultsFolder | None) -> Any:
    if folder is None or isinstance(outcome, InputError | Crash):
        return outcome
    if isinstance(outcome, dict):
        unpack_run(outcome, folder.run_path(run.label), run.repeat)
    saved = folder.find(run.label, key, run.repeat) or Crash("its files vanished after they were saved.")
    return outcome if isinstance(outcome, Run) else saved


def _gather(experiment: Experiment, done: list[Any]) -> tuple[Results, dict[str, InputError | Crash]]:
    runs: dict[str, Run] = {}
    errors: dict[str, InputError | Crash] = {}
    by_repeat = {}
    for number, planned in enumerate(experiment.runs):
        repeats = done[number * experiment.repeats : (number + 1) * experiment.repeats]
        if error := next((repeat for repeat in repeats if isinstance(repeat, InputError | Crash)), None):
            errors[planned.label] = (
                experiment.locate(error, planned) if isinstance(error, InputError) else error
            )
            continue
        run = runs[planned.label] = copy.copy(repeats[0])
        run.summary = summary_row(planned, experiment.swept, [repeat.summary for repeat in repeats])
        if len(repeats) > 1:
            by_repeat[planned.label] = [summary_row(planned, experiment.swept, [r.summary]) for r in repeats]
        run.notes = list(dict.fromkeys([*run.notes, *planned.notes, *_notes_on_repeats(run.summary)]))
    failures = {label: str(error) for label, error in errors.items()}
    results = Results(
        experiment.name,
        runs,
        experiment.resolved,
        experiment.swept,
        experiment.repeats,
        failures,
        experiment.inputs,
        by_repeat,
    )
    return results, errors


def _notes_on_repeats(row: dict[str, Any]) -> list[str]:
    intervals = [value for column, value in row.items() if column.endswith("_ci95")]
    is_fixed = intervals and not any(intervals)
    return ["Every repeat gave the same figures, so the intervals say nothing of chance."] if is_fixed else []


def _key(run: PlannedRun) -> str:
    """Equal for two runs only if they must give the same result."""
    if has_live_class(run.settings):
        return uuid.uuid4().hex
    return hashlib.sha256(f"{VERSION} {_source_digest()} {run.digest()}".encode()).hexdigest()


@cache
def _source_digest() -> str:
    """In a checkout, the simulator can change while its version number does not."""
    digest = hashlib.sha256()
    for package in ("core", "policies", "cost_models", "workloads", "experiments.config"):
        for folder in importlib.import_module(f"simkit.{package}").__path__:
            for file in sorted(Path(folder).rglob("*")):
                if file.suffix in (".py", ".json", ".yaml"):
                    digest.update(file.read_bytes())
    return digest.hexdigest()
