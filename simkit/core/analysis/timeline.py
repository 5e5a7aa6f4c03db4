"""The ranks' records as columns: one list of rows, and each request's marks in order."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from simkit.core.analysis.arrays import (
    Array,
    block_size,
    blocks,
    running_sum,
    running_sum_of,
    series_sum,
    sum_by,
)
from simkit.core.analysis.merging import joined, merged_rows
from simkit.core.analysis.rows import Rows, RowTable
from simkit.core.analysis.spans import Spans
from simkit.core.state import record as log
from simkit.core.state.column import Column, Lookup
from simkit.core.state.record import Log

_ALL = slice(None)
_KEPT_BLOCKS = 8


class Marks(NamedTuple):
    """All the marks of some requests, and which of the spans and of `prompted` are theirs."""

    marks: slice
    spans: slice
    prompted: slice


class Timeline:
    """Like steps are merged, which makes the timeline the same however the run was leapt.

    It takes the columns out of the logs, so that a long record is never held twice. From then on nothing
    changes. Whatever grows with the rows or the marks is a `Column`, and is read block by block.
    """

    tokens: Column
    """What a mark computes or gains."""

    def __init__(self, logs: Sequence[Log], num_requests: int) -> None:
        self.num_requests = num_requests
        self.bounds = running_sum(np.array([len(part.rows["kind"]) for part in logs]))
        """Log r has rows `bounds[r]` to `bounds[r + 1]`."""
        own_cohorts = self._take_marks(logs)
        self._take_rows(logs)
        self.is_pipelined = self.has(log.LATER_STAGES)
        decodes = self.decodes[:]
        cohorts = self.term(log.COHORT) if self.is_pipelined else None
        self.spans = Spans(self.rows, cohorts, self.row[decodes], self.end_row(decodes), own_cohorts)
        """One for each DECODE mark."""
        gained = _gains(logs) if self.has(log.DRAFTING) else self.spans.steps[:]
        self.span_tokens = Column.of(gained) if self.has(log.DRAFTING) else self.spans.steps
        tokens = self.tokens[:] * (self.phase != log.HELD)
        tokens[decodes] = gained
        self.tokens = Column.of(tokens)
        self._mark_times = Column.of(self._times_in_pipeline()) if self.is_pipelined else None
        self._kept: dict[tuple[int, int], Rows] = {}

    # Rows.

    def block(self, where: slice) -> Rows:
        """A short run keeps its blocks, since each is read several times."""
        if (rows := self._kept.get((where.start, where.stop))) is None:
            first_chunks = self._first_chunk[where.start : where.stop + 1]
            chunks = self._chunks[first_chunks[0] : first_chunks[-1]]
            rows = Rows(self.rows, where, np.diff(first_chunks), chunks, self.id, self.context, self.tokens)
            if not self.is_long:
                self._kept[where.start, where.stop] = rows
        return rows

    def row_blocks(self, where: slice = _ALL) -> Iterator[Rows]:
        return map(self.block, blocks(*where.indices(self.size)[:2]))

    def term(self, *names: int) -> Array:
        """Each row's time in these of the record's terms."""
        return self.rows.term(slice(0, self.size), *names)

    def has(self, term: int) -> bool:
        return term in self.rows.terms

    def log_of(self, rows: Array) -> Array:
        return np.searchsorted(self.bounds, rows, side="right") - 1

    def time_in(self, kind: int, starts: Array, ends: Array) -> Array:
        """How long these ranges of rows were halted in this way."""
        halts = np.flatnonzero(self.kind == kind)
        sums = running_sum(self.rows.duration(halts))
        return np.asarray(sums[halts.searchsorted(ends)] - sums[halts.searchsorted(starts)])

    # Marks. Each lasts from its `row` to its `end_row`.

    def end_row(self, marks: Array) -> Array:
        return self.row[self._next(marks)]

    def time_at(self, marks: Array | slice) -> Array:
        """When these marks take effect."""
        return self.start[self.row[marks]] if self._mark_times is None else self._mark_times[marks]

    def length_of(self, marks: Array) -> Array:
        return np.asarray(self.time_at(self._next(marks)) - self.time_at(marks))

    def final_contexts(self, marks: Array | slice) -> Array:
        """Each mark's context, with the tokens that it gains during it."""
        return np.asarray(self.context[marks] + self.tokens[marks] * (self.phase[marks] == log.DECODE))

    def marks_in(self, *phases: int, among: slice = _ALL) -> Array:
        own = self.phase[among]
        is_wanted = own == phases[0]
        for phase in phases[1:]:
            is_wanted |= own == phase
        marks = np.flatnonzero(is_wanted)
        marks += among.start or 0
        return marks

    def arrivals(self, among: slice = _ALL) -> Array:
        """The marks at which requests come to a replica. After a load, one is queued again."""
        marks = self.marks_in(log.QUEUED, log.QUEUED_DECODE, among=among)
        return np.asarray(marks[self.phase[marks - 1] != log.KV_LOAD])

    def over(self, sums: Array | Column, marks: Array) -> Array:
        """What running sums over the rows add up to during each mark."""
        return np.asarray(sums[self.end_row(marks)] - sums[self.row[marks]])

    def _next(self, marks: Array) -> Array:
        return np.asarray(marks + (self.phase[marks] != log.GONE))

    def _take_marks(self, logs: Sequence[Log]) -> Array:
        """Returns each span's cohort."""
        parts, counts = [part.marks for part in logs], [len(part.marks["id"]) for part in logs]
        ids = joined(parts, "id")
        # Prefill replicas come first, so a stable sort keeps each request's marks in order of time.
        order = np.argsort(ids, kind="stable").astype(np.int32)
        ids = ids[order]
        self.id = Column.of(ids)
        edges = [*np.unique(ids.searchsorted(ids[:: block_size()])).tolist(), len(ids)]
        del ids

        def in_order(name: str) -> Column:
            values = joined(parts, name)
            if name == "row" and len(logs) > 1:
                values = values + np.repeat(self.bounds[:-1].astype(np.int32), counts)
            return Column(values.dtype, (values.take(order[part]) for part in blocks(0, len(order), 8)))

        self.phase = in_order("phase")[:].astype(np.int8)
        self.row, self.context = in_order("row"), in_order("context")
        self.reserved = in_order("reserved")
        self.tokens = in_order("tokens")
        is_prompted = joined(parts, "is_prompted").view(np.bool_)
        prompted = np.flatnonzero(is_prompted[order])
        places = np.flatnonzero(is_prompted).searchsorted(order[prompted].astype(np.int64))
        self.prompted, self.since = Column.of(prompted), Column.of(joined(parts, "since")[places])
        """Marks that follow from an outside event, and when that happened."""
        decodes = self.marks_in(log.DECODE)
        self.decodes: Column = Column.of(decodes)
        edges = edges if len(edges) > 1 else [0, 0]
        cuts = edges, decodes.searchsorted(edges).tolist(), prompted.searchsorted(edges).tolist()
        self.mark_blocks = [
            Marks(*(slice(*pair) for pair in pairs)) for pairs in zip(*map(pairwise, cuts), strict=True)
        ]
        return self.tokens[decodes]

    def _take_rows(self, logs: Sequence[Log]) -> None:
        chunks = self.marks_in(log.CHUNK, log.LAST_CHUNK)
        has_news = np.zeros(self.bounds[-1], np.bool_)
        has_news[self.row[:]] = has_news[self.row[chunks] + 1] = True
        columns, terms, renumbered = merged_rows(logs, self.bounds, has_news)
        if renumbered is not None:
            self.row, self.bounds = (
                Column.of(renumbered[self.row[:]]),
                renumbered[self.bounds].astype(np.int64),
            )
        del has_news, renumbered
        self.size = len(columns["kind"])
        self.is_long = self.size > _KEPT_BLOCKS * block_size()
        self.kind, self.stop = columns.pop("kind")[:], columns.pop("stop")[:]

        chunks = chunks[np.argsort(self.row[chunks], kind="stable")]
        self._chunks, rows = Column.of(chunks), self.row[chunks]
        columns["prefill_tokens"] = Column.of(sum_by(rows, self.tokens[chunks], self.size))
        del chunks
        counts = np.bincount(rows + 1, minlength=self.size + 1)
        self._first_chunk = Column.of(np.cumsum(counts, out=counts))
        del rows, counts

        start = np.zeros(self.size + 1, np.int64)
        for first, last in pairwise(self.bounds.tolist()):
            for part in blocks(first, last - 1):
                durations = series_sum(*(columns[name][part] for name in ("first", "growth", "num_steps")))
                start[part.start + 1 : part.stop + 1] = start[part.start] + durations.cumsum()
        self.start = Column.of(start)
        del start, columns["first"]
        if self.is_long:
            columns |= {name: Lookup(columns[name][:]) for name in ("growth", "host")}
        steps = (
            columns["num_steps"][part] * (columns["decode_seqs"][part] > 0) for part in blocks(0, self.size)
        )
        self.clock = Column.of(running_sum_of(steps, self.size))
        """Decode steps before each row."""
        self.rows: RowTable = RowTable(columns, terms, self.kind, self.stop, self.start)

    def _times_in_pipeline(self) -> Array:
        """No mark takes effect before the request's last token is out."""
        times, spans = self.start[self.row[:]], self.spans
        has_steps, prompts = spans.steps[:] > 0, self.marks_in(log.LAST_CHUNK)
        for marks, rows in (
            (prompts, self.row[prompts]),
            (self.decodes[:][has_steps], spans.rows[spans.ends[:][has_steps] - 1]),
        ):
            times[marks + 1] = np.maximum(times[marks + 1], self.start[rows + 1] + self.rows.delay(rows))
        while len(early := np.flatnonzero((times[1:] < times[:-1]) & (self.phase[:-1] != log.GONE))):
            times[early + 1] = times[early]
        return np.asarray(times)


def _gains(logs: Sequence[Log]) -> Array:
    parts = [part.gains for part in logs]
    return joined(parts, "tokens")[np.argsort(joined(parts, "id"), kind="stable")].astype(np.int64)
