"""A setting that the search may turn, and the values that it can take."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from simkit.core.markers import Range
from simkit.experiments.config.tree import ABSENT

Values = Sequence[Any] | Range

_NUM_COARSE = 8
_PER_OCTAVE = (1, 1.25, 1.5, 1.75)
_OCTAVES_ABOVE_ZERO = 8


@dataclass(frozen=True)
class Knob:
    positions: Sequence[Mapping[str, Any]]
    """Each one's values, by dotted key of a run's settings."""
    coarse: Sequence[int]
    """The positions that every pass tries. The others are reached from their neighbours."""
    start: int
    """The position as written."""
    is_switch: bool = False
    """A switch is on when the search opens, since the other options matter only then."""

    @classmethod
    def of(cls, key: str, given: Values, present: Any, keeps_present: bool) -> Self:
        """It starts at the present value, which is added if need be, or else at the nearest one allowed."""
        values = spread(given)
        stride = math.ceil((len(values) - 1) / (_NUM_COARSE - 1)) if isinstance(given, Range) else 1
        coarse = [*values[:-1:stride], values[-1]]
        if keeps_present and present is not ABSENT and present not in values:
            is_ordered = all(map(_is_number, [present, *values]))
            values = sorted([present, *values]) if is_ordered else [*values, present]
        positions = [{key: value} for value in values]
        is_switch = keeps_present and is_on_off(given)
        return cls(positions, [values.index(value) for value in coarse], _nearest(values, present), is_switch)

    def near(self, position: int) -> list[int]:
        return [other for other in range(position - 2, position + 3) if 0 <= other < len(self.positions)]


def is_on_off(given: Values) -> bool:
    return given == [True, False] and not any(map(_is_number, spread(given)))


def spread(given: Values) -> list[Any]:
    """A range's values: round numbers, four to an octave; or in a narrow range, even steps."""
    if not isinstance(given, Range):
        return list(given)
    low, high = given.min, given.max
    if 4 * low > high:
        inner = [low + (high - low) * eighths / 8 for eighths in range(1, 8)]
    else:
        first = math.floor(math.log2(low or high / 2**_OCTAVES_ABOVE_ZERO))
        inner = [
            lead * 2.0**power for power in range(first, math.ceil(math.log2(high))) for lead in _PER_OCTAVE
        ]
    is_whole = isinstance(low, int) and isinstance(high, int)
    rounded = (round(value) if is_whole else float(f"{value:.3g}") for value in inner)
    return sorted({low, high, *(value for value in rounded if low < value < high)})


def _nearest(values: list[Any], present: Any) -> int:
    if present in values:
        return values.index(present)
    if all(map(_is_number, [present, *values])):
        return min(range(len(values)), key=lambda index: abs(values[index] - present))
    return len(values) // 2


def _is_number(value: object) -> bool:
    return type(value) in (int, float)
