"""What each row's time consists of, by the cost model."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from simkit.core.analysis.arrays import Array, coverage, sum_by
from simkit.core.analysis.prices import Prices
from simkit.core.analysis.timeline import Timeline
from simkit.core.state import record as log
from simkit.core.timing.faults import SLOWDOWNS, Condition


class StepTimes:
    """Picoseconds per row. `work` is a row's steps without faults or other ranks, and `host` the part of it
    in which the GPU waited for the host. Making one checks that the named terms add up to every row's time.
    """

    def __init__(
        self, timeline: Timeline, prices: Prices, padding: Array, conditions: Sequence[Sequence[Condition]]
    ) -> None:
        self.timeline, self.prices, self._padding = timeline, prices, padding
        line, rows = timeline, np.arange(timeline.size, dtype=np.int32)
        self.num_tokens = line.prefill_tokens + line.decode_seqs
        self.prefill_attention = sum_by(
            line.chunk_rows,
            prices.chunk_attention(line.chunk_tokens, line.chunk_context, line.chunk_rows),
            line.size,
        )
        self.mixed = np.flatnonzero(line.num_chunks)
        """Rows with a chunk. Each is one step."""
        pure = np.flatnonzero(line.num_chunks == 0)
        self.decode_attention = np.zeros(line.size, np.int64)
        gpu = np.zeros(line.size, np.int64)
        for which, prefix in ((self.mixed, "mixed_"), (pure, "")):
            self.decode_attention[which] = self.decoding(f"{prefix}decode", which)
            gpu[which] = prices.term(f"{prefix}tokens", self.num_tokens[which], which) + prices.term(
                f"{prefix}sequences", (line.decode_seqs + line.num_chunks)[which], which
            )
        gpu *= line.num_steps
        gpu += self.prefill_attention + self.decode_attention

        self.host = line.rows["host"] + line.term(log.HOST_BOUND, log.UNMODELLED)
        slowdown = line.term(log.SLOWDOWN)
        self.verifying, self.drafting = line.term(log.VERIFYING), line.term(log.DRAFTING)
        self.other_ranks = line.term(log.RANK_WAIT, log.OTHERS_EXPERTS)
        gpu += self.verifying + self.drafting
        self.work = gpu + self.host + slowdown
        in_row = self.work + self.other_ranks - line.term(log.LATER_STAGES)
        if not np.array_equal(in_row, line.duration * (line.kind == log.STEP)):
            raise AssertionError("a step's terms do not add up to its time; please report this")
        self.faults: dict[str, Array] = {}
        if any(len(replica) > 1 for replica in conditions):
            self._split_slowdown(slowdown, conditions, rows, gpu)
        np.maximum(self.host, 0, out=self.host)  # a real step can be faster than predicted

    def decoding(self, table: str, rows: Array) -> Array:
        line = self.timeline
        return self.prices.attention(
            table,
            line.decode_seqs[rows],
            rows,
            line.num_steps[rows],
            line.kv_tokens(rows),
            line.window_tokens(rows),
        )

    def overhead(self, rows: slice) -> Array:
        launches = self.prices.term("overhead", self.num_tokens[rows], np.arange(rows.start, rows.stop))
        return np.asarray(
            np.minimum(launches * self.timeline.num_steps[rows] + self.host[rows], self.work[rows])
        )

    @cached_property
    def chunk_padding(self) -> Array:
        return np.asarray(self._padding[self.timeline.id[self.timeline.chunks]])

    @cached_property
    def padding_tokens(self) -> Array:
        padded = np.flatnonzero(self.chunk_padding)
        return sum_by(self.timeline.chunk_rows[padded], self.chunk_padding[padded], self.timeline.size)

    @cached_property
    def decode_padding(self) -> Array:
        """Time that lockstep decodes spend reading the KV of padding."""
        line = self.timeline
        if not self._padding.any():
            return np.zeros(line.size, np.int64)
        slots = line.marks_in(log.DECODE, log.HELD)
        tokens = coverage(line.row[slots], line.end_row[slots], line.size, self._padding[line.id[slots]])
        tokens *= line.num_steps
        in_window = tokens * (line.rows["short_seqs"] > 0)
        time = self.prices.attention("decode", line.decode_seqs, np.arange(line.size), 0, tokens, in_window)
        return np.asarray(np.minimum(time, self.work))

    @cached_property
    def redone_tokens(self) -> Array:
        """Each chunk's tokens that were computed before, and lost to an eviction."""
        line = self.timeline
        if not (line.phase == log.EVICTED).any():
            return np.zeros(len(line.chunks), np.int64)
        reach = line.final_contexts() * (line.phase != log.KV_LOAD)
        reach[line.decodes] -= 1
        base = line.id.astype(np.int64) << 32
        before = np.maximum.accumulate(base + reach)[line.chunks - 1] - base[line.chunks]
        return np.asarray(np.clip(before - line.chunk_context, 0, line.chunk_tokens))

    def _split_slowdown(
        self, slowdown: Array, conditions: Sequence[Sequence[Condition]], rows: Array, gpu: Array
    ) -> None:
        """By each fault's factor. Slowed prices are rounded to picoseconds, and the host bears that."""
        line = self.timeline
        offsets = np.cumsum([0, *map(len, conditions)])
        every = np.array([condition for replica in conditions for condition in replica])
        thermal, rank, link = every[offsets[line.log_of(rows)] + line.rows["condition"]].T
        all_reduce = self.prices.term("all_reduce", self.num_tokens, rows) * line.num_steps
        kernels = gpu - all_reduce - self.prices.term("overhead", self.num_tokens, rows) * line.num_steps
        extras = (kernels * (thermal - 1), kernels * thermal * (rank - 1), all_reduce * (link - 1))
        self.host += slowdown
        for name, extra in zip(SLOWDOWNS, extras, strict=True):
            self.faults[name] = np.clip(np.rint(extra).astype(np.int64), 0, np.maximum(self.host, 0))
            self.work -= self.faults[name]
            self.host -= self.faults[name]
