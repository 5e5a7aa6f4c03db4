"""Simulates candidate fleets at the target load: briefly to rank them, and in full to confirm one."""

from dataclasses import dataclass

from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.search.load.budget import Budget
from simkit.experiments.search.load.curve import Curve, Probe, is_closed_loop
from simkit.experiments.search.load.length import FEWEST, ROUGH, STEADY, needed, resized, rounded, why_fixed
from simkit.experiments.search.plan.shape import Shape
from simkit.experiments.search.tuning.space import Choice

NEAR = 1.1
"""A brief run that misses by no more than this may be wrong."""
_CLEAR_MISS = 1.03
_SLICE = 4
"""The replicas of a large fleet that a brief run simulates, with their share of the load."""
_SEEDS = 3
_BRIEF_SHARE, _FULL_SHARE = 0.05, 0.6
"""Of the budget, the most that one brief run and one confirmation may take."""


@dataclass(frozen=True)
class Confirmation:
    run: PlannedRun
    """The whole fleet, at the target load, on the workload that it was confirmed on."""
    probe: Probe


class Bench:
    def __init__(self, run: PlannedRun, load: float, repeats: int, budget: Budget) -> None:
        self._load, self._repeats, self._budget = load, repeats, budget
        self.may_lengthen = bool(budget.seconds) and why_fixed(run) is None
        self._is_closed = is_closed_loop(run)
        self._length = FEWEST if self.may_lengthen else run.num_requests
        self._probes: dict[object, Probe | None] = {}
        self._confirmations: dict[object, Confirmation] = {}
        self.trials: list[tuple[dict[str, object], Probe]] = []

    def brief(self, shape: Shape, size: int, choice: Choice) -> Probe | None:
        """None if these settings cannot go together."""
        counts, share = shape.counts(size, choice), 1.0
        if self.may_lengthen and len(counts) == 1 and counts[0] > _SLICE:
            counts, share = (_SLICE,), _SLICE / counts[0]
        load = max(round(self._load * share), 1) if self._is_closed else self._load * share
        settings = shape.settings(counts, choice)
        while True:
            key = (shape, repr(settings), load, self._length)
            if key not in self._probes:
                run = resized(shape.run.with_settings(settings), self._length)
                repeats = 1 if self.may_lengthen else self._repeats
                self._probes[key] = self._curve(run, repeats).at(load) if run.is_valid() else None
                if probe := self._probes[key]:
                    self.trials.append((shape.changes | settings, probe))
            if not ((probe := self._probes[key]) and self._lengthens(shape.run, probe)):
                return probe

    def confirm(self, shape: Shape, size: int, choice: Choice, is_final: bool) -> Confirmation:
        """The whole fleet, for long enough to be steady. If final and no clear miss, on more seeds."""
        settings = shape.settings(shape.counts(size, choice), choice)
        if (key := (shape, repr(settings))) not in self._confirmations:
            run, seeds = shape.run.with_settings(settings), self._repeats
            if self._budget.seconds:
                seeds = max(seeds, _SEEDS)
            if self.may_lengthen and (brief := self.brief(shape, size, choice)):
                run, seeds = self._in_full(run, brief, seeds)
            curve = self._curve(run, self._repeats)
            if seeds > self._repeats and is_final and curve.at(self._load).excess <= _CLEAR_MISS:
                many = curve.with_repeats(seeds)
                first, second = (each.at(self._load).latencies for each in many.seeds[:2])
                curve = many if first != second else curve  # Unless nothing is drawn at random.
            self._confirmations[key] = Confirmation(run.with_load(self._load), curve.at(self._load))
            self.trials.append((shape.changes | settings, curve.at(self._load)))
        return self._confirmations[key]

    def _in_full(self, run: PlannedRun, brief: Probe, seeds: int) -> tuple[PlannedRun, int]:
        crowding = brief.crowding * self._load / brief.load
        rough, steady = (needed(resized(run, self._length), crowding, goal) for goal in (ROUGH, STEADY))
        affordable = self._budget.pace * self._budget.seconds * _FULL_SHARE
        length = max(rounded(min(steady, affordable / seeds)), rough, FEWEST, run.num_requests)
        return resized(run, length), seeds if length * seeds <= 2 * affordable else self._repeats

    def _lengthens(self, run: PlannedRun, probe: Probe) -> bool:
        """A fleet that seems to pass may only be filling up."""
        if not self.may_lengthen or probe.excess > NEAR:
            return False
        wanted = needed(resized(run, self._length), min(probe.crowding, 1), ROUGH)
        length = rounded(min(wanted, self._budget.pace * self._budget.seconds * _BRIEF_SHARE))
        if is_longer := length > 1.5 * self._length:
            self._length = length
        return is_longer

    def _curve(self, run: PlannedRun, repeats: int) -> Curve:
        return Curve(run, repeats, self._budget.meter(run.num_requests))
