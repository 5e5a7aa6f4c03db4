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
            refuse(values < 0, cells, "is negative. Times count from 0: mend it, or remove the row.")
            self._parts.append(values)

    def finish(self, has_origin: bool) -> Floats:
        """Seconds. Dates and epoch stamps count from the first request; other times keep their values."""
        if self._dates:
            return self._from_dates(self._dates.finish())
        values = np.concatenate(self._parts)
        first = values.min()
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
