"""Dates and clock times in their common spellings. Only the differences between them matter."""

import re
from contextlib import suppress
from datetime import date
from itertools import product
from typing import get_args
from warnings import catch_warnings

import numpy as np
import pandas as pd

from simkit.core.errors import InputError
from simkit.core.workload import Ints
from simkit.workloads.rows import Column
from simkit.workloads.traces.cells.numbers import bad_cell, is_number
from simkit.workloads.traces.options import DateOrder

NS_PER_S = 10**9
_NS_PER_DAY = 86_400 * NS_PER_S
_NOT_A_DATE = "is not a date and time. Write it as 2024-05-12 18:15:46.68, or remove the row."
_CLOCK = re.compile(
    r"(?<!\d)(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d|60)(?:[.,](?P<fraction>\d+))?)?(?![\d:.,])"
    r"(?:\s*(?P<half>[ap])\.?m\b\.?)?"
    r"(?:\s*(?:utc|gmt)?(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?\b(?:\s*\(.*\)|\s+[a-z]+$|\[.*\])?"
    r"|\s*(?P<zone>z|utc|[a-z]{1,4}t)\b)?",
    re.IGNORECASE,
)
_FIELDS = {"d": ["%d"], "m": ["%m", "%b"], "y": ["%Y", "%y"]}
_FILLER = re.compile(r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*|t|at|of|st|nd|rd|th")
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "bst": 1, "cet": 1, "cest": 2, "eet": 2, "eest": 3} | {
    f"{zone}{season}t": hours + (season == "d")
    for zone, hours in {"e": -5, "c": -6, "m": -7, "p": -8}.items()
    for season in "sd"
}


def is_date(cell: object) -> bool:
    if isinstance(cell, str):
        return not is_number(cell) and bool(
            re.search(r"\d:\d\d|\d[-/.]\w+[-/.]\d|\d{8}T\d|[a-z]{3}.*\d{4}", cell)
        )
    return isinstance(cell, date | np.datetime64)


class DateReader:
    """Reads a column chunk by chunk. Whether 01/02 is in January is settled at the end, by all of it."""

    def __init__(self, order: DateOrder | None) -> None:
        self._orders = [order] if order else list(get_args(DateOrder))
        self._parts: list[tuple[Ints, Ints | int]] = []
        """Nanoseconds since the start of a day, and that day's place in `_days`."""
        self._days: dict[str, tuple[int, dict[str, int]]] = {}
        """Each day as written: its place, and when it starts under each order that makes it a date."""
        self._zones: set[str] = set()

    def add(self, cells: Column) -> None:
        if (stamps := self._read_iso(cells)) is not None:
            self._parts.append((stamps, self._place_of("1970-01-01")))
        else:
            pairs = np.array([self._read_one(cell, index) for index, cell in enumerate(cells)], np.int64)
            self._parts.append((pairs[:, 0], pairs[:, 1]))

    def finish(self) -> Ints:
        """Every row's time, in nanoseconds from an arbitrary origin."""
        starts = {order: np.array([day[order] for _, day in self._days.values()]) for order in self._orders}
        if len({tuple(each - each[0]) for each in starts.values()}) > 1:
            example = next(day for day, (_, each) in self._days.items() if len(set(each.values())) > 1)
            raise InputError(
                f"dates such as {example!r} can be read in more than one order, and the gaps "
                f"between requests depend on it. Set `date_order` in the workload to {' or '.join(starts)}."
            )
        stamps = np.concatenate([ns + starts[self._orders[0]][places] for ns, places in self._parts])
        if "" in self._days and (len(self._days) > 1 or np.diff(stamps).min(initial=0) < -_NS_PER_DAY // 2):
            raise InputError("some times have no date, and they may span midnight. Add the dates.")
        return stamps

    def _read_iso(self, cells: Column) -> Ints | None:
        """The fast path. It gives way if any cell is spelled otherwise, or if the zones differ."""
        if cells.dtype == "datetime64[ns]":
            return cells.view(np.int64)
        # Where zones differ, pandas 2 only warns.
        with (
            suppress(ValueError, TypeError, OverflowError, FutureWarning),
            catch_warnings(action="error", category=FutureWarning),
        ):
            stamps = pd.to_datetime(cells, format="ISO8601", cache=False).as_unit("ns")
            zone = "" if stamps.tz is None else "utc"
            if not stamps.hasnans and self._zones <= {zone}:
                self._zones.add(zone)
                return (stamps.tz_convert(None) if zone else stamps).to_numpy().view(np.int64)
        return None

    def _read_one(self, cell: object, index: int) -> tuple[int, int]:
        text = str(cell).strip()
        clock = _CLOCK.search(text)
        day = (f"{text[: clock.start()]} {text[clock.end() :]}" if clock else text).strip()
        hour, minute, second, fraction, half = clock.groups("")[:5] if clock else ("0", "0", "", "", "")
        hours = int(hour)
        is_clock = hours <= (12 if half else 24) and (day or second)
        if not is_clock or (place := self._place_of(day)) < 0:
            mend = " A spreadsheet may have cut it short." if re.fullmatch(r"\d+:\d\d[.,]\d+", day) else ""
            raise bad_cell(cell, index, _NOT_A_DATE + mend)
        if clock is None:
            return 0, place
        if half:
            hours = hours % 12 + 12 * (half in "pP")
        minutes = hours * 60 + int(minute) - self._offset_minutes(clock, cell, index)
        fraction_ns = int(fraction[:9].ljust(9, "0")) if fraction else 0
        return (minutes * 60 + int(second or 0)) * NS_PER_S + fraction_ns, place

    def _place_of(self, day: str) -> int:
        """-1 if it is no date in any order that the earlier rows allow."""
        if day not in self._days:
            starts = {order: ns for order in self._orders if (ns := _start_of(day, order)) is not None}
            if not starts:
                return -1
            self._orders, self._days[day] = list(starts), (len(self._days), starts)
        return self._days[day][0]

    def _offset_minutes(self, clock: re.Match[str], cell: object, index: int) -> int:
        zone = (clock["zone"] or "").lower()
        # A zone that is not known, or not given, does no harm as long as every row has the same one.
        self._zones.add("utc" if clock["sign"] or zone in _ZONE_HOURS else zone)
        if len(self._zones) > 1:
            mend = "Give every row an offset, such as +02:00, or none."
            raise bad_cell(
                cell, index, f"cannot be compared with earlier rows: a time zone is unknown. {mend}"
            )
        if clock["sign"]:
            return int(f"{clock['sign']}1") * (int(clock["hours"]) * 60 + int(clock["minutes"] or 0))
        return _ZONE_HOURS.get(zone, 0) * 60


def _start_of(day: str, order: str) -> int | None:
    """Nanoseconds since 1970. pandas is given the format: left to guess, it swaps day and month silently."""
    if not day:
        return 0
    words = [word for word in re.findall(r"[^\W\d_]+|\d{1,8}", day.lower()) if not _FILLER.fullmatch(word)]
    text = " ".join(word if word.isdigit() else word[:3] for word in words)
    # A year of four digits in front leaves no doubt, whatever order the other rows have.
    fields = [_FIELDS[field] for field in ("ymd" if re.match(r"\d{4}", text) else order)]
    for form in ("%Y%m%d",) if re.fullmatch(r"\d{8}", text) else map(" ".join, product(*fields)):
        with suppress(ValueError):
            start = pd.to_datetime(text, format=form)
            return start.value if 1900 <= start.year <= 2200 else None
    return None
