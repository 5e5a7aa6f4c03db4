"""Reads a table into rows, in order of arrival."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar
from unicodedata import normalize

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
from simkit.workloads.traces.formats import MOONCAKE, OWN
from simkit.workloads.traces.layout import LENGTHS, find_layout
from simkit.workloads.traces.options import ReadOptions
from simkit.workloads.traces.screening import Screen
from simkit.workloads.traces.tables.table import CellError, Chunk, Table, Wanted, plain
from simkit.workloads.traces.turns import (
    add_histories,
    chain_sessions,
    enclosing,
    link_turns,
    pauses_from_ends,
)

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
        self._options = options
        self._block_size = (
            options.hash_block_size or layout.format.hash_block_size or OWN.hash_block_size or 0
        )
        self._hashes: HashReader | None = None
        self._extra = {EXTRA + name: plain(name) for name in options.extra_columns or ()}
        self._sessions, self._classes, self._ids = Numbering(), Numbering(), Numbering()
        self._last_session = -1
        self._span_tree: list[Column] = []
        self._optional_numbers: dict[str, Callable[[Column], Column]] = {
            "max_tokens": partial(numbers.read_whole, low=1, high=MAX_TOKENS),
            "priority": partial(numbers.read_whole, low=-MAX_PRIORITY, high=MAX_PRIORITY),
            "deadline_ms": partial(self._read_duration, low=0, high=MAX_SECONDS * 1000),
            "timeout_s": partial(self._read_duration, low=1e-9, high=MAX_SECONDS),
            "think_s": self._read_pause,
            "turn_index": partial(numbers.read_whole, low=0, high=MAX_REQUESTS),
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
            chunk = self._screen.apply(chunk) if "span_id" not in columns else self._screen_spans(chunk)
            if len(chunk.positions) and len(part := self._read_chunk(chunk)):
                parts.append(part)
        if not parts:
            raise self._screen.nothing_left()
        rows = self._name_classes(chain_sessions(join(parts)))
        del parts
        rows = rows.with_columns(**{name: self._as_meant(rows.get(name)) for name in self._extra})
        if "hash_ids" in rows.columns:
            rows = replace(rows, hash_block_size=self._block_size)
        if self._has_times:
            rows = self._add_times(rows)
        rows = self._join_turns(self._innermost(rows))
        return rows.with_notes(*self._table.notes, *self._times.notes, *self._screen.notes())

    def _cells(self, chunk: Chunk, field: str) -> Column:
        name = self._layout.columns.get(field, "")
        return chunk.cells[name] if name in chunk.cells else np.full(len(chunk.positions), None)

    def _screen_spans(self, chunk: Chunk) -> Chunk:
        """Spans that are no requests still link those that are."""
        self._span_tree.append(
            np.stack([self._ids.read(self._cells(chunk, f)) for f in ("span_id", "span_parent")])
        )
        chunk = self._screen.apply(chunk)
        is_other = np.array([is_empty(cell) for cell in self._cells(chunk, "output_tokens")], bool)
        return self._screen.skip(chunk, is_other, "were spans of something else, or had no token counts")

    def _innermost(self, rows: Rows) -> Rows:
        if "span_id" not in rows.columns:
            return rows
        is_outer = enclosing(rows.columns["span_id"], *np.concatenate(self._span_tree, axis=1))
        if is_outer.all():
            raise InputError(f"the spans of {self._table.title} are each other's parents. Export them again.")
        self._screen.count(int(is_outer.sum()), "enclosed another span with token counts")
        return rows.take(~is_outer)

    def _join_turns(self, rows: Rows) -> Rows:
        """The rows in order of arrival, with each later turn after the reply that it waits for."""
        if {"latency_s", "turn_index"} <= rows.columns.keys():
            rows = pauses_from_ends(rows.sorted_by(rows.columns["arrival_s"]))
        rows = link_turns(rows)
        if self._layout.format.sends_history:
            rows = add_histories(rows, self._block_size)
        return rows.sorted_by(rows.columns["arrival_s"]) if self._has_times else rows

    def _read_chunk(self, chunk: Chunk) -> Rows:
        def cells(*fields: str) -> list[Column]:
            names = (self._layout.columns.get(field, "") for field in fields)
            return [chunk.cells[name] for name in names if name in chunk.cells]

        self._numbers.look_at(cells("arrival", *LENGTHS, *self._optional_numbers), cells(*LENGTHS))
        read_length = partial(self._numbers.read_whole, low=0, high=MAX_TOKENS)
        columns = {field: self._column(chunk, field, read_length) for field in LENGTHS}
        is_zero = (columns["prompt_tokens"] == 0) | (columns["output_tokens"] == 0)
        chunk = self._screen.skip(chunk, is_zero, "had no prompt or no output tokens")
        rows = Rows(columns).take(~is_zero)
        if not len(rows):
            return rows
        rows = rows.with_columns(**self._read_optional(chunk, rows.columns["prompt_tokens"]))
        rows = self._read_timing(chunk, rows)
        extra = {
            key: chunk.cells[name].astype(object) for key, name in self._extra.items() if name in chunk.cells
        }
        return rows.with_columns(**extra)

    def _read_timing(self, chunk: Chunk, rows: Rows) -> Rows:
        """Every row needs a time, but for a session's later turn that has a pause."""
        cells = self._cells(chunk, "arrival")
        is_timed = np.ones(len(rows), bool)
        if "session_id" in rows.columns and self._layout.has_turns:
            session_id, think_s = rows.columns["session_id"], rows.get("think_s")
            # Sessions are numbered as they first appear.
            newest = np.maximum.accumulate(np.append(self._last_session, session_id))
            is_later, self._last_session = (session_id >= 0) & (session_id <= newest[:-1]), newest[-1]
            is_untimed = is_later & np.array([is_empty(cell) for cell in cells])
            if self._layout.format.sends_history and is_untimed.any():
                think_s = np.where(is_untimed, np.nan_to_num(think_s), think_s)
                rows = rows.with_columns(think_s=think_s)
            is_timed = ~is_untimed | np.isnan(think_s)
        if not self._has_times:
            return rows
        if is_timed.any():
            self._column(chunk.take(is_timed), "arrival", self._times.add)
        if self._layout.has_turns and self._layout.columns.get("end") in chunk.cells:
            rows = rows.with_columns(
                latency_s=self._column(chunk, "end", partial(self._times.seconds_until, cells))
            )
        return rows.with_columns(is_timed=is_timed)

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
            **dict.fromkeys(("turn_id", "waits_for", "span_id"), self._ids.read),
            "hash_ids": partial(self._read_hashes, chunk, prompt_tokens),
            "accepted": read_counts,
            "class_name": self._classes.read,
        }
        columns = {
            field: self._column(chunk, field, read)
            for field, read in readers.items()
            if (name := self._layout.columns.get(field, "")) in chunk.cells
            and not all(map(is_empty, chunk.cells[name]))
        }
        if "hash_ids" in columns and "block_size" in self._layout.columns:
            num_blocks = np.array([len(ids or ()) for ids in columns["hash_ids"]])
            columns["hashed_tokens"] = np.minimum(num_blocks * self._block_size, prompt_tokens)
        return columns

    def _read_hashes(self, chunk: Chunk, prompt_tokens: Column, cells: Column) -> Column:
        scopes = None
        if "block_size" in self._layout.columns:
            scopes = self._cells(chunk, "hash_scope")
            self._column(chunk, "block_size", self._read_block_size)
        self._hashes = self._hashes or HashReader(self._block_size)
        return self._hashes.read(cells, prompt_tokens, scopes)

    def _read_block_size(self, cells: Column) -> None:
        sizes = self._numbers.read_whole(cells, 1, MAX_TOKENS)
        if not self._hashes:
            self._block_size = self._options.hash_block_size or int(sizes[0])
        refuse(
            sizes != self._block_size,
            cells,
            f"is not {self._block_size}. A trace can have only one block size.",
        )

    def _read_pause(self, cells: Column) -> Column:
        name = self._layout.columns["think_s"]
        per_s = 1000 if name.endswith("ms") or (name == "delay" and self._layout.format is MOONCAKE) else 1
        return self._read_duration(cells, 0, MAX_SECONDS * per_s) / per_s

    def _column(self, chunk: Chunk, field: str, read: Callable[[Column], T]) -> T:
        try:
            return read(self._cells(chunk, field))
        except CellError as error:
            name = self._layout.columns[field]
            raise self._table.error(str(error), int(chunk.positions[error.index]), name) from None

    def _read_duration(self, cells: Column, low: float, high: int) -> Column:
        values = self._numbers.read(cells)
        problem = f"is not from {low:g} to {high:,}. Mend it, or leave it empty for none."
        refuse((values < low) | (values > high), cells, problem)
        return values

    def _add_times(self, rows: Rows) -> Rows:
        title = self._table.title
        try:
            if self._layout.format is MOONCAKE and self._layout.is_unit_assumed:
                shows_ms = not rows.columns.keys().isdisjoint({"hash_ids", "think_s"})
                if unit := self._times.choose_unit("duration" in map(plain, self._table.names), shows_ms):
                    name = "Mooncake" if unit == "ms" else "GuideLLM"
                    rows = rows.with_notes(f"Read {title} as a {name} trace, whose times are in {unit}.")
            arrival_s = self._times.finish(self._layout.format.has_origin)
        except InputError as error:
            name = self._table.spelling(self._layout.columns["arrival"])
            raise InputError(f"in column {name} of {title}, {error.message}") from None
        if len(arrival_s) < len(rows):  # The later turns get theirs when they are linked.
            arrival_s = arrival_s[np.cumsum(rows.columns["is_timed"]) - 1]
        return rows.with_columns(arrival_s=arrival_s)

    def _name_classes(self, rows: Rows) -> Rows:
        if "class_name" not in rows.columns:
            return rows
        numbers, index = self._classes.numbers, rows.columns["class_name"]
        if len(numbers) > MAX_CLASSES:
            message = f"{self._table.title} names {len(numbers):,} classes, and the limit is {MAX_CLASSES:,}."
            raise InputError(f"{message} Take classes from another column: `columns: {{class: NAME}}`.")
        alike: dict[str, str] = {}
        for name in numbers:
            if (first := alike.setdefault(normalize("NFKC", name).casefold().rstrip("."), name)) != name:
                both = f"{first!r:.40} and {name!r:.40}"
                rows = rows.with_notes(f"{both} count as two classes. If they are one, spell them alike.")
                break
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
