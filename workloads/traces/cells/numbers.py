"""Numbers as people write them: 512.0, "1,234", 1.234,5 and 1 234."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pandas as pd

from simkit.workloads.rows import Column
from simkit.workloads.traces.tables.table import CellError

_OTHER_MARK = {".": ",", ",": "."}
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
"""1.234: a fraction, or thousands."""
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}(?P<gap>[{other} '\u2019])(\d{{2,3}}(?P=gap))*\d{{3}})"
        rf"([{mark}]\d*)?([eE][+-]?\d{{1,3}})?"
    )
    for mark, other in _OTHER_MARK.items()
}


def is_empty(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def is_number(cell: object) -> bool:
    if isinstance(cell, str):
        return bool(_marks(_tidy(cell)))
    return isinstance(cell, int | float | Decimal | np.number) and not isinstance(cell, bool)


def refuse(is_bad: Column, cells: Column, problem: str) -> None:
    """Raise for the first bad cell, showing it."""
    if is_bad.any():
        index = int(is_bad.argmax())
        raise bad_cell(cells[index], index, problem)


def bad_cell(cell: object, index: int, problem: str) -> CellError:
    if is_empty(cell):
        return CellError("the value is missing. Fill it in, or remove the row.", index)
    shown = cell.item() if isinstance(cell, np.number) else cell
    return CellError(f"{shown!r:.60} {problem}", index)


class NumberReader:
    """Reads one file's numbers. Where a cell could be read two ways, the file's other cells decide."""

    def __init__(self, decimal: str | None, delimiter: str) -> None:
        self._decimal = decimal
        self._delimiter = delimiter
        self._usual = "," if delimiter == ";" else "."
        self._last_settled: str | None = None
        self._columns: Sequence[Column] = ()
        self._counts: Sequence[Column] = ()

    def look_at(self, columns: Sequence[Column], counts: Sequence[Column]) -> None:
        """Take a chunk's columns of numbers as evidence. `counts` are those that must be whole."""
        self._columns, self._counts = columns, counts

    def read(self, cells: Column) -> Column:
        """Finite numbers: 64-bit integers if all are written so, which keeps nanosecond stamps exact."""
        values = self._read_at_once(cells)
        if values is None:
            values = self._read_each(cells)
        refuse(~np.isfinite(values), cells, "is not a finite number. Mend it, or remove the row.")
        return values

    def read_whole(self, cells: Column, low: int, high: int) -> Column:
        values = self.read(cells)
        if values.dtype.kind == "f":
            refuse(values != np.rint(values), cells, "is not a whole number. Mend it, or remove the row.")
        refuse(values < low, cells, f"is below {low:,}. Mend it, or remove the row.")
        refuse(values > high, cells, f"is over the limit of {high:,}. Check that this is the right column.")
        return values.astype(np.int64, copy=False)

    def _read_at_once(self, cells: Column) -> Column | None:
        kind = pd.api.types.infer_dtype(cells, skipna=False)
        with suppress(ValueError, OverflowError):
            if kind in ("integer", "string"):
                return cells.astype(np.int64, copy=False)
        with suppress(ValueError, OverflowError):
            if kind in ("integer", "floating", "mixed-integer-float"):
                return cells.astype(np.float64, copy=False)
            if kind == "string":
                mark = self._decimal or _shown_mark([cells[:50]])
                if mark == "," and "." not in "".join(cells):
                    return np.array([float(cell.replace(",", ".")) for cell in cells])
                if mark == "." or (not mark and self._usual == "." and not self._is_count(cells)):
                    return cells.astype(np.float64)
        return None

    def _read_each(self, cells: Column) -> Column:
        """Each distinct cell is rewritten plainly. pandas' own `thousands` would take 1,2,3 for 123."""
        codes, texts = pd.factorize(np.array([_tidy(str(cell)) for cell in cells], object))
        settled: dict[str, str] = {}
        plain = []
        for text, index in zip(texts, np.unique(codes, return_index=True)[1], strict=True):
            if not (marks := _marks(text)):
                raise bad_cell(cells[index], index, "is not a number. Mend it, or remove the row.")
            mark = marks[0]
            if (either := _EITHER_WAY.fullmatch(text)) and isinstance(cells[index], str):
                mark = settled[either[1]] = settled.get(either[1]) or self._settle(either[1], cells, index)
            plain.append(re.sub(rf"[{_OTHER_MARK[mark]} '\u2019]", "", text).replace(",", "."))
        with suppress(ValueError, OverflowError):
            return np.array(plain, object).astype(np.int64)[codes]
        return np.array(plain, object).astype(np.float64)[codes]

    def _settle(self, seen: str, cells: Column, index: int) -> str:
        """The decimal mark, for a cell such as 1.234 that holds the mark `seen`."""
        mark = (
            self._decimal
            or _shown_mark([cells])
            or _shown_mark(self._columns)
            or self._mark_by_counts()
            or self._last_settled
            or self._mark_by_custom(seen, cells)
        )
        if mark is None:
            mend = 'Set `decimal` in the workload to the file\'s decimal mark, "." or ",".'
            raise bad_cell(cells[index], index, f"could be a fraction or a number in the thousands. {mend}")
        self._last_settled = mark
        return mark

    def _mark_by_counts(self) -> str | None:
        """A count has no fraction, so its mark is one of thousands, unless it is padded as in 512.000."""
        marks = set()
        for column in self._counts:
            if not _is_padded(column):
                marks |= {
                    _OTHER_MARK[match[1]] for match in map(_EITHER_WAY.fullmatch, _texts(column)) if match
                }
        # Outside a file of semicolons, a count of 1.234 is as likely a mistake as a thousand.
        marks &= {".", self._usual}
        return marks.pop() if len(marks) == 1 else None

    def _mark_by_custom(self, seen: str, cells: Column) -> str | None:
        """Decimal points go with commas and tabs between cells, and decimal commas with semicolons."""
        if not self._is_count(cells):
            return seen if seen == self._usual else None
        if seen == ",":
            return "." if self._delimiter == "," else None
        return "." if self._usual == "." and _is_padded(cells) else None

    def _is_count(self, cells: Column) -> bool:
        return any(cells is column for column in self._counts)


def _tidy(text: str) -> str:
    return (text if text.isascii() else unicodedata.normalize("NFKC", text).replace("\u2212", "-")).strip()


def _marks(text: str) -> list[str]:
    """The decimal marks under which the text is a number."""
    return [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)]


def _texts(column: Column) -> set[str]:
    return {_tidy(cell) for cell in column if isinstance(cell, str)} - {""}


def _is_padded(column: Column) -> bool:
    return all(text.endswith((".000", ",000")) for text in _texts(column))


def _shown_mark(columns: Sequence[Column]) -> str | None:
    """The decimal mark, if some cells can be read only with it, and none only with the other."""
    shown = {marks[0] for column in columns for marks in map(_marks, _texts(column)) if len(marks) == 1}
    return shown.pop() if len(shown) == 1 else None
