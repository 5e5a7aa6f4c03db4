"""CSV and its kin, under any title and with any of the usual separators."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd

from simkit.core.errors import InputError
from simkit.workloads.limits import MAX_TITLE_LINES
from simkit.workloads.rows import Column
from simkit.workloads.traces.tables.table import Chunk, IsHeader, Table, Wanted, plain

_DELIMITERS = ",;\t|"
_MAX_HEADER_CHARS = 100_000
_LOOK_AHEAD_CHARS = 1 << 20
_WORD = re.compile(r"[^\W\d]{2}")
_CHUNK_CELLS = 1_000_000
_FILLER = re.compile(r"(#.*|```|\x1a)?")
_TOTAL = re.compile(r"((grand )?totals?|sum):?", re.IGNORECASE)
_ISO_DATE = re.compile(r"20\d\d-\d\d-\d\d[ T]")


class DelimitedTable(Table):
    def __init__(self, path: Path, file: TextIO, is_header: IsHeader) -> None:
        self.title = str(path)
        self._file = file
        lines = [file.readline(_MAX_HEADER_CHARS) for _ in range(MAX_TITLE_LINES + 1)]
        splits = [
            (number, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
            for number, line in enumerate(lines, 1)
            for delimiter in _DELIMITERS
            if delimiter in line or delimiter == _DELIMITERS[0]
        ]
        header = next((split for split in splits if is_header(split[2])), None)
        if header is None:
            self._refuse_late_header(is_header, may_be_json="{" not in "".join(lines))
        # If no line will do, the widest is the one to show in the error.
        header = header or max(splits, key=lambda split: sum(map(bool, split[2])))
        self._header_line, self.delimiter, self.names = header

    def _refuse_late_header(self, is_header: IsHeader, may_be_json: bool) -> None:
        for number, line in enumerate(self._file.read(_LOOK_AHEAD_CHARS).splitlines(), MAX_TITLE_LINES + 2):
            is_json = may_be_json and line.lstrip("[ \t").startswith("{")
            if is_json or (_WORD.search(line) and is_header(re.split(f"[{_DELIMITERS}]", line))):
                raise InputError(
                    f"the header has {number - 1:,} lines above it, and the limit is {MAX_TITLE_LINES}. "
                    "Remove them.",
                    place=f"{self.title}, line {number}",
                )

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        places = {plain(name): i for i, name in enumerate(self.names) if plain(name) in wanted.columns}
        counts = [places[name] for name in wanted.counts]
        # A comment or a fence fills only the first column, so another must be looked at.
        required = max(counts, default=0) or max(places.values(), default=0)
        start = 0
        for cells in self._columns(counts, places.get(wanted.times)):
            positions = start + np.arange(len(cells[0]))
            start += len(positions)
            chunk = Chunk({name: cells[place] for name, place in places.items()}, positions)
            yield chunk.take(self._find_data(cells, required))

    def error(self, message: str, position: int, column: str) -> InputError:
        line, _ = next(islice(self._records(), position, None))
        return InputError(message, place=f"{self.title}, line {line}, column {self.spelling(column)}")

    def _columns(self, counts: list[int], times: int | None) -> Iterator[list[Column]]:
        """Typed while the file is clean, which is far faster. Then as text, since 1.000 may be a thousand."""
        first = next((record for _, record in self._records()), [])
        dates = [i for i, cell in enumerate(first) if i == times and _ISO_DATE.match(cell)]
        num_clean = 0
        for frame in self._frames(counts, dates):
            if any(frame[i].dtype.kind != "i" for i in counts) or not all(
                _are_dates(frame[i]) for i in dates
            ):
                break
            yield [frame[i].to_numpy("datetime64[ns]" if i in dates else None) for i in frame]
            num_clean += 1
        else:
            return
        for frame in islice(self._frames([], []), num_clean, None):
            yield [frame[i].to_numpy() for i in frame]

    def _frames(self, counts: list[int], dates: list[int]) -> Iterator[pd.DataFrame]:
        places = range(len(self.names) + 1)  # The spare column catches rows that are too wide.
        try:
            with pd.read_csv(
                self._body(),
                sep=self.delimiter,
                names=places,
                dtype={i: object for i in places if i not in counts + dates},
                parse_dates=dates,
                date_format="ISO8601",
                na_filter=False,
                skipinitialspace=True,
                low_memory=False,
                chunksize=max(_CHUNK_CELLS // len(places), 1),
            ) as reader:
                for frame in reader:
                    if len(frame) and not isinstance(frame.index, pd.RangeIndex):
                        raise self._misshapen()
                    yield frame
        except pd.errors.ParserError:
            raise self._misshapen() from None

    def _find_data(self, cells: Sequence[Column], required: int) -> Column:
        """Which rows are requests: not blank ones, comments or a closing row of totals."""
        is_data = np.ones(len(cells[0]), bool)
        for row in np.flatnonzero(cells[required] == ""):
            first, *rest = (str(column[row]).strip() for column in cells)
            is_data[row] = not _FILLER.fullmatch(first) or any(rest)
        if "".join(cells[-1].tolist()).strip():
            raise self._misshapen()
        for row in np.flatnonzero(is_data)[-1:]:
            if _TOTAL.fullmatch(next(filter(None, (str(column[row]).strip() for column in cells)), "")):
                is_data[row] = False
                self.notes = (f"Left out the row of totals in {self.title}.",)
        return is_data

    def _body(self) -> TextIO:
        self._file.seek(0)
        for _ in range(self._header_line):
            self._file.readline(_MAX_HEADER_CHARS)
        return self._file

    def _records(self, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        """The rows again, slowly, each with the line that it starts on. A quoted cell may span lines."""
        reader = csv.reader(self._body(), delimiter=self.delimiter, skipinitialspace=True, strict=strict)
        line = self._header_line + 1
        limit = csv.field_size_limit(2**31 - 1)
        try:
            for record in reader:
                if len(record) > 1 or "".join(record).strip():
                    yield line, record
                line = self._header_line + reader.line_num + 1
        except csv.Error:
            message = "a quotation mark is out of place or never closed. Mend it."
            raise InputError(message, place=f"{self.title}, line {line}") from None
        finally:
            csv.field_size_limit(limit)

    def _misshapen(self) -> InputError:
        width = len(self.names)
        for line, record in self._records(strict=True):
            if len(record) > width + 1 or any(cell.strip() for cell in record[width:]):
                return InputError(
                    f"this row has {len(record)} cells, and the header has {width}. Put quotes around "
                    f"any value that holds a {self.delimiter!r}, or name the extra column.",
                    place=f"{self.title}, line {line}",
                )
        return InputError(f"{self.title} is not a well-formed table. Export it again.")


def _are_dates(column: "pd.Series") -> bool:
    """Whether all were parsed, and fit in 64-bit nanoseconds."""
    return (
        column.dtype.kind == "M"
        and not column.hasnans
        and 1900 <= column.min().year <= column.max().year <= 2200
    )
