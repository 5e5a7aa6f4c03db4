"""Tries changes on a run that misses its SLO: one at a time, then together, then with more GPUs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from simkit.core.errors import InputError
from simkit.core.simulation import summarize
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.tree import Tree
from simkit.experiments.execution.jobs import Crash, Job, Progress
from simkit.experiments.execution.summary import over_repeats
from simkit.experiments.execution.workers import Workers
from simkit.experiments.search.advice.changes import Catch, Change, on_more_gpus, on_the_same_gpus
from simkit.experiments.search.layouts import can_launch
from simkit.experiments.search.load.curve import Probe, judged

SEEDS = 5
_MOST_TOGETHER = 4
_WORTH_KEEPING = 0.95
"""A change must bring the figures to this share of what they were, to be built on."""


@dataclass(frozen=True)
class Attempt:
    changes: tuple[Change, ...]
    probe: Probe
    """On the experiment's own seeds."""
    holds: bool | None = None
    """Whether it also passes on the means of more seeds. None if that was not tried."""

    @property
    def settings(self) -> Tree:
        return _settings(self.changes)

    @property
    def topics(self) -> frozenset[str]:
        return frozenset(change.topic for change in self.changes)

    @property
    def catch(self) -> Catch:
        return max((change.catch for change in self.changes), default=Catch.NONE)

    @property
    def gpus(self) -> int:
        return int(self.probe.figures["gpus"])

    def rank(self, gpus: int) -> tuple[Any, ...]:
        """Least for the best, in a run that has this many GPUs."""
        if not self.probe.passes:
            return (1, self.probe.strain)
        return (0, max(self.gpus, gpus), not self.holds, self.catch, len(self.settings), self.probe.strain)


@dataclass(frozen=True)
class Advice:
    run: PlannedRun
    as_written: Probe
    attempts: Sequence[Attempt]
    """Best first."""
    crashes: Sequence[str] = ()

    @property
    def cures(self) -> list[Attempt]:
        """The best that passes on each topic."""
        return _leaders(attempt for attempt in self.attempts if attempt.probe.passes)


