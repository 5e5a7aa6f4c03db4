"""Picks the winner among tuned runs, and tests it: other settings at its load, and other step times."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

from simkit.experiments.config.experiment import Experiment
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.slo import is_floor
from simkit.experiments.config.tree import show
from simkit.experiments.execution.jobs import Job
from simkit.experiments.results.intervals import half_width
from simkit.experiments.search.load.capacity import Capacity
from simkit.experiments.search.load.length import resized
from simkit.experiments.search.load.scan import MARGIN, PRECISION
from simkit.experiments.search.tuning.tasks import Pick, Trial, Tuned, can_scale, retune, survey
from simkit.experiments.search.tuning.tuner import Problem

SCALES = (1.1, 0.9)
_CONDITIONS = ("workload", "slo", "seed", "disturbances", "warmup_s")
"""Runs that differ in these face different tasks, and so do not compete."""
_WITHIN_REACH = 1.5
_MAX_RUNNERS_UP = 2

FollowUp = tuple[str, float | None]
"""A run's label, with the scale of its step times, or None for its survey."""


class Stress(NamedTuple):
    """The winner with every step `scale` times as long."""

    scale: float
    load: float | None
    capacity: Capacity
    best_label: str
    best: Pick
    """The best found under those step times."""
    best_load: float | None
    holds: bool
    """Whether the winner's settings are still within 5% of that."""

    @property
    def name(self) -> str:
        return "slower" if self.scale > 1 else "faster"


class Point(NamedTuple):
    label: str
    trial: Trial
    is_on_front: bool


@dataclass
class Contest:
    """The runs that face the same traffic and the same SLO."""

    title: str
    runs: Sequence[PlannedRun]
    """From the most load per GPU down."""
    tuned: Mapping[str, Tuned]
    stresses: list[Stress] = field(default_factory=list)
    points: list[Point] = field(default_factory=list)
    """Settings at the winner's load that are not overloaded."""

    @property
    def winner(self) -> PlannedRun | None:
        """None if no load passes, or if a run found no limit and so cannot be ranked."""
        capacities = [self.tuned[run.label].best.capacity for run in self.runs]
        is_ranked = capacities[0].load and not any(capacity.is_too_short for capacity in capacities)
        return self.runs[0] if is_ranked else None

    @property
    def ties(self) -> list[PlannedRun]:
        """The runs that the winner does not beat beyond noise, itself first."""
        return [
            run for run in self.runs if self.winner and not is_ahead(self.pick, self.tuned[run.label].best)
        ]

    @property
    def front_load(self) -> float:
        """The winner's load, unless the one seed that the front is drawn on carries less."""
        return min(self.pick.capacity.load or 0, self.pick.rough.load or 0)

    @property
    def pick(self) -> Pick:
        return self.tuned[self.runs[0].label].best

    @property
    def axes(self) -> list[str]:
        """The figures that are traded off: those bounded, and at least two."""
        bounded = list(self.runs[0].slo.bounds)
        partner = "p99_max_itl_ms" if "ttft" in bounded[0] else "p99_ttft_ms"
        return bounded if len(bounded) > 1 else [*bounded, partner]

    def is_winner(self, point: Point) -> bool:
        return point.label == self.runs[0].label and point.trial.settings == self.pick.settings

    def best_run(self, run: PlannedRun) -> PlannedRun:
        return run.with_settings(self.tuned[run.label].best.settings)

    def follow_ups(self, problems: Mapping[str, Problem]) -> Iterator[tuple[FollowUp, Job[Any]]]:
        if self.winner is None:
            return
        close = [r for r in self.runs if self.tuned[r.label].best.merit * _WITHIN_REACH >= self.pick.merit]
        close = close[: 1 + _MAX_RUNNERS_UP]
        if all(can_scale(self.best_run(run).scenario()) for run in close):
            for run in close:
                for scale in SCALES:
                    task: Any = partial(retune, problems[run.label], self.tuned[run.label].best, scale)
                    yield (run.label, scale), Job(task, self._as_searched(run))
        for run in self.runs:
            space, best = problems[run.label].space, self.tuned[run.label].best.choice
            turned = range(len(space.knobs) if run is self.winner else 0)
            lines = [
                choice
                for index in turned
                for fine in (False, True)
                for choice in space.line(best, index, fine)
            ]
            choices = list(dict.fromkeys([best, space.start, *lines]))
            task = partial(survey, problems[run.label], choices, self.front_load / self.pick.cost)
            yield (run.label, None), Job(task, self._as_searched(run))

    def _as_searched(self, run: PlannedRun) -> PlannedRun:
        return resized(run, self.tuned[run.label].best.rough.run.num_requests)

    def conclude(self, answers: Mapping[FollowUp, Any]) -> None:
        for scale in SCALES:
            retuned = {
                run.label: answers[run.label, scale] for run in self.runs if (run.label, scale) in answers
            }
            if own := retuned.get(self.runs[0].label):
                loads = {
                    label: self.tuned[label].best.settled(each.best.rough) for label, each in retuned.items()
                }
                merits = {label: (load or 0) / retuned[label].best.cost for label, load in loads.items()}
                label, load = max(merits, key=merits.__getitem__), self.pick.settled(own.before)
                holds = (load or 0) / self.pick.cost * MARGIN >= merits[label] > 0
                best = retuned[label].best
                self.stresses.append(Stress(scale, load, own.before, label, best, loads[label], holds))
        trials = [(run.label, trial) for run in self.runs for trial in answers.get((run.label, None), ())]
        self.points = _mark_front([pair for pair in trials if not pair[1].probe.is_overloaded], self.axes)


