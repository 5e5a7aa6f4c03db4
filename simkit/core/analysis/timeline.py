"""The replicas' records as arrays: one list of rows, and each request's marks in order."""

from collections.abc import Sequence

import numpy as np

from simkit.core.analysis.arrays import Array, running_sum, series_sum, sum_by
from simkit.core.state import plan
from simkit.core.state import record as log
from simkit.core.state.record import Log

_NARROWED = ("growth", "kv_tokens", "window_tokens", "kv_free", "kv_shared", "kv_spare")


class Timeline:
    """Like steps are merged, which makes the timeline the same however the run was leapt.

    A mark lasts from `row` to `end_row`. The arrays are read-only.
    """

    def __init__(self, logs: Sequence[Log], num_requests: int) -> None:
        self.num_requests = num_requests
        self.bounds = running_sum(np.array([len(part.rows) for part in logs]))
        """Replica r has rows `bounds[r]` to `bounds[r + 1]`."""
        marks = self._sorted_marks(logs)
        self.id, self.phase, self.row = marks["id"], marks["phase"].astype(np.int8), marks["row"]
        self.context, self.reserved = marks["context"], marks["reserved"]
        self.chunks = self.marks_in(log.CHUNK, log.LAST_CHUNK)
        self.chunk_tokens = marks["tokens"][self.chunks]
        self.prompted = np.flatnonzero(marks["since"] != log.NO_TIME)
        """Marks that follow from an outside event, which happened at `since`."""
        self.since = marks["since"][self.prompted]
        del marks
        self.rows = _columns([part.rows for part in logs])
        self.rows["host"] = self.rows["host"] * self.rows["num_steps"]
        self._terms = self._of_all_replicas([part.terms for part in logs])
        # A step's reason to stop counts only if somebody waits, and by default they wait for the step.
        stop, is_step = self.rows["stop"], self.rows["kind"] == log.STEP
        self.rows["stop"] = np.where(
            is_step, np.where(stop, stop, plan.BUSY) * (self.rows["waiting"] > 0), stop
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
        self.decodes = self.marks_in(log.DECODE)
        self.end_row = np.where(self.phase == log.GONE, self.row, np.roll(self.row, -1))

        self.chunk_rows = self.row[self.chunks]
        self.num_chunks = np.bincount(self.chunk_rows, minlength=self.size).astype(np.int32)
        self.prefill_tokens = sum_by(self.chunk_rows, self.chunk_tokens, self.size)
        for column in (*vars(self).values(), *rows.values()):
            if isinstance(column, np.ndarray):
                column.flags.writeable = False

    def term(self, *names: int) -> Array:
        """Each row's time in these of the record's terms."""
        terms = self._terms
        wanted = np.isin(terms["term"], names)
        return sum_by(terms["row"][wanted], terms["amount"][wanted], self.size)

    def marks_in(self, *phases: int) -> Array:
        wanted = np.zeros(log.GONE + 1, np.bool_)
        wanted[list(phases)] = True
        return np.flatnonzero(wanted[self.phase])

    def over(self, sums: Array, marks: Array) -> Array:
        """What running sums over the rows add up to during each mark."""
        return np.asarray(sums[self.end_row[marks]] - sums[self.row[marks]])

    def replica_of(self, rows: Array) -> Array:
        return np.searchsorted(self.bounds, rows, side="right") - 1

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

    def _of_all_replicas(self, parts: Sequence[Array]) -> dict[str, Array]:
        """As columns, with rows numbered through."""
        columns, counts = _columns(parts), [len(part) for part in parts]
        columns["row"] = columns["row"] + np.repeat(self.bounds[:-1].astype(np.int32), counts)
        return columns

    def _sorted_marks(self, logs: Sequence[Log]) -> dict[str, Array]:
        marks = self._of_all_replicas([part.marks for part in logs])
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
        sums = {name: np.add.reduceat(rows[name], firsts) for name in ("num_steps", "host")}
        for name, column in rows.items():
            rows[name] = column[lasts if name in ("kv_free", "kv_spare") else firsts]
        rows |= sums
        merged = running_sum(~is_continued)
        self.row, self.bounds = merged[self.row].astype(np.int32), merged[self.bounds]
        self._terms["row"] = merged[self._terms["row"] + 1] - 1


def _columns(parts: Sequence[Array]) -> dict[str, Array]:
    """Copies, no wider than need be."""
    columns: dict[str, Array] = {}
    for field in parts[0].dtype.names or ():
        column = np.concatenate([part[field] for part in parts])
        if not column.any():
            column = np.zeros(len(column), column.dtype)  # takes no memory until it is written
        elif field in _NARROWED and column.max() < 2**31:
            column = column.astype(np.int32)
        columns[field] = column
    return columns
