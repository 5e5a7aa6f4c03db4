"""The replicas' records as arrays: one list of rows, and each request's marks in order."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from simkit.core.analysis.arrays import Array, running_sum, series_sum, sum_by
from simkit.core.engine import record as log
from simkit.core.engine.record import Record


class Timeline:
    """Each replica's rows end in an empty one, so that every mark points at a row with a start.

    Like steps are merged, which makes the timeline the same however the run was leapt. A mark lasts from
    `row` to `end_row`.
    """

    def __init__(self, records: Sequence[Record], num_requests: int) -> None:
        self.num_requests = num_requests
        for record in records:
            record.pause(log.IDLE, 0, log.NOT_STOPPED, 0, 0)
        self.bounds = running_sum(np.array([record.num_rows for record in records]))
        """Replica r has rows `bounds[r]` to `bounds[r + 1]`."""
        marks = self._take_marks(records)
        self.rows: Array = np.frombuffer(_take(records, "rows"), log.ROW)
        self.id, self.phase, self.row = (
            marks["id"].copy(),
            marks["phase"].astype(np.int8),
            marks["row"].copy(),
        )
        self.context, self.reserved = marks["context"].copy(), marks["reserved"].copy()
        self.chunks = self.marks_in(log.CHUNK, log.LAST_CHUNK)
        self.chunk_tokens = marks["tokens"][self.chunks]
        self.prompted = np.flatnonzero(marks["since"] != log.NO_TIME)
        """Marks that follow from an outside event, which happened at `since`."""
        self.since = marks["since"][self.prompted]
        del marks
        self._merge_like_rows()

        rows = self.rows
        self.size = len(rows)
        self.num_steps, self.decode_seqs = rows["num_steps"].copy(), rows["decode_seqs"].copy()
        self.kind, self.stop = rows["kind"].copy(), rows["stop"].copy()
        self.duration = series_sum(rows["first"], rows["growth"], self.num_steps)
        elapsed = running_sum(self.duration)
        self.start = elapsed[:-1] - np.repeat(elapsed[self.bounds[:-1]], np.diff(self.bounds))
        self.clock = running_sum(np.where(self.decode_seqs > 0, self.num_steps, 0))
        """Decode steps before each row."""
        self.end_row = np.where(self.phase == log.GONE, self.row, np.roll(self.row, -1))

        self.chunk_rows = self.row[self.chunks]
        self.num_chunks = np.bincount(self.chunk_rows, minlength=self.size).astype(np.int32)
        self.prefill_tokens = sum_by(self.chunk_rows, self.chunk_tokens, self.size)

    def marks_in(self, *phases: int) -> Array:
        wanted = np.zeros(log.GONE + 1, np.bool_)
        wanted[list(phases)] = True
        return np.flatnonzero(wanted[self.phase])

    def over(self, sums: Array, marks: Array) -> Array:
        """What running sums over the rows add up to during each mark."""
        return np.asarray(sums[self.end_row[marks]] - sums[self.row[marks]])

    def replica_of(self, rows: Array) -> Array:
        return np.searchsorted(self.bounds, rows, side="right") - 1

    @cached_property
    def decodes(self) -> Array:
        return self.marks_in(log.DECODE)

    @cached_property
    def chunk_context(self) -> Array:
        """Tokens before each chunk."""
        return np.asarray(self.context[self.chunks] - self.chunk_tokens, np.int64)

    @cached_property
    def kv_tokens(self) -> Array:
        """Context read by each row's decodes, over all its steps."""
        return series_sum(self.rows["kv_tokens"], self.decode_seqs, self.num_steps) * (self.decode_seqs > 0)

    @cached_property
    def window_tokens(self) -> Array:
        rows = self.rows
        return series_sum(rows["window_tokens"], rows["short_seqs"], self.num_steps) * (self.decode_seqs > 0)

    def _take_marks(self, records: Sequence[Record]) -> Array:
        counts = [len(record.marks) // log.MARK.itemsize for record in records]
        marks = np.frombuffer(_take(records, "marks"), log.MARK)
        if len(records) > 1:
            marks["row"] += np.repeat(self.bounds[:-1], counts).astype(np.int32)
        # Prefill replicas come first, so a stable sort keeps each request's marks in order of time.
        return marks.take(np.argsort(marks["id"], kind="stable"))

    def _merge_like_rows(self) -> None:
        rows = self.rows
        is_continued = np.ones(len(rows), np.bool_)
        is_continued[self.row] = is_continued[self.row[self.chunks] + 1] = is_continued[self.bounds[:-1]] = (
            False
        )
        later = np.flatnonzero(is_continued)
        row, before = rows[later], rows[later - 1]
        is_like = (row["kind"] == log.STEP) & (
            row["first"] == before["first"] + before["growth"] * before["num_steps"]
        )
        for name in ("kind", "growth", "decode_seqs", "waiting", "running", "stop", "condition"):
            is_like &= row[name] == before[name]
        if not is_like.any():
            return
        is_continued[later] = is_like
        firsts = np.flatnonzero(~is_continued)
        self.rows = rows.take(firsts)
        self.rows["num_steps"] = np.add.reduceat(rows["num_steps"], firsts)
        for name in ("kv_used", "kv_spare"):
            self.rows[name] = rows[name][np.append(firsts[1:], len(rows)) - 1]
        merged = running_sum(~is_continued)
        self.row, self.bounds = merged[self.row].astype(np.int32), merged[self.bounds]


def _take(records: Sequence[Record], name: str) -> bytearray:
    """Move the records' bytes out, so that a large run holds them once."""
    whole: bytearray = getattr(records[0], name)
    for record in records[1:]:
        whole += getattr(record, name)
        getattr(record, name).clear()
    setattr(records[0], name, bytearray())
    return whole
