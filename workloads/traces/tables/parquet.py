"""Parquet, through the optional pyarrow."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from pyarrow import types
from pyarrow.parquet import ParquetFile

from simkit.core.errors import InputError
from simkit.workloads.limits import MAX_REQUESTS, too_many_rows
from simkit.workloads.rows import Column, objects
from simkit.workloads.traces.tables.table import Chunk, Table, Wanted, plain

_CHUNK_ROWS = 250_000


class ParquetTable(Table):
    def __init__(self, path: Path, file: BinaryIO) -> None:
        self.title = str(path)
        with self._reading():
            self._file = ParquetFile(file)
            self.names = _flatten(self._file.schema_arrow.empty_table()).column_names
        if self._file.metadata.num_rows > MAX_REQUESTS:
            raise too_many_rows(path)

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        # A struct's fields are read through the struct, whose name starts theirs.
        roots = [
            n for n in self._file.schema_arrow.names if any(w.startswith(plain(n)) for w in wanted.columns)
        ]
        start = 0
        with self._reading():
            for batch in self._file.iter_batches(_CHUNK_ROWS, columns=roots):
                table = pa.Table.from_batches([batch])
                cells = {
                    plain(name): _cells(source[name])
                    for source in (table, _flatten(table))
                    for name in source.column_names
                    if plain(name) in wanted.columns
                }
                yield Chunk(cells, np.arange(start, start + len(table)))
                start += len(table)

    def error(self, message: str, position: int, column: str) -> InputError:
        return InputError(message, place=f"{self.title}, row {position + 1}, column {self.spelling(column)}")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except pa.ArrowException as error:
            raise InputError(f"{self.title} is a damaged Parquet file ({error}). Copy it again.") from None


def _flatten(table: Any) -> Any:
    while (flat := table.flatten()).column_names != table.column_names:
        table = flat
    return table


def _cells(column: Any) -> Column:
    """Through Python objects where NumPy would turn whole numbers into floats and lose their low bits."""
    if types.is_primitive(column.type) and not types.is_boolean(column.type) and not column.null_count:
        return np.asarray(column.to_numpy())
    return objects(column.to_pylist())