class Adviser:
    def __init__(self, run: PlannedRun, repeats: int, workers: Workers) -> None:
        self._run, self._repeats, self._workers = run, repeats, workers
        self._attempts: dict[str, Attempt] = {}
        self._crashes: list[str] = []

    def advise(self, as_written: Probe, causes: Sequence[str]) -> Advice:
        start = Attempt((), as_written)
        changes = list(on_the_same_gpus(self._run, as_written.figures, causes))
        self._try(start, [change for change in changes if change.is_plausible])
        if not self._is_cured(Catch.NONE):
            self._try(start, changes)
        safest = self._combine(start, Catch.RESOURCES)
        if not self._is_cured(Catch.ASSUMPTION):
            self._combine(start, Catch.ASSUMPTION)
        if not self._is_cured(Catch.RESOURCES):
            self._add_gpus(start)
            if safest is not start:
                self._add_gpus(safest)
        return Advice(self._run, as_written, self._ranked(start.gpus), self._crashes)

    def _ranked(self, gpus: int = 0) -> list[Attempt]:
        return sorted(self._attempts.values(), key=lambda attempt: attempt.rank(gpus))

    def _is_cured(self, worst: Catch) -> bool:
        return any(attempt.holds and attempt.catch <= worst for attempt in self._attempts.values())

    def _combine(self, start: Attempt, worst: Catch) -> Attempt:
        """Add one change after another to the best so far. Returns the nearest that this gets."""
        base = start
        while not self._is_cured(worst):
            allowed = [each for each in self._attempts.values() if each.catch <= worst]
            best = min(allowed, key=lambda attempt: attempt.probe.strain, default=base)
            if best.probe.strain > base.probe.strain * _WORTH_KEEPING:
                break
            if len((base := best).changes) >= _MOST_TOGETHER:
                break
            changes = on_the_same_gpus(self._run.with_settings(base.settings), base.probe.figures, ())
            others = [
                each for each in changes if each.catch <= worst and each.topic != base.changes[-1].topic
            ]
            # With a cure in hand, one that asks less is worth only a brief search.
            is_brief = self._is_cured(Catch.ASSUMPTION)
            self._try(base, [each for each in others if not is_brief or self._helps_alone(each, start)])
        return base

    def _helps_alone(self, change: Change, start: Attempt) -> bool:
        alone = self._attempts.get(_name([change]), start)
        return alone.probe.strain <= start.probe.strain * _WORTH_KEEPING

    def _add_gpus(self, base: Attempt) -> None:
        for ladder in on_more_gpus(self._run.with_settings(base.settings)):
            strains = [base.probe.strain]
            for change in ladder:
                for attempt in self._try(base, [change]):
                    strains.append(0 if attempt.holds else attempt.probe.strain)
                if not strains[-1] or (len(strains) > 5 and strains[-1] > strains[-5] * _WORTH_KEEPING):
                    break

    def _try(self, base: Attempt, changes: Iterable[Change]) -> list[Attempt]:
        """Those that can run. Of those that pass, the best on each topic is tried on more seeds."""
        wanted = {_name(each): each for each in ((*base.changes, change) for change in changes)}
        new = {name: each for name, each in wanted.items() if name not in self._attempts}
        for name, probe in self._simulate(new, self._repeats).items():
            self._attempts[name] = Attempt(new[name], probe)
        tried = [self._attempts[name] for name in wanted if name in self._attempts]
        passing = sorted((each for each in tried if each.probe.passes), key=lambda each: each.probe.strain)
        unchecked = {_name(each.changes): each.changes for each in _leaders(passing) if each.holds is None}
        longer = self._simulate(unchecked, SEEDS) if self._repeats < SEEDS else {}
        for name in unchecked:
            self._attempts[name] = replace(
                self._attempts[name], holds=name not in longer or longer[name].passes
            )
        return [self._attempts[name] for name in wanted if name in self._attempts]

    def _simulate(self, wanted: Mapping[str, tuple[Change, ...]], repeats: int) -> dict[str, Probe]:
        runs = {name: self._run.with_settings(_settings(changes)) for name, changes in wanted.items()}
        runs = {name: run for name, run in runs.items() if run.is_valid() and can_launch(self._run, run)}
        task: Callable[[PlannedRun, Progress], Probe] = partial(as_it_runs, repeats)
        workers = replace(self._workers, task=f"a round of changes to {self._run.label}")
        outcomes = dict(workers.run([Job(task, run) for run in runs.values()]))
        probes = {}
        for index, name in enumerate(runs):
            if isinstance(outcome := outcomes[index], InputError | Crash):
                self._crashes.append(f"{name}: {outcome}")
            else:
                probes[name] = outcome
        return probes


def as_it_runs(repeats: int, run: PlannedRun, progress: Progress) -> Probe:
    """With the figures that `simkit run` gives."""
    summaries = [summarize(replace(run, repeat=repeat).scenario()) for repeat in range(repeats)]
    return judged(run, 0, over_repeats(summaries), 0, repeats)


def _settings(changes: Iterable[Change]) -> Tree:
    """Another kind of policy does away with the options of the last."""
    settings: Tree = {}
    for key, value in (item for change in changes for item in change.settings.items()):
        settings = {name: each for name, each in settings.items() if not name.startswith(f"{key}.")} | {
            key: value
        }
    return settings


def _name(changes: Iterable[Change]) -> str:
    return ", ".join(sorted(f"{key}={value}" for key, value in _settings(changes).items()))


def _leaders(attempts: Iterable[Attempt]) -> list[Attempt]:
    firsts: dict[frozenset[str], Attempt] = {}
    for attempt in attempts:
        firsts.setdefault(attempt.topics, attempt)
    return list(firsts.values())
