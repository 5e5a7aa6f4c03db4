"""Like steps in a row. Where each is longer than the last by one amount, their times have a closed form."""

from bisect import bisect_left
from collections.abc import Sequence
from math import isqrt
from typing import NamedTuple

from mypy_extensions import mypyc_attr


class Term(NamedTuple):
    """One of the record's named parts of a step's time: in the first step, and its growth with each."""

    name: int
    first: int
    growth: int = 0

    def total(self, num_steps: int) -> int:
        return num_steps * self.first + self.growth * (num_steps * (num_steps - 1) // 2)


@mypyc_attr(acyclic=True)
class Stretch:
    """`lag` is 1 under async scheduling, where each step is planned as the one before it starts."""

    __slots__ = ("condition", "first", "growth", "host", "lag", "next_plan", "num_steps", "start", "terms")

    def __init__(self, start: int, first: int, growth: int, host: int, lag: int) -> None:
        self.start = start
        self.first = first
        self.growth = growth
        self.host = host  # of each step's time
        self.lag = lag
        self.terms: Sequence[Term] = ()  # all that is neither the host's time nor the healthy GPU's
        self.condition = 0
        self.num_steps = 1
        self.next_plan = start if lag else start + first

    def end(self, num_steps: int) -> int:
        return self.start + num_steps * self.first + self.growth * (num_steps * (num_steps - 1) // 2)

    def planned_before(self, time: int, most: int) -> int:
        """How many of `most` steps would be planned before this time. The first always is."""
        span, first, growth = time - self.start, self.first, self.growth
        if span <= 0:
            return 1
        if growth:
            bend = 2 * first - growth
            started = -((bend - isqrt(bend * bend + 8 * growth * span - 1) - 1) // (2 * growth))
        elif first:
            started = -(-span // first)
        else:
            return most
        started += self.lag
        return started if started < most else most

    def resize(self, num_steps: int) -> None:
        self.num_steps, self.next_plan = num_steps, self.end(num_steps - self.lag)


@mypyc_attr(acyclic=True)
class TabulatedStretch(Stretch):
    """Steps whose contexts grow unevenly, as under speculation. `ends[n]` is when n of them have ended."""

    def __init__(self, first: Stretch, ends: list[int], verifying: int, drafting: list[int]) -> None:
        super().__init__(first.start, first.first, 0, first.host, first.lag)
        self.ends, self.verifying, self.drafting = ends, verifying, drafting

    def end(self, num_steps: int) -> int:
        return self.ends[num_steps]

    def planned_before(self, time: int, most: int) -> int:
        return 1 if time <= self.start else min(bisect_left(self.ends, time) + self.lag, most)
