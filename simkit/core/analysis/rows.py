"""A timeline's rows: all of them as columns, and a block of them as arrays."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simkit.core.analysis.arrays import Array, series_sum, sum_by
from simkit.core.state import record as log
from simkit.core.state.column import Column
from simkit.core.state.record import Columns


@dataclass(frozen=True)
class RowTable:
    columns: Columns
    terms: dict[int, Column]
    kind: Array
    stop: Array
    start: Column
    """From 0 in each log, and with one more entry at the end."""

    def __getitem__(self, name: str) -> Column:
        return self.columns[name]

    def duration(self, where: slice | Array) -> Array:
        """A log's last row is empty."""
        following = slice(where.start + 1, where.stop + 1) if isinstance(where, slice) else where + 1
        return np.asarray(np.maximum(self.start[following] - self.start[where], 0))

    def first(self, where: slice | Array) -> Array:
        """The time of each row's first step."""
        steps = self["num_steps"][where]
        return np.asarray((self.duration(where) - series_sum(0, self["growth"][where], steps)) // steps)

    def term(self, where: slice | Array, *names: int) -> Array:
        """The time in these of the record's terms."""
        total = np.zeros(where.stop - where.start if isinstance(where, slice) else len(where), np.int64)
        for name in names:
            if name in self.terms:
                total += self.terms[name][where]
        return total

    def delay(self, where: slice | Array) -> Array:
        """From a row's end to its tokens."""
        return self.term(where, log.LATER_STAGES, log.STAGE_WAIT)


class Rows:
    """`chunks` are the marks of the block's chunks, by row and then by request."""

    def __init__(
        self,
        table: RowTable,
        where: slice,
        num_chunks: Array,
        chunks: Array,
        ids: Column,
        contexts: Column,
        tokens: Column,
    ) -> None:
        self._table, self._ids, self._contexts, self._tokens = table, ids, contexts, tokens
        self.where, self.size = where, where.stop - where.start
        self.num_chunks, self.chunks = num_chunks, chunks
        self.kind, self.stop = table.kind[where], table.stop[where]
        self.start, self.duration = table.start[where], table.duration(where)
        self.num_steps, self.decode_seqs = (
            self[name].astype(np.int64) for name in ("num_steps", "decode_seqs")
        )
        self.prefill_tokens = self["prefill_tokens"]

    def __getitem__(self, name: str) -> Array:
        return self._table[name][self.where]

    def term(self, *names: int) -> Array:
        return self._table.term(self.where, *names)

    def has(self, term: int) -> bool:
        """Whether the run has it anywhere."""
        return term in self._table.terms

    def by_row(self, per_chunk: Array) -> Array:
        return sum_by(self.chunk_rows, per_chunk, self.size)

    @cached_property
    def first(self) -> Array:
        return self._table.first(self.where)

    @cached_property
    def chunk_rows(self) -> Array:
        """Counted from the block's first row."""
        return np.repeat(np.arange(self.size), self.num_chunks)

    @cached_property
    def chunk_ids(self) -> Array:
        return self._ids[self.chunks].astype(np.int64)

    @cached_property
    def chunk_tokens(self) -> Array:
        return self._tokens[self.chunks].astype(np.int64)

    @cached_property
    def chunk_context(self) -> Array:
        """Tokens before each chunk."""
        return np.asarray(self._contexts[self.chunks] - self.chunk_tokens)

    @cached_property
    def kv_tokens(self) -> Array:
        """Context read by each row's decodes, over all its steps."""
        return series_sum(self["kv_tokens"], self.decode_seqs, self.num_steps) * (self.decode_seqs > 0)

    @cached_property
    def window_tokens(self) -> Array:
        """The same, capped at the sliding window."""
        if not (first := self["window_tokens"]).any():
            return first
        return series_sum(first, self["short_seqs"], self.num_steps) * (self.decode_seqs > 0)
