"""Splits a block's rows into causes: as any running request sees them, and as the owners of chunks do."""

from collections.abc import Iterator

import numpy as np

from simkit.core.analysis.arrays import Array, series_sum
from simkit.core.analysis.prices import Prices
from simkit.core.analysis.step_times import StepTimes
from simkit.core.state import record as log


class RowCauses:
    """`split` has picoseconds per row. `is_last` says which of the block's chunks end a prompt."""

    def __init__(self, times: StepTimes, is_last: Array, has_ranks: bool) -> None:
        self._times, self._rows, self._prices, self._is_last = times, times.rows, times.prices, is_last
        self._has_ranks = has_ranks
        self._prompts_alone = self._without_decodes()
        self.split = self._split()

    def own_chunks(self, prompt_tokens: Array) -> Iterator[tuple[str, Array]]:
        """In a row with its own chunk, a request sees the prompts first, and the decodes added to them.

        Gives what this adds to `split`, for each chunk.
        """
        times, rows, prices, at = self._times, self._rows, self._prices, self._rows.chunk_rows
        context, redone = rows.chunk_context, times.redone_tokens
        tokens, prompts = rows.chunk_tokens - times.chunk_padding, self._prompts_alone[at]
        gpu = prices.term("mixed_tokens", tokens) + prices.term("mixed_sequences", 1)
        alone = self._with_host(gpu + prices.chunk_attention(tokens, context), 1, at)
        alone = np.where(rows.num_chunks[at] == 1, prompts, np.minimum(alone, prompts))
        moved = prompts - self.split["others_prefill"][at]
        yield "others_prefill", self.felt(moved - alone)
        yield "others_decode", self.felt(-moved)

        own = alone
        if redone.any():
            own = np.rint(alone * (1 - redone / tokens)).astype(np.int64)
            # Recomputing ends with a new token, in place of the decode that it would have taken.
            again = np.flatnonzero(context + tokens > prompt_tokens[rows.chunk_ids])
            decode = decodes_alone(prices, (context + tokens)[again], np.ones_like(again))
            own[again] = (
                np.minimum(self._with_host(decode, 1, at[again]), alone[again]) * self._is_last[again]
            )
            yield "preempted", self.felt(alone - own)
        yield "own", self.felt(own)

    def felt(self, per_chunk: Array) -> Array:
        """A prompt's next chunk follows as soon as the first stage is free. Only its last waits for all."""
        rows = self._rows
        if not rows.has(log.LATER_STAGES):
            return per_chunk
        share = (rows.duration / np.maximum(rows.duration + rows.term(log.LATER_STAGES), 1))[rows.chunk_rows]
        return np.where(self._is_last, per_chunk, np.rint(per_chunk * share).astype(np.int64))

    def lone_host(self) -> Array:
        """Of each row, what the host would take for a lone decode."""
        steps = self._rows.num_steps * (self._rows.decode_seqs > 0)
        return np.asarray(np.minimum(self._times.host, self._prices.term("host", 1) * steps))

    def lone_drafts(self) -> Array:
        """What drafts would add to each row for a lone decode: no more than they add for all."""
        times, rows = self._times, self._rows
        drafts = -(-rows.term(log.DRAFTS) // np.maximum(rows.decode_seqs, 1))
        return np.asarray(
            np.minimum(self._prices.term("lone_drafts", drafts), times.verifying + times.drafting)
        )

    def _with_host(self, gpu: Array, num_seqs: Array | int, at: Array) -> Array:
        return np.asarray(gpu + np.minimum(self._times.host[at], self._prices.term("host", num_seqs)))

    def _without_decodes(self) -> Array:
        """What each row's chunks would take without its decodes and its padding."""
        times, rows, prices, at = self._times, self._rows, self._prices, self._times.mixed
        attention, tokens = times.prefill_attention, rows.prefill_tokens
        is_whole = rows.decode_seqs[at] == 0
        if times.has_padding:
            unpadded = rows.chunk_tokens - times.chunk_padding
            attention = rows.by_row(prices.chunk_attention(unpadded, rows.chunk_context))
            tokens = tokens - times.padding_tokens
            is_whole &= times.padding_tokens[at] == 0
        num_chunks, work = rows.num_chunks[at], times.work[at]
        gpu = prices.term("mixed_tokens", tokens[at]) + prices.term("mixed_sequences", num_chunks)
        alone = np.zeros(rows.size, np.int64)
        alone[at] = np.where(
            is_whole, work, np.minimum(self._with_host(gpu + attention[at], num_chunks, at), work)
        )
        return alone

    def _split(self) -> dict[str, Array]:
        times, rows, prices, at = self._times, self._rows, self._prices, self._times.mixed
        decode_seqs = rows.decode_seqs[at]
        gpu = prices.term("tokens", decode_seqs) + prices.term("sequences", decode_seqs)
        without_prompts = self._with_host(gpu + times.decoding("decode", at), decode_seqs, at)
        if rows.has(log.DRAFTS):
            drafting = times.drafting[at] * decode_seqs // (decode_seqs + rows.num_chunks[at])
            without_prompts += (times.verifying[at] + drafting) * (decode_seqs > 0)
        decode = times.work.copy()
        decode[at] = np.minimum(without_prompts, decode[at])
        split = {"others_prefill": times.work - decode, "others_decode": decode, **times.faults}
        if times.has_padding:
            in_prompts = np.where(times.padding_tokens > 0, times.work - self._prompts_alone, 0)
            split["padding"] = in_prompts + times.decode_padding
            split["others_prefill"] -= in_prompts
            split["others_decode"] -= times.decode_padding
        if self._has_ranks:
            split["other_ranks"] = times.other_ranks + rows.duration * (rows.kind == log.OTHER_RANKS)
        return split


def decodes_alone(prices: Prices, context: Array, steps: Array) -> Array:
    """What the GPU would take for these decodes, each in steps of its own."""
    short = np.clip(prices.window - context, 0, steps)
    in_window = series_sum(context, 1, short) + (steps - short) * prices.window
    fixed = prices.term("tokens", 1) + prices.term("sequences", 1)
    return np.asarray(
        steps * fixed + prices.attention("decode", 1, steps, series_sum(context, 1, steps), in_window)
    )
