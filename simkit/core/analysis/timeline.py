"""The ranks' records as arrays: one list of rows, and each request's marks in order."""

from collections.abc import Sequence

import numpy as np

from simkit.core.analysis.arrays import Array, running_sum, series_sum, sum_by
from simkit.core.analysis.spans import Spans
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
        """Log r has rows `bounds[r]` to `bounds[r + 1]`."""
        marks = self._sorted_marks(logs)
        self.id, self.phase, self.row = marks["id"], marks["phase"].astype(np.int8), marks["row"]
        self.context, self.reserved = marks["context"], marks["reserved"]
        self.chunks = self.marks_in(log.CHUNK, log.LAST_CHUNK)
        self.chunk_tokens = marks["tokens"][self.chunks]
        own_cohorts = marks["tokens"][self.phase == log.DECODE]
        self.prompted = np.flatnonzero(marks["since"] != log.NO_TIME)
        """Marks that follow from an outside event, which happened at `since`."""
        self.since = marks["since"][self.prompted]
        del marks
        self.rows = _columns([part.rows for part in logs])
        self.rows["host"] = self.rows["host"] * self.rows["num_steps"]
        self._terms = self._of_all_logs([part.terms for part in logs])
        self._present = set(np.flatnonzero(np.bincount(self._terms["term"])).tolist())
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

        self.is_pipelined = self.has(log.LATER_STAGES)
        self.delay = self.term(log.LATER_STAGES, log.STAGE_WAIT)
        """From a row's end to its tokens."""
        cohorts, decodes = self.term(log.COHORT) if self.is_pipelined else None, self.decodes
        decode_rows = np.flatnonzero(self.decode_seqs).astype(np.int32)
        self.spans = Spans(decode_rows, cohorts, self.row[decodes], self.end_row[decodes], own_cohorts)
        self.span_steps = self.spans.total(self.num_steps)
        self.span_tokens = self._gains(logs) if self.has(log.DRAFTING) else self.span_steps
        self._mark_times = self._times_in_pipeline() if self.is_pipelined else None
        for column in (*vars(self).values(), *rows.values()):
            if isinstance(column, np.ndarray):
                column.flags.writeable = False

    def term(self, *names: int) -> Array:
        """Each row's time in these of the record's terms."""
        size, terms = len(self.rows["kind"]), self._terms
        if self._present.isdisjoint(names):
            return np.zeros(size, np.int64)
        wanted = terms["term"] == names[0] if len(names) == 1 else np.isin(terms["term"], names)
        return sum_by(terms["row"][wanted], terms["amount"][wanted], size)

    def has(self, term: int) -> bool:
        return term in self._present

    def time_at(self, marks: Array | slice) -> Array:
        """When these marks take effect."""
        return self.start[self.row[marks]] if self._mark_times is None else self._mark_times[marks]

    def length_of(self, marks: Array) -> Array:
        return np.asarray(self.time_at(marks + (self.phase[marks] != log.GONE)) - self.time_at(marks))

    def final_contexts(self) -> Array:
        """Each mark's context, with the tokens that it gains during it."""
        contexts = self.context.astype(np.int64)
        contexts[self.decodes] += self.span_tokens
        return contexts

    def arrivals(self) -> Array:
        """The marks at which requests come to a replica. After a load, one is queued again."""
        marks = self.marks_in(log.QUEUED, log.QUEUED_DECODE)
        return np.asarray(marks[self.phase[marks - 1] != log.KV_LOAD])

    def marks_in(self, *phases: int) -> Array:
        wanted = np.zeros(log.GONE + 1, np.bool_)
        wanted[list(phases)] = True
        return np.flatnonzero(wanted[self.phase])

    def over(self, sums: Array, marks: Array) -> Array:
        """What running sums over the rows add up to during each mark."""
        return np.asarray(sums[self.end_row[marks]] - sums[self.row[marks]])

    def log_of(self, rows: Array) -> Array:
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

    def _gains(self, logs: Sequence[Log]) -> Array:
        gains = np.concatenate([part.gains for part in logs])
        return gains["tokens"][np.argsort(gains["id"], kind="stable")].astype(np.int64)

    def _times_in_pipeline(self) -> Array:
        """No mark takes effect before the request's last token is out."""
        times, spans = self.start[self.row], self.spans
        has_steps, prompts = spans.starts < spans.ends, self.marks_in(log.LAST_CHUNK)
        for marks, rows in (
            (prompts, self.row[prompts]),
            (self.decodes[has_steps], spans.rows[spans.ends[has_steps] - 1]),
        ):
            times[marks + 1] = np.maximum(times[marks + 1], self.start[rows + 1] + self.delay[rows])
        while len(early := np.flatnonzero((times[1:] < times[:-1]) & (self.phase[:-1] != log.GONE))):
            times[early + 1] = times[early]
        return np.asarray(times)

    def _of_all_logs(self, parts: Sequence[Array]) -> dict[str, Array]:
        """As columns, with rows numbered through."""
        columns, counts = _columns(parts), [len(part) for part in parts]
        columns["row"] = columns["row"] + np.repeat(self.bounds[:-1].astype(np.int32), counts)
        return columns

    def _sorted_marks(self, logs: Sequence[Log]) -> dict[str, Array]:
        marks = self._of_all_logs([part.marks for part in logs])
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
        # Under speculation, and in a pipeline, no step is like the last.
        is_continued[self._terms["row"][np.isin(self._terms["term"], (log.DRAFTING, log.COHORT))]] = False
        later = np.flatnonzero(is_continued)
        next_time = rows["first"][later - 1] + rows["growth"][later - 1] * rows["num_steps"][
            later - 1
        ].astype(np.int64)
        is_like = np.isin(rows["kind"][later], (log.STEP, log.OTHER_RANKS)) & (
            rows["first"][later] == next_time
        )
        if self.has(log.SLOWEST_RANK):
            slowest = self.term(log.SLOWEST_RANK) // rows["num_steps"]
            is_like &= slowest[later] == slowest[later - 1]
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
