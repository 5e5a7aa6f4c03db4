"""A quantity that never falls as its count grows."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from itertools import accumulate, pairwise
from typing import Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from simkit.core.errors import InputError
from simkit.core.options import Options


class Curve(Options):
    """Straight lines between points: level before the first, and keeping its late slope after the last."""

    x: tuple[PositiveFloat, ...] = Field(min_length=1, description="Counts, rising.")
    y: tuple[NonNegativeFloat, ...] = Field(description="The value at each count, never falling.")

    @model_validator(mode="after")
    def _is_monotone(self) -> Self:
        if len(self.x) != len(self.y):
            raise InputError(f"x has {len(self.x)} values and y has {len(self.y)}.")
        if any(a >= b for a, b in pairwise(self.x)) or any(a > b for a, b in pairwise(self.y)):
            raise InputError("x must rise, and y must never fall.")
        return self

    @classmethod
    def level(cls, value: float) -> Self:
        return cls(x=(1,), y=(value,))

    @classmethod
    def through(cls, function: Callable[[float], float], counts: Iterable[float]) -> "Curve":
        """A monotone function, evaluated once at each count."""
        x = tuple(sorted(set(counts)))
        return cls.model_construct(x=x, y=tuple(accumulate(map(function, x), max)))

    def __call__(self, count: float) -> float:
        x, y = self.x, self.y
        after = bisect_right(x, count)
        if after == 0 or len(x) == 1:
            return y[0]
        if after == len(x):
            # The last segment alone may be a short, noisy one.
            before, after = max(bisect_right(x, x[-1] / 2) - 1, 0), after - 1
        else:
            before = after - 1
        return y[before] + (y[after] - y[before]) * (count - x[before]) / (x[after] - x[before])

    def scaled(self, x: float = 1.0, y: float = 1.0) -> "Curve":
        return Curve.model_construct(x=tuple(v * x for v in self.x), y=tuple(v * y for v in self.y))
