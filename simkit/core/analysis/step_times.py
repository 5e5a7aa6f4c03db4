"""What each row's time consists of, by the cost model."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from simkit.core.analysis.arrays import Array, coverage, sum_by
from simkit.core.analysis.tariff import Tariff
from simkit.core.analysis.timeline import Timeline
from simkit.core.engine import record as log
from simkit.core.engine.faults import SLOWDOWNS, Condition


class StepTimes:
    """Picoseconds per row. `work` is a row's steps without faults, and `host` the part of it that the cost
    model's GPU terms do not explain: host time that was not hidden.
    """

    def __init__(
        self, timeline: Timeline, tariff: Tariff, padding: Array, conditions: Sequence[Sequence[Condition]]
    ) -> None:
        self.timeline, self.tariff, self._padding = timeline, tariff, padding
        line, rows = timeline, np.arange(timeline.size, dtype=np.int32)
        self.num_tokens = line.prefill_tokens + line.decode_seqs
        self.prefill_attention = sum_by(
            line.chunk_rows,
            tariff.chunk_attention(line.chunk_tokens, line.chunk_context, line.chunk_rows),
            line.size,
        )
        self.mixed = np.flatnonzero(line.num_chunks)
        """Rows with a chunk. Each is one step."""
        pure = np.flatnonzero(line.num_chunks == 0)
        self.decode_attention = np.zeros(line.size, np.int64)
        gpu = tariff.term("tokens", self.num_tokens, rows)
        for which, prefix in ((self.mixed, "mixed_"), (pure, "")):
            self.decode_attention[which] = self.decoding(f"{prefix}decode", which)
            gpu[which] += tariff.term(
                f"{prefix}sequences", (line.decode_seqs + line.num_chunks)[which], which
            )
        gpu *= line.num_steps
        gpu += self.prefill_attention + self.decode_attention

        self.work = np.where(line.kind == log.STEP, line.duration, 0)
        self.faults: dict[str, Array] = {}
        if any(len(replica) > 1 for replica in conditions):
            self._separate_faults(conditions, rows, gpu)
        self.host = np.maximum(self.work - gpu, 0)

    def decoding(self, table: str, rows: Array) -> Array:
        line = self.timeline
        return self.tariff.attention(
            table,
            line.decode_seqs[rows],
            rows,
            line.num_steps[rows],
            line.kv_tokens(rows),
            line.window_tokens(rows),
        )

    def overhead(self, rows: slice) -> Array:
        launches = self.tariff.term("overhead", self.num_tokens[rows], np.arange(rows.start, rows.stop))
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
        time = self.tariff.attention("decode", line.decode_seqs, np.arange(line.size), 0, tokens, in_window)
        return np.asarray(np.minimum(time, self.work))

    @cached_property
    def redone_tokens(self) -> Array:
        """Each chunk's tokens that were computed before, and lost to an eviction."""
        line = self.timeline
        if not (line.phase == log.EVICTED).any():
            return np.zeros(len(line.chunks), np.int64)
        reach = line.context.astype(np.int64)
        reach[line.decodes] += line.over(line.clock, line.decodes) - 1
        base = line.id.astype(np.int64) << 32
        before = np.maximum.accumulate(base + reach)[line.chunks - 1] - base[line.chunks]
        return np.asarray(np.clip(before - line.chunk_context, 0, line.chunk_tokens))

    def _separate_faults(self, conditions: Sequence[Sequence[Condition]], rows: Array, gpu: Array) -> None:
        line = self.timeline
        offsets = np.cumsum([0, *map(len, conditions)])
        every = np.array([condition for replica in conditions for condition in replica])
        thermal, rank, link = every[offsets[line.replica_of(rows)] + line.rows["condition"]].T
        all_reduce = self.tariff.term("all_reduce", self.num_tokens, rows) * line.num_steps
        kernels = gpu - all_reduce - self.tariff.term("overhead", self.num_tokens, rows) * line.num_steps
        extras = (kernels * (thermal - 1), kernels * thermal * (rank - 1), all_reduce * (link - 1))
        for name, extra in zip(SLOWDOWNS, extras, strict=True):
            self.faults[name] = np.clip(np.rint(extra).astype(np.int64), 0, np.maximum(self.work - gpu, 0))
            self.work -= self.faults[name]