def is_ahead(pick: Pick, other: Pick) -> bool:
    return is_gain(pick.capacity, other.capacity, other.cost / pick.cost)


def is_gain(ours: Capacity, theirs: Capacity, weight: float = 1) -> bool:
    """Whether our load, times the weight, is the higher beyond noise. The two are paired by seed."""
    if (ours.load or 0) * weight <= (theirs.load or 0) * (1 if ours.is_closed else PRECISION):
        return False
    gains = [own * weight - other for own, other in zip(ours.edges, theirs.edges, strict=False)]
    return len(gains) < 2 or fmean(gains) > (half_width(gains) or 0)


def conditions(run: PlannedRun) -> str:
    """Its swept values that set the task, in words."""
    return ", ".join(
        f"{key}={show(v)}" for key, v in run.swept.items() if key.partition(".")[0] in _CONDITIONS
    )


def contests(experiment: Experiment, tuned: Mapping[str, Tuned]) -> list[Contest]:
    groups: dict[str, list[PlannedRun]] = {}
    for run in experiment.runs:
        if run.label in tuned:
            groups.setdefault(conditions(run), []).append(run)
    return [
        Contest(title, sorted(runs, key=lambda run: -tuned[run.label].best.merit), tuned)
        for title, runs in groups.items()
    ]


def _mark_front(trials: list[tuple[str, Trial]], axes: list[str]) -> list[Point]:
    """The front holds those that no other betters without loss; of equals to three digits, the first."""
    has_figure = [axis for axis in axes if any(trial.probe.figures[axis] is not None for _, trial in trials)]
    whole = [
        (label, trial)
        for label, trial in trials
        if all(trial.probe.figures[axis] is not None for axis in has_figure)
        and all(miss.column in has_figure for miss in trial.probe.misses)
    ]
    places = [tuple(_badness(axis, trial.probe.figures[axis]) for axis in has_figure) for _, trial in whole]

    def is_bettered(index: int) -> bool:
        own = places[index]
        return own in places[:index] or any(
            other != own and all(a <= b for a, b in zip(other, own, strict=True)) for other in places
        )

    order = sorted(range(len(whole)), key=places.__getitem__)
    return [Point(*whole[index], not is_bettered(index)) for index in order]


def _badness(column: str, value: float) -> float:
    return float(f"{1 - value if is_floor(column) else value:.3g}")
