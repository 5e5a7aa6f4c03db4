"""What each row's time consists of, by the cost model."""

from collections.abc import Sequence

import numpy as np

from simkit.core.analysis.arrays import Array, coverage
from simkit.core.analysis.prices import Prices
from simkit.core.analysis.rows import Rows
from simkit.core.analysis.timeline import Timeline
from simkit.core.state import record as log
from simkit.core.state.column import Column
from simkit.core.timing.faults import SLOWDOWNS, Condition


class Waste:
    """What a block of rows cannot tell by itself: padding, recomputation, and the faults in force."""

    def __init__(self, line: Timeline, padding: Array, conditions: Sequence[Sequence[Condition]]) -> None:
        self._line = line
        self.padding, self.has_padding = padding, bool(padding.any())
        self.padding_read = _padding_read(line, padding) if self.has_padding else None
        """By each row's decodes, in a step."""
        self.redone_tokens = _redone_tokens(line) if (line.phase == log.EVICTED).any() else None
        """By mark: a chunk's tokens that were computed before, and lost to an eviction."""
        self.has_slowdowns = any(len(own) > 1 for own in conditions)
        self._offsets = np.cumsum([0, *map(len, conditions)])
        self._conditions = np.array([condition for own in conditions for condition in own])

    def slowdowns(self, rows: Rows) -> Array:
        """For each of `SLOWDOWNS`, each row's factor."""
        logs = self._line.log_of(np.arange(rows.where.start, rows.where.stop))
        return np.asarray(self._conditions[self._offsets[logs] + rows["condition"]].T)


class StepTimes:
    """Picoseconds per row. `work` is a row's steps without faults or other ranks, and `host` the part of it
    in which the GPU waited for the host. Making one checks that the named terms add up to every row's time.
    """

    def __init__(self, rows: Rows, prices: Prices, waste: Waste) -> None:
        self.rows, self.prices, self.has_padding = rows, prices, waste.has_padding
        self.num_tokens = rows.prefill_tokens + rows.decode_seqs
        self.prefill_attention = rows.by_row(prices.chunk_attention(rows.chunk_tokens, rows.chunk_context))
        self.mixed = np.flatnonzero(rows.num_chunks)
        """Rows with a chunk. Each is one step."""
        self.decode_attention, gpu = np.zeros((2, rows.size), np.int64)
        for which, prefix in ((self.mixed, "mixed_"), (np.flatnonzero(rows.num_chunks == 0), "")):
            self.decode_attention[which] = self.decoding(f"{prefix}decode", which)
            gpu[which] = prices.term(f"{prefix}tokens", self.num_tokens[which]) + prices.term(
                f"{prefix}sequences", (rows.decode_seqs + rows.num_chunks)[which]
            )
        gpu *= rows.num_steps
        gpu += self.prefill_attention + self.decode_attention

        self.host = rows["host"] * rows.num_steps + rows.term(log.HOST_BOUND, log.UNMODELLED)
        slowdown = rows.term(log.SLOWDOWN)
        self.verifying, self.drafting = rows.term(log.VERIFYING), rows.term(log.DRAFTING)
        self.other_ranks = rows.term(log.RANK_WAIT, log.OTHERS_EXPERTS)
        gpu += self.verifying + self.drafting
        self.work = gpu + self.host + slowdown
        in_row = self.work + self.other_ranks - rows.term(log.LATER_STAGES)
        if not np.array_equal(in_row, rows.duration * (rows.kind == log.STEP)):
            raise AssertionError("a step's terms do not add up to its time; please report this")
        self.faults: dict[str, Array] = {}
        if waste.has_slowdowns:
            self._split_slowdown(slowdown, waste.slowdowns(rows), gpu)
        np.maximum(self.host, 0, out=self.host)  # a real step can be faster than predicted

        self.chunk_padding = self.redone_tokens = np.zeros(len(rows.chunks), np.int64)
        self.padding_tokens = self.decode_padding = np.zeros(rows.size, np.int64)
        if waste.redone_tokens is not None:
            self.redone_tokens = waste.redone_tokens[rows.chunks]
        if waste.padding_read is not None:
            self.chunk_padding = waste.padding[rows.chunk_ids]
            self.padding_tokens = rows.by_row(self.chunk_padding)
            # Lockstep decodes spend time on reading the KV of padding.
            tokens = waste.padding_read[rows.where] * rows.num_steps
            time = prices.attention("decode", rows.decode_seqs, 0, tokens, tokens * (rows["short_seqs"] > 0))
            self.decode_padding = np.minimum(time, self.work)

    def decoding(self, table: str, which: Array) -> Array:
        rows = self.rows
        amounts = rows.num_steps[which], rows.kv_tokens[which], rows.window_tokens[which]
        return self.prices.attention(table, rows.decode_seqs[which], *amounts)

    def overhead(self) -> Array:
        launches = self.prices.term("overhead", self.num_tokens)
        return np.asarray(np.minimum(launches * self.rows.num_steps + self.host, self.work))

    def _split_slowdown(self, slowdown: Array, factors: Array, gpu: Array) -> None:
        """By each fault's factor. Slowed prices are rounded to picoseconds, and the host bears that."""
        (thermal, rank, link), steps = factors, self.rows.num_steps
        all_reduce = self.prices.term("all_reduce", self.num_tokens) * steps
        kernels = gpu - all_reduce - self.prices.term("overhead", self.num_tokens) * steps
        extras = (kernels * (thermal - 1), kernels * thermal * (rank - 1), all_reduce * (link - 1))
        self.host += slowdown
        for name, extra in zip(SLOWDOWNS, extras, strict=True):
            self.faults[name] = np.clip(np.rint(extra).astype(np.int64), 0, np.maximum(self.host, 0))
            self.work -= self.faults[name]
            self.host -= self.faults[name]


def _padding_read(line: Timeline, padding: Array) -> Column:
    slots = line.marks_in(log.DECODE, log.HELD)
    return Column.of(coverage(line.row[slots], line.end_row(slots), line.size, padding[line.id[slots]]))


def _redone_tokens(line: Timeline) -> Column:
    redone = Column(np.int64)
    for marks, _, _ in line.mark_blocks:
        phase, tokens = line.phase[marks], line.tokens[marks]
        reach = line.final_contexts(marks) * (phase != log.KV_LOAD) - (phase == log.DECODE)
        base = line.id[marks].astype(np.int64) << 32
        before = np.roll(np.maximum.accumulate(base + reach), 1) - base
        is_chunk = (phase == log.CHUNK) | (phase == log.LAST_CHUNK)
        redone.extend(np.clip(before - (line.context[marks] - tokens), 0, tokens) * is_chunk)
    return redone
