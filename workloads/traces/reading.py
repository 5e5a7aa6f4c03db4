"""Reads a table into rows, in order of arrival."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from simkit.core.errors import InputError
from simkit.workloads.limits import (
    MAX_CLASSES,
    MAX_PRIORITY,
    MAX_REQUESTS,
    MAX_SECONDS,
    MAX_TOKENS,
    too_many_rows,
)
from simkit.workloads.rows import EXTRA, UNSET, Column, Rows, join, objects
from simkit.workloads.traces.cells.labels import HashReader, Numbering, distinct_labels, read_counts
from simkit.workloads.traces.cells.numbers import NumberReader, is_empty, is_number, refuse
from simkit.workloads.traces.cells.times import TimeReader
from simkit.workloads.traces.formats import OWN
from simkit.workloads.traces.layout import LENGTHS, find_layout
from simkit.workloads.traces.options import ReadOptions
from simkit.workloads.traces.screening import Screen
from simkit.workloads.traces.tables.table import CellError, Chunk, Table, Wanted, plain

T = TypeVar("T")
_NO_CLASS = "other"


class TraceReader:
    def __init__(self, table: Table, options: ReadOptions) -> None:
        self._table = table
        self._layout = layout = find_layout(table, options)
        self._screen = Screen(table, options, layout.format.mixed_by)
        self._numbers = numbers = NumberReader(options.decimal, table.delimiter)
        self._times = TimeReader(layout.time_unit, options, numbers)
        self._has_times = layout.columns["arrival"] in map(plain, table.names)
        self._block_size = (
            options.hash_block_size or layout.format.hash_block_size or OWN.hash_block_size or 0
        )
        self._hashes = HashReader(self._block_size)
        self._extra = {EXTRA + name: plain(name) for name in options.extra_columns or ()}
        self._sessions, self._classes = Numbering(), Numbering()
        self._optional_numbers: dict[str, Callable[[Column], Column]] = {
            "max_tokens": partial(numbers.read_whole, low=1, high=MAX_TOKENS),
            "priority": partial(numbers.read_whole, low=-MAX_PRIORITY, high=MAX_PRIORITY),
            "deadline_ms": partial(self._read_duration, low=0, high=MAX_SECONDS * 1000),
            "timeout_s": partial(self._read_duration, low=1e-9, high=MAX_SECONDS),
        }

    def read(self) -> Rows:
        parts, num_rows = [], 0
        columns = self._layout.columns
        lengths = {columns[field] for field in LENGTHS}
        wanted = Wanted(
            {*columns.values(), *self._screen.columns, *self._extra.values()}, lengths, columns["arrival"]
        )
        for chunk in self._table.chunks(wanted):
            num_rows += len(chunk.positions)
            if num_rows > MAX_REQUESTS:
                raise too_many_rows(self._table.title)
            chunk = self._screen.apply(chunk)
            if len(chunk.positions) and len(part := self._read_chunk(chunk)):
                parts.append(part)
        if not parts:
            raise self._screen.nothing_left()
        rows = self._name_classes(_chain_sessions(join(parts)))
        del parts
        rows = rows.with_columns(**{name: self._as_meant(rows.get(name)) for name in self._extra})
        if self._has_times:
            rows = self._order(rows)
        if "hash_ids" in rows.columns:
            rows = replace(rows, hash_block_size=self._block_size)
        return rows.with_notes(
            *self._layout.notes, *self._table.notes, *self._times.notes, *self._screen.notes()
        )

    def _read_chunk(self, chunk: Chunk) -> Rows:
        def cells(*fields: str) -> list[Column]:
            names = (self._layout.columns[field] for field in fields)
            return [chunk.cells[name] for name in names if name in chunk.cells]

        self._numbers.look_at(cells("arrival", *LENGTHS, *self._optional_numbers), cells(*LENGTHS))
        read_length = partial(self._numbers.read_whole, low=0, high=MAX_TOKENS)
        columns = {field: self._column(chunk, field, read_length) for field in LENGTHS}
        is_zero = (columns["prompt_tokens"] == 0) | (columns["output_tokens"] == 0)
        chunk = self._screen.skip(chunk, is_zero, "had no prompt or no output tokens")
        rows = Rows(columns).take(~is_zero)
        if not len(rows):
            return rows
        if self._has_times:
            self._column(chunk, "arrival", self._times.add)
        extra = {
            key: chunk.cells[name].astype(object) for key, name in self._extra.items() if name in chunk.cells
        }
        return rows.with_columns(**self._read_optional(chunk, rows.columns["prompt_tokens"]), **extra)

    def _as_meant(self, cells: Column) -> Column:
        """A column of the user's own. CSV has only text, so a column that is all numbers becomes numbers."""
        if not self._table.delimiter:
            return cells
        codes, labels = distinct_labels(cells)
        values = objects([text or None for text in labels])
        is_filled = np.array([bool(text) for text in labels])
        # An id such as 007 is a name.
        if all(is_number(text) and not re.match(r"0\d", text) for text in values[is_filled]):
            numbers = self._numbers.read(values[is_filled])
            is_whole = (numbers == np.rint(numbers)).all() and np.abs(numbers).max(initial=0) < 2**53
            values[is_filled] = numbers.astype(np.int64) if is_whole else numbers
        return np.asarray(values[codes])

    def _read_optional(self, chunk: Chunk, prompt_tokens: Column) -> dict[str, Column]:
        readers: dict[str, Callable[[Column], Column]] = {
            **{field: partial(_read_filled, field, read) for field, read in self._optional_numbers.items()},
            **dict.fromkeys(("session_id", "request_id", "parent_id"), self._sessions.read),
            "hash_ids": partial(self._hashes.read, prompt_tokens=prompt_tokens),
            "accepted": read_counts,
            "class_name": self._classes.read,
        }
        return {
            field: self._column(chunk, field, read)
            for field, read in readers.items()
            if (name := self._layout.columns.get(field, "")) in chunk.cells
            and not all(map(is_empty, chunk.cells[name]))
        }

    def _column(self, chunk: Chunk, field: str, read: Callable[[Column], T]) -> T:
        name = self._layout.columns[field]
        try:
            return read(chunk.cells[name] if name in chunk.cells else np.full(len(chunk.positions), None))
        except CellError as error:
            raise self._table.error(str(error), int(chunk.positions[error.index]), name) from None

    def _read_duration(self, cells: Column, low: float, high: int) -> Column:
        values = self._numbers.read(cells)
        problem = f"is not from {low:g} to {high:,}. Mend it, or leave it empty for none."
        refuse((values < low) | (values > high), cells, problem)
        return values

    def _order(self, rows: Rows) -> Rows:
        try:
            arrival_s = self._times.finish(self._layout.format.has_origin)
        except InputError as error:
            name = self._table.spelling(self._layout.columns["arrival"])
            raise InputError(f"in column {name} of {self._table.title}, {error.message}") from None
        return rows.with_columns(arrival_s=arrival_s).sorted_by(arrival_s)

    def _name_classes(self, rows: Rows) -> Rows:
        if "class_name" not in rows.columns:
            return rows
        numbers, index = self._classes.numbers, rows.columns["class_name"]
        if len(numbers) > MAX_CLASSES:
            message = f"{self._table.title} names {len(numbers):,} classes, and the limit is {MAX_CLASSES:,}."
            raise InputError(f"{message} Take classes from another column: `columns: {{class: NAME}}`.")
        if index.min() < 0:
            index = np.where(index < 0, numbers.setdefault(_NO_CLASS, len(numbers)), index)
        return replace(rows.with_columns(class_index=index), class_names=tuple(numbers))


def _read_filled(field: str, read: Callable[[Column], Column], cells: Column) -> Column:
    """An optional column, whose empty cells stay unset."""
    filled = np.flatnonzero([not is_empty(cell) for cell in cells])
    values = np.full(len(cells), UNSET[field])
    try:
        values[filled] = read(cells[filled])
    except CellError as error:
        raise CellError(str(error), filled[error.index]) from None
    return values


def _chain_sessions(rows: Rows) -> Rows:
    """Where each request names its parent, a session is all that descend from one request."""
    if not {"request_id", "parent_id"} <= rows.columns.keys():
        return rows
    own, parent = rows.columns["request_id"], rows.columns["parent_id"]
    root = np.arange(max(own.max(), parent.max()) + 1)
    is_child = np.isin(parent, own) & (parent >= 0) & (own >= 0)
    root[own[is_child]] = parent[is_child]
    for _ in range(len(root).bit_length()):
        root = root[root]
    return rows.with_columns(session_id=np.where(own < 0, -1, root[own]))
