"""Coordinate search for the settings that carry the most load per GPU.

A challenger is first simulated just above the load that the leader already carries. Most fail there, and so
cost one simulation; only one that passes gets a search of its own.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice

from simkit.core.errors import InputError
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.search.load.capacity import Capacity
from simkit.experiments.search.load.curve import Curve, Probe, probe_together
from simkit.experiments.search.load.scan import PRECISION, lightest_load, scan, settle
from simkit.experiments.search.tuning.costs import Prices, hourly_cost
from simkit.experiments.search.tuning.space import Choice, Space

_WHOLE_GRID = 40
"""With no more choices than this, every one is tried."""
_MAX_PASSES = 6


@dataclass(frozen=True)
class Problem:
    """All that the search for one run needs besides the run."""

    space: Space
    repeats: int
    prices: Prices
    budget_s: float
    cores: int = 1
    """For trying several rivals at once."""


@dataclass(frozen=True)
class Candidate:
    choice: Choice
    curve: Curve
    cost: float
    is_lockstep: bool


class Tuner:
    """`adjust` is applied to every candidate's run."""

    def __init__(
        self,
        problem: Problem,
        run: PlannedRun,
        on_simulation: Callable[[], None],
        adjust: Callable[[PlannedRun], PlannedRun] = lambda run: run,
    ) -> None:
        self._problem, self.run, self._on_simulation, self._adjust = problem, run, on_simulation, adjust
        self.candidates: dict[Choice, Candidate] = {}
        self.refusals: dict[Choice, InputError] = {}
        self.left_out: dict[Choice, InputError] = {}
        """The refusals that no other knob could mend."""

    def candidate(self, choice: Choice) -> Candidate | None:
        """None if these settings cannot go together."""
        if choice not in self.candidates and choice not in self.refusals:
            try:
                run = self._adjust(self.run.with_settings(self._problem.space.settings(choice)))
                scenario = run.scenario()
            except InputError as error:
                self.refusals[choice] = error
                return None
            curve = Curve(run, self._problem.repeats, self._on_simulation)
            cost = hourly_cost(scenario, self._problem.prices)
            self.candidates[choice] = Candidate(choice, curve, cost, scenario.pools[0].policy.is_lockstep)
        return self.candidates.get(choice)

    def first(self) -> Candidate:
        """The opening or, if that is refused, any choice that is not."""
        space = self._problem.space
        for choice in (space.opening, space.start, *islice(space.grid(), 1000)):
            if candidate := self.candidate(choice):
                return candidate
        raise InputError(f"no values here go together: {self.refusals[space.start]}", ("tune", "ranges"))

    def search(self, leader: Candidate) -> Candidate:
        """From a candidate that has been scanned."""
        space = self._problem.space
        if math.prod(len(knob.coarse) for knob in space.knobs) <= _WHOLE_GRID:
            leader = self._challenge(leader, space.grid())
        leader = self._challenge(self.climb(leader, is_fine=False), [space.start])
        return self.climb(leader, is_fine=True)

    def climb(self, leader: Candidate, is_fine: bool) -> Candidate:
        """Turn one knob after another, until a whole round changes nothing."""
        space = self._problem.space
        num_knobs, settled = len(space.knobs), 0
        for turn in range(_MAX_PASSES * num_knobs):
            index = turn % num_knobs
            line = [self._mended(choice, index) for choice in space.line(leader.choice, index, is_fine)]
            winner = self._challenge(leader, line)
            # A coarse line is the same from any of its points, so the knob just turned needs no second look.
            settled = settled + 1 if winner is leader else int(not is_fine)
            leader = winner
            if settled == num_knobs:
                break
        return leader

    def _mended(self, choice: Choice, kept: int) -> Choice:
        """A refused choice may work with one other knob moved, as a small budget does with fewer seats."""
        for mended in (choice, *self._problem.space.mends(choice, kept)):
            if self.candidate(mended):
                return mended
        self.left_out.setdefault(choice, self.refusals[choice])
        return choice

    def _challenge(self, leader: Candidate, choices: Iterable[Choice]) -> Candidate:
        rivals = [rival for choice in choices if (rival := self.candidate(choice)) and rival is not leader]
        if leader.curve.best is None and rivals:
            leader = self._nearer(leader, rivals)
        if Capacity.of(leader.curve).best is None:
            return leader
        probe_together([(rival.curve, _test_load(rival, leader)) for rival in rivals], self._problem.cores)
        for rival in sorted(rivals, key=lambda rival: _test(rival, leader).excess):
            if rival is not leader and _beats(rival, leader):
                settle(rival.curve)
                leader = rival
                if Capacity.of(leader.curve).is_too_short:
                    break
        return leader

    def _nearer(self, leader: Candidate, rivals: list[Candidate]) -> Candidate:
        """While no load passes, follow whoever misses by least, at the leader's best load or nearly idle."""
        closest = leader.curve.closest
        for load in dict.fromkeys((closest.load, lightest_load(leader.curve, leader.curve.probes[-1].load))):
            probe_together([(rival.curve, load) for rival in rivals], self._problem.cores)
            rival = min(rivals, key=lambda rival: rival.curve.at(load).excess)
            if rival.curve.at(load).passes or rival.curve.at(load).excess * PRECISION < closest.excess:
                scan(rival.curve, is_thorough=False)
                return rival
        return leader


def _test_load(rival: Candidate, leader: Candidate) -> float:
    """The least load that would make the rival worth more than the leader."""
    load = (leader.curve.best or leader.curve.closest).load * rival.cost / leader.cost
    return rival.curve.raised(load, PRECISION)


def _test(rival: Candidate, leader: Candidate) -> Probe:
    return rival.curve.at(_test_load(rival, leader))


def _beats(rival: Candidate, leader: Candidate) -> bool:
    probe = _test(rival, leader)
    # A lockstep batch may have missed only for want of traffic. Its wait to fill goes as 1 / load.
    may_fill = rival.is_lockstep and probe.excess < 100 and (probe.figures["mean_batch_size"] or 0) > 1.5
    return probe.passes or (
        may_fill and rival.curve.at(rival.curve.raised(probe.load, probe.excess * 1.1)).passes
    )
