"""CSV and its kin, under any title and with any of the usual separators."""

import csv
import re
from collections.abc import Iterator, Sequence, Set
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from simkit.core.errors import InputError
from simkit.workloads.rows import Column
from simkit.workloads.traces.tables.table import Chunk, IsHeader, Table, plain

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 200
_MAX_HEADER_CHARS = 100_000
_CHUNK_CELLS = 1_000_000
_FILLER = re.compile(r"\s*(#.*|```|\x1a)?\s*")
_TOTAL = re.compile(r"\s*((grand )?totals?|sum):?\s*", re.IGNORECASE)


class DelimitedTable(Table):
    def __init__(self, path: Path, file: TextIO, is_header: IsHeader) -> None:
        self.title = str(path)
        self._file = file
        lines = [file.readline(_MAX_HEADER_CHARS) for _ in range(_MAX_TITLE_LINES)]
        splits = [
            (number, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))
            for number, line in enumerate(lines, 1)
            for delimiter in _DELIMITERS
            if delimiter in line or delimiter == _DELIMITERS[0]
        ]
        # If no line will do, the widest is the one to show in the error.
        self._header_line, self.delimiter, self.names = next(
            (split for split in splits if is_header(split[2])), None
        ) or max(splits, key=lambda split: sum(map(bool, split[2])))

    def chunks(self, wanted: Set[str]) -> Iterator[Chunk]:
        import pandas as pd

        width = len(self.names)
        places = {plain(name): index for index, name in enumerate(self.names) if plain(name) in wanted}
        start = 0
        try:
            # As text, since 1.000 may mean a thousand. The spare column catches rows that are too wide.
            with pd.read_csv(
                self._body(),
                sep=self.delimiter,
                names=range(width + 1),
                dtype=object,
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=False,
                chunksize=max(_CHUNK_CELLS // width, 1),
            ) as reader:
                for frame in reader:
                    if not isinstance(frame.index, pd.RangeIndex):
                        raise self._misshapen()
                    cells = [frame[index].to_numpy() for index in range(width + 1)]
                    chunk = Chunk(
                        {name: cells[i] for name, i in places.items()}, start + np.arange(len(frame))
                    )
                    yield chunk.take(self._find_data(cells, list(places.values())))
                    start += len(frame)
        except pd.errors.ParserError:
            raise self._misshapen() from None

    def error(self, message: str, position: int, column: str) -> InputError:
        line, _ = next(islice(self._records(), position, None))
        return InputError(message, place=f"{self.title}, line {line}, column {self.spelling(column)}")

    def _find_data(self, cells: Sequence[Column], used: Sequence[int]) -> Column:
        """Which rows are requests: not blank ones, comments or a closing row of totals."""
        is_data = np.ones(len(cells[0]), bool)
        suspects = np.flatnonzero(cells[sorted(used)[1]] == "")
        for row in suspects:
            first = cells[0][row]
            is_data[row] = not _FILLER.fullmatch(first) or any(column[row].strip() for column in cells[1:])
        if cells[-1].any() and any(cell.strip() for cell in cells[-1]):
            raise self._misshapen()
        for row in np.flatnonzero(is_data)[-1:]:
            if _TOTAL.fullmatch(next((column[row] for column in cells if column[row].strip()), "")):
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
