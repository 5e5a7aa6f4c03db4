"""The fewest GPUs of one shape that meet the SLO, and the flags that let them.

Flags are turned only where that might save a replica. A shape that has to beat another is first tried at the
largest size that would, so most are dismissed in three simulations.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

from simkit.experiments.config.tree import Tree
from simkit.experiments.search.load.curve import Probe
from simkit.experiments.search.plan.bench import NEAR, Bench, Confirmation
from simkit.experiments.search.plan.shape import Counts, Shape
from simkit.experiments.search.tuning.space import Choice

_COMFORTABLE = 0.85
"""Flags are left alone once every figure is within this share of its bound."""
_WORTH_A_CHANGE = 0.98
_WITHIN_REACH = 1.3
"""The lesser flags seldom cure a miss by more than this."""
_SWAMPED = 0.75
"""A fleet that completes less than this share of its load is not worth tuning, but for a last GPU."""
_WORTH_SAVING = 0.95
_FEW_VALUES = 5
_MAX_ROUNDS = 3


@dataclass(frozen=True)
class Fit:
    """A fleet that meets the SLO."""

    shape: Shape
    size: int
    choice: Choice
    confirmation: Confirmation

    @property
    def counts(self) -> Counts:
        return self.shape.counts(self.size, self.choice)

    @property
    def gpus(self) -> int:
        return self.shape.gpus(self.counts)

    @property
    def settings(self) -> Tree:
        return self.shape.changes | self.shape.settings(self.counts, self.choice)


class Sizer:
    def __init__(self, shape: Shape, bench: Bench) -> None:
        self._shape, self._bench = shape, bench

    def smallest(self, sizes: Sequence[int], starts: Iterable[Choice], is_challenger: bool) -> Fit | None:
        """`starts` are flags to begin with. A challenger has to work at the largest of the sizes."""
        # A lockstep batch may miss for want of traffic, so a smaller fleet can pass where a larger does not.
        ladder = sizes[-1:] if is_challenger and not self._shape.is_lockstep else list(_doubling(sizes))
        if not (found := self._foothold(ladder, list(starts), is_challenger)):
            return None
        lowest, choices = sizes.index(found[0]), [found[1]]
        while self._passes(sizes[lowest], choice := choices[-1]):
            lowest = bisect_left(sizes, True, hi=lowest, key=partial(self._passes, choice=choice))
            if not lowest:
                break
            smaller = min(lowest - 1, bisect_left(sizes, sizes[lowest] * _WORTH_SAVING))
            choices = [choice, self._improve(sizes[smaller], choice, 1)]
            if not self._passes(sizes[smaller], choices[-1]):
                break
            lowest = smaller
        while lowest and any(self._is_near(sizes[lowest - 1], choice) for choice in reversed(choices)):
            lowest -= 1
        return self._confirmed(sizes[lowest:], choices)

    def regrown(self, sizes: Sequence[int], choice: Choice) -> Fit | None:
        """The least fleet from the first size up, with no more change to these flags than it needs."""
        for index in _strides(sizes):
            if not self._passes(sizes[index], choice):
                choice = self._improve(sizes[index], choice, 1, self._shape.leading)
            if self._is_near(sizes[index], choice):
                break
        else:
            return None
        lowest = bisect_left(sizes, True, hi=index, key=partial(self._is_near, choice=choice))
        return self._first_to_pass(sizes[lowest:], lambda size: choice, is_final=False)

    def _foothold(
        self, ladder: Sequence[int], starts: list[Choice], is_challenger: bool
    ) -> tuple[int, Choice] | None:
        """Some size and flags that pass, or nearly."""
        previous, num_stuck = math.inf, 0
        for size in ladder:
            choice = min(starts, key=partial(self._rank, size))
            probe = self._bench.brief(self._shape, size, choice)
            is_stuck = probe is None or (_keeps_up(probe) and probe.strain > previous * 0.8)
            is_last = size == ladder[-1]
            if not all(self._is_swamped(size, each) for each in starts):
                choice = self._improve(size, choice, 1, self._shape.leading, is_coarse=True)
            is_worth_it = (
                self._strain(size, choice) <= _WITHIN_REACH if is_challenger else is_last or is_stuck
            )
            if is_worth_it or self._shape.is_small:
                choice = self._improve(size, choice, 1)
            if self._passes(size, choice) or (is_last and self._is_near(size, choice)):
                return size, choice
            strain = self._strain(size, choice)
            num_stuck = (num_stuck + 1) * (is_stuck and strain > previous * 0.95)
            if num_stuck == 2:
                break
            starts, previous = [choice], strain
        return None

    def _confirmed(self, sizes: Sequence[int], choices: Sequence[Choice]) -> Fit | None:
        """Each size takes the flags that suit it, which need not be those that came nearest at a smaller."""

        def flags(size: int) -> Choice:
            choice = min(choices, key=partial(self._rank, size))
            return self._improve(size, choice, _COMFORTABLE, self._shape.leading)

        return self._first_to_pass(sizes, flags, is_final=True)

    def _first_to_pass(
        self, sizes: Sequence[int], flags: Callable[[int], Choice], is_final: bool
    ) -> Fit | None:
        @cache
        def fit(size: int) -> Fit | None:
            choice = flags(size)
            confirmation = self._bench.confirm(self._shape, size, choice, is_final)
            if is_final and not confirmation.probe.passes and self._passes(size, choice):
                # The brief run flattered these flags. Others may have more room.
                choice = self._improve(size, choice, self._strain(size, choice) / NEAR**2)
                confirmation = self._bench.confirm(self._shape, size, choice, is_final)
            return Fit(self._shape, size, choice, confirmation) if confirmation.probe.passes else None

        low = 0
        for high in _strides(sizes):
            if fit(sizes[high]):
                return fit(sizes[bisect_left(sizes, True, low, high, key=lambda size: bool(fit(size)))])
            low = high + 1
        return None

    def _improve(
        self,
        size: int,
        choice: Choice,
        goal: float,
        knobs: Sequence[int] | None = None,
        is_coarse: bool = False,
    ) -> Choice:
        """Turn one knob after another, until every figure is within this share of its bound."""
        knobs = range(len(self._shape.space.knobs)) if knobs is None else knobs

        def is_done() -> bool:
            probe = self._bench.brief(self._shape, size, choice)
            return probe is not None and probe.passes and probe.excess <= goal

        if self._shape.is_small and not is_done():
            choice = min([choice, *self._shape.users_grid(choice)], key=partial(self._rank, size))
        for is_fine in (False, True):
            if is_fine and (is_coarse or self._strain(size, choice) > _WITHIN_REACH):
                break
            unchanged = 0
            for turn, index in enumerate([*knobs] * _MAX_ROUNDS):
                # What a whole round has not brought within reach, a second will not.
                is_hopeless = turn >= len(knobs) and self._strain(size, choice) > _WITHIN_REACH**2
                if is_done() or unchanged == len(knobs) or is_hopeless:
                    break
                better = self._turn(size, choice, index, is_fine)
                unchanged, choice = unchanged + 1 if better == choice else 1, better
        return choice

    def _turn(self, size: int, choice: Choice, index: int, is_fine: bool) -> Choice:
        """The best position of one knob. Many ordered values are walked both ways, until they do worse."""
        space, best = self._shape.space, choice
        knob = space.knobs[index]
        if is_fine and len(knob.positions) == len(knob.coarse):
            return choice
        line = space.line(choice, index, is_fine)
        below = [each for each in reversed(line) if each[index] < choice[index]]
        for side in (below, [each for each in line if each[index] > choice[index]]):
            for each in (self._mended(size, each, index) for each in side):
                passes, strain = self._passes(size, each), self._strain(size, each)
                least = self._strain(size, best)
                if (passes, least * _WORTH_A_CHANGE) > (self._passes(size, best), strain):
                    best = each
                elif strain > least * (1 if is_fine else 1.03) and (
                    is_fine or len(knob.coarse) > _FEW_VALUES
                ):
                    break
            if best != choice and len(knob.coarse) > _FEW_VALUES:
                break
        return best

    def _mended(self, size: int, choice: Choice, kept: int) -> Choice:
        """A refused choice may work with one other knob moved, as a small budget does with fewer seats."""
        shape = self._shape
        for each in (choice, *shape.space.mends(choice, kept)):
            if shape.run.with_settings(shape.settings(shape.counts(size, each), each)).is_valid():
                return each
        return choice

    def _rank(self, size: int, choice: Choice) -> tuple[bool, float]:
        return not self._passes(size, choice), self._strain(size, choice)

    def _strain(self, size: int, choice: Choice) -> float:
        probe = self._bench.brief(self._shape, size, choice)
        return math.inf if probe is None else probe.strain

    def _passes(self, size: int, choice: Choice) -> bool:
        probe = self._bench.brief(self._shape, size, choice)
        return probe is not None and probe.passes

    def _is_near(self, size: int, choice: Choice) -> bool:
        """Whether a full run might pass."""
        probe = self._bench.brief(self._shape, size, choice)
        return probe is not None and (probe.passes or (self._bench.may_lengthen and probe.excess <= NEAR))

    def _is_swamped(self, size: int, choice: Choice) -> bool:
        probe = self._bench.brief(self._shape, size, choice)
        if probe is None or not probe.is_overloaded or self._shape.turns_on_routing:
            return False
        return (probe.figures["steady_request_throughput"] or 0) < probe.load * _SWAMPED


def _keeps_up(probe: Probe) -> bool:
    return not probe.is_overloaded and probe.crowding < 0.3


def _doubling(sizes: Sequence[int]) -> Iterator[int]:
    index = 0
    while index < len(sizes) - 1:
        yield sizes[index]
        index = min(bisect_left(sizes, 2 * sizes[index]), len(sizes) - 1)
    yield from sizes[-1:]


def _strides(sizes: Sequence[int]) -> list[int]:
    """Positions among the sizes, ever further apart, up to twice the first size or five beyond it."""
    growths = enumerate((1, 1.03, 1.08, 1.2, 1.5, 2))
    indices = (max(bisect_left(sizes, sizes[0] * growth), least) for least, growth in growths)
    return sorted({min(index, len(sizes) - 1) for index in indices})
