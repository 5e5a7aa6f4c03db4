"""The column of arrival times, as dates or as numbers in some unit."""

from collections.abc import Mapping

import numpy as np

from simkit.core.errors import InputError
from simkit.core.workload import Floats, Ints
from simkit.workloads.limits import MAX_SECONDS
from simkit.workloads.rows import Column
from simkit.workloads.traces.cells.dates import NS_PER_S, DateReader, is_date
from simkit.workloads.traces.cells.numbers import NumberReader, is_number, refuse
from simkit.workloads.traces.options import ReadOptions, TimeUnit

_EPOCH_PER_S: Mapping[TimeUnit, float] = {"s": 1, "ms": 10**3, "us": 10**6, "ns": NS_PER_S}
_PER_S: Mapping[TimeUnit, float] = {**_EPOCH_PER_S, "min": 1 / 60, "h": 1 / 3600, "d": 1 / 86_400}
_EPOCH_RANGE_S = (1e9, 4e9)
"""The years 2001 to 2096."""


class TimeReader:
    """Takes the column chunk by chunk, and gives seconds at the end."""

    def __init__(self, unit: TimeUnit | None, options: ReadOptions, numbers: NumberReader) -> None:
        self._unit = unit
        self._options = options
        self._numbers = numbers
        self._dates: DateReader | None = None
        self._parts: list[Column] = []
        self._has_exponents = False
        self.notes: list[str] = []

    def add(self, cells: Column) -> None:
        if cells.dtype.kind == "m":
            self._unit, cells = "ns", cells.astype("timedelta64[ns]").view(np.int64)
        sample = cells[:50]
        if not self._dates and not self._parts and sum(map(is_date, sample)) > sum(map(is_number, sample)):
            self._dates = DateReader(self._options.date_order)
        if self._dates:
            self._dates.add(cells)
        else:
            values = self._numbers.read(cells)
            self._has_exponents |= "e+" in str(cells[0]).lower()
            refuse(values < 0, cells, "is negative. Times count from 0: mend it, or remove the row.")
            self._parts.append(values)

    def seconds_until(self, starts: Column, ends: Column) -> Floats:
        """From each of these times to a later one. NaN unless both are numbers in a known unit."""
        if self._unit is None or self._dates or not all(map(is_number, ends)):
            return np.full(len(ends), np.nan)
        return np.asarray((self._numbers.read(ends) - self._numbers.read(starts)) / _PER_S[self._unit])

    def choose_unit(self, shows_s: bool, shows_ms: bool) -> TimeUnit | None:
        """Mooncake's milliseconds and GuideLLM's seconds have the same names. None if the times are dates."""
        if self._dates:
            return None
        values = np.concatenate(self._parts)
        gap = np.ptp(values) / max(len(values) - 1, 1)
        is_whole = (values == np.rint(values)).all()
        least_gap_ms = (0 if is_whole else 1) if shows_ms else (20 if is_whole else 100)
        if not shows_ms and (shows_s or _EPOCH_RANGE_S[0] <= values.min() < _EPOCH_RANGE_S[1]):
            self._unit = "s"
        elif 0 < gap < least_gap_ms and values.min() < _EPOCH_RANGE_S[0]:
            raise InputError(
                f"the times may be GuideLLM's seconds ({1 / gap:,.4g} requests/s) or Mooncake's milliseconds "
                f"({1000 / gap:,.4g} requests/s). Set `time_unit` to s or ms."
            )
        return self._unit

    def finish(self, has_origin: bool) -> Floats:
        """Seconds. Dates and epoch stamps count from the first request; other times keep their values."""
        if self._dates:
            return self._from_dates(self._dates.finish())
        values = np.concatenate(self._parts)
        first = values.min()
        if first >= _EPOCH_RANGE_S[0] and (self._has_exponents or len(values) >= 10):
            _refuse_rounded(values)
        per_s = _PER_S[self._checked_unit(float(first))]
        if has_origin and MAX_SECONDS <= first / per_s < _EPOCH_RANGE_S[0]:
            self.notes.append(f"Times count from the first request, at {first / per_s:,.0f} s in the trace.")
        seconds: Floats = (values if has_origin and first / per_s < MAX_SECONDS else values - first) / per_s
        return seconds

    def _from_dates(self, stamps: Ints) -> Floats:
        if len(stamps) > 1 and not (stamps[:1000] % (60 * NS_PER_S)).any():
            self.notes.append("The trace's times have no seconds, so each minute's requests arrive at once.")
        stamps -= stamps.min()
        return stamps / NS_PER_S

    def _checked_unit(self, first: float) -> TimeUnit:
        low, high = _EPOCH_RANGE_S
        epoch_unit = next((unit for unit, per_s in _EPOCH_PER_S.items() if low <= first / per_s < high), None)
        hint = f" They look like epoch stamps in {epoch_unit}." if epoch_unit else ""
        mend = f"{hint} Set `time_unit` to s, ms, us, ns, min, h or d (a spreadsheet's days)."
        if self._unit is None:
            raise InputError(
                f"the times are numbers, and neither the header nor the format gives their unit.{mend}"
            )
        # A billion microseconds or nanoseconds is an ordinary start; a billion milliseconds is not.
        if epoch_unit not in (None, self._unit) and self._unit in ("s", "ms") and not self._options.time_unit:
            raise InputError(f"the times should be in {self._unit}, but they start at {first:,.0f}.{mend}")
        return self._unit


def _refuse_rounded(stamps: Column) -> None:
    """A spreadsheet saves long numbers as it shows them, with a few digits."""
    distinct = np.unique(stamps[:10_000])
    if len(distinct) < len(stamps[:10_000]) and all(float(f"{each:.8g}") == each for each in distinct):
        raise InputError(
            f"the times are rounded, as in {distinct[0]:.8G}, so many requests share one. A spreadsheet does "
            'that when it saves. Use the original file, or set `columns: {arrival: ""}` and give `arrivals`.'
        )
