"""The replicas' records as arrays: one list of rows, and each request's marks in order."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from simkit.core.analysis.arrays import Array, running_sum, series_sum, sum_by
from simkit.core.engine import record as log
from simkit.core.engine.record import Record

_NARROWED = ("growth", "kv_tokens", "window_tokens", "kv_free", "kv_shared", "kv_spare")


class Timeline:
    """Each replica's rows end in an empty one, so that every mark points at a row with a start.

    Like steps are merged, which makes the timeline the same however the run was leapt. A mark lasts from
    `row` to `end_row`.
    """

    def __init__(self, records: Sequence[Record], num_requests: int) -> None:
        self.num_requests = num_requests
        for record in records:
            record.pause(log.IDLE, 0, log.NOT_STOPPED)
        self.bounds = running_sum(np.array([record.num_rows for record in records]))
        """Replica r has rows `bounds[r]` to `bounds[r + 1]`."""
        marks = self._take_marks(records)
        self.id, self.phase, self.row = marks["id"], marks["phase"].astype(np.int8), marks["row"]
        self.context, self.reserved = marks["context"], marks["reserved"]
        self.chunks = self.marks_in(log.CHUNK, log.LAST_CHUNK)
        self.chunk_tokens = marks["tokens"][self.chunks]
        self.prompted = np.flatnonzero(marks["since"] != log.NO_TIME)
        """Marks that follow from an outside event, which happened at `since`."""
        self.since = marks["since"][self.prompted]
        del marks
        self.rows = _take(records, "rows", log.ROW)
        # A step's reason to stop counts only if somebody waits, and by default they wait for the step.
        stop, is_step = self.rows["stop"], self.rows["kind"] == log.STEP
        self.rows["stop"] = np.where(
            is_step, np.where(stop, stop, log.BUSY) * (self.rows["waiting"] > 0), stop
        ).astype(np.int8)
        self._merge_like_rows()

        rows = self.rows
        self.num_steps, self.decode_seqs = rows["num_steps"], rows["decode_seqs"]
        self.kind, self.stop, self.size = rows["kind"], rows["stop"], len(rows["kind"])
        self.duration = series_sum(rows["first"], rows["growth"], self.num_steps)
        elapsed = running_sum(self.duration)
        self.start = elapsed[:-1] - np.repeat(elapsed[self.bounds[:-1]], np.diff(self.bounds))
        self.clock = running_sum(np.where(self.decode_seqs > 0, self.num_steps, 0))
        """Decode steps before each row."""
        self.end_row = np.where(self.phase == log.GONE, self.row, np.roll(self.row, -1))

        self.chunk_rows = self.row[self.chunks]
        self.num_chunks = np.bincount(self.chunk_rows, minlength=self.size).astype(np.int32)
        self.prefill_tokens = sum_by(self.chunk_rows, self.chunk_tokens, self.size)

    def drop_costs(self) -> None:
        """Free the columns that only pricing reads."""
        for name in ("first", "growth", "kv_tokens", "window_tokens", "short_seqs"):
            del self.rows[name]

    def drop_marks(self) -> None:
        """Free all but the rows."""
        del (
            self.id,
            self.phase,
            self.row,
            self.end_row,
            self.context,
            self.reserved,
            self.prompted,
            self.since,
        )
        del self.chunks, self.chunk_rows, self.chunk_tokens, self.decodes, self.clock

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

    @property
    def chunk_context(self) -> Array:
        """Tokens before each chunk."""
        return np.asarray(self.context[self.chunks] - self.chunk_tokens, np.int64)

    def kv_tokens(self, rows: Array | slice) -> Array:
        """Context read by these rows' decodes, over all their steps."""
        decode_seqs = self.decode_seqs[rows]
        return series_sum(self.rows["kv_tokens"][rows], decode_seqs, self.num_steps[rows]) * (decode_seqs > 0)

    def window_tokens(self, rows: Array | slice) -> Array:
        first, growth = self.rows["window_tokens"][rows], self.rows["short_seqs"][rows]
        return series_sum(first, growth, self.num_steps[rows]) * (self.decode_seqs[rows] > 0)

    def _take_marks(self, records: Sequence[Record]) -> dict[str, Array]:
        counts = [len(record.marks) // log.MARK.itemsize for record in records]
        marks = _take(records, "marks", log.MARK)
        marks["row"] = marks["row"] + np.repeat(self.bounds[:-1].astype(np.int32), counts)
        # Prefill replicas come first, so a stable sort keeps each request's marks in order of time.
        order = np.argsort(marks["id"], kind="stable")
        for name, column in marks.items():
            marks[name] = column[order] if column.any() else column
        return marks

    def _merge_like_rows(self) -> None:
        rows = self.rows
        is_continued = np.ones(len(rows["kind"]), np.bool_)
        for starts in (self.row, self.row[self.chunks] + 1, self.bounds[:-1]):
            is_continued[starts] = False
        later = np.flatnonzero(is_continued)
        next_time = rows["first"][later - 1] + rows["growth"][later - 1] * rows["num_steps"][
            later - 1
        ].astype(np.int64)
        is_like = (rows["kind"][later] == log.STEP) & (rows["first"][later] == next_time)
        for name in ("kind", "growth", "decode_seqs", "waiting", "running", "stop", "condition"):
            is_like &= rows[name][later] == rows[name][later - 1]
        if not is_like.any():
            return
        is_continued[later] = is_like
        firsts = np.flatnonzero(~is_continued)
        lasts = np.append(firsts[1:], len(is_continued)) - 1
        num_steps = np.add.reduceat(rows["num_steps"], firsts)
        for name, column in rows.items():
            rows[name] = column[lasts if name in ("kv_free", "kv_spare") else firsts]
        rows["num_steps"] = num_steps
        merged = running_sum(~is_continued)
        self.row, self.bounds = merged[self.row].astype(np.int32), merged[self.bounds]


def _take(records: Sequence[Record], name: str, dtype: np.dtype[np.void]) -> dict[str, Array]:
    """Move the records' bytes into columns. A large run must hold them once, no wider than need be."""
    whole: bytearray = getattr(records[0], name)
    for record in records[1:]:
        whole += getattr(record, name)
        getattr(record, name).clear()
    setattr(records[0], name, bytearray())
    table = np.frombuffer(whole, dtype)
    columns: dict[str, Array] = {}
    for field in dtype.names or ():
        column = table[field].copy()
        largest = column.max(initial=0)
        if not largest and field != "since":
            column = np.zeros(len(column), column.dtype)  # takes no memory until it is written
        elif field in _NARROWED and largest < 2**31:
            column = column.astype(np.int32)
        columns[field] = column
    return columns
