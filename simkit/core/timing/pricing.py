"""A cost model's terms in whole picoseconds, so that step times add up exactly."""

import math
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from simkit.core.clock import HORIZON, MAX_DAYS, PS_PER_S
from simkit.core.cost import Attention, CostModel
from simkit.core.errors import InputError, guarded
from simkit.core.state.kv.layout import NO_WINDOW

T = TypeVar("T")
Rates = tuple[int, int, int]
"""An `Attention`, in picoseconds."""


class Table(dict[int, T], Generic[T]):
    """A term by its count, evaluated on first use."""

    def __init__(self, term: Callable[[int], T]) -> None:
        self._term = term

    def __missing__(self, count: int) -> T:
        value = self[count] = self._term(count)
        return value


class Pricer:
    """`slowdown` stretches the kernels, and `link_slowdown` all-reduce. `token_s` is overhead per token."""

    def __init__(
        self, costs: CostModel, token_s: float = 0.0, slowdown: float = 1.0, link_slowdown: float = 1.0
    ) -> None:
        self.costs = costs
        self.token_s = token_s
        model = costs.deployment.model
        self.window = (model and model.attention_window) or NO_WINDOW
        ps, launch_s = self._ps, _seconds(costs.launch_s)

        def rates(term: Callable[..., Attention], *arguments: object) -> Rates:
            fixed, context, window = map(float, guarded(term)(*arguments))
            if self.window == NO_WINDOW:
                context, window = context + window, 0.0
            return ps(fixed * slowdown), ps(context * slowdown), ps(window * slowdown)

        self.overhead = Table(lambda count: ps(launch_s + count * token_s))
        self.all_reduce = Table(lambda count: ps(_seconds(costs.all_reduce_s, count) * link_slowdown))
        self.tokens = Table(
            lambda count: (
                ps(_seconds(costs.tokens_s, count) * slowdown) + self.all_reduce[count] + self.overhead[count]
            )
        )
        floor = ps(_seconds(costs.prompt_floor_s))
        self.mixed_tokens = (
            Table(lambda count: max(self.tokens[count], floor + self.overhead[count]))
            if floor
            else self.tokens
        )
        self.host = Table(lambda count: ps(_seconds(costs.host_s, count)))
        self.prefill = Table(lambda count: rates(costs.prefill, count))
        self.sequences = Table(lambda count: ps(_seconds(costs.sequences_s, count, False) * slowdown))
        self.mixed_sequences = Table(lambda count: ps(_seconds(costs.sequences_s, count, True) * slowdown))
        self.decode = Table(lambda count: rates(costs.decode, count, False))
        self.mixed_decode = Table(lambda count: rates(costs.decode, count, True))
        self.experts = Table(lambda count: ps(_seconds(costs.experts_s, count) * slowdown))
        drafter = costs.drafter()
        self.drafter = None if drafter is None else Pricer(drafter, 0.0, slowdown, link_slowdown)
        self.lone_drafts = Table(self._lone_drafts)
        self._by_batch = Table(lambda chunks: Table(lambda decodes: self._batch_rates(chunks, decodes)))

    def price(
        self, chunks: list[tuple[Any, int, int]], decode_seqs: int, kv_tokens: int, window_tokens: int
    ) -> int:
        """A step's time without the host's. Chunks are (owner, tokens, context)."""
        total, per_token, per_window_token = self._by_batch[len(chunks)][decode_seqs]
        total += per_token * kv_tokens
        if per_window_token:
            total += per_window_token * window_tokens
        if not chunks:
            return total
        num_tokens = decode_seqs
        for _, tokens, context in chunks:
            fixed, per_token, per_window_token = self.prefill[tokens]
            total += fixed + per_token * context
            if per_window_token:
                total += per_window_token * min(context, self.window)
            num_tokens += tokens
        return total + self.mixed_tokens[num_tokens]

    def verifying(self, num_chunks: int, decode_seqs: int, num_tokens: int, num_drafts: int) -> int:
        """What the drafts among a step's tokens add: each is one more decode, but reads no KV of its own."""
        if not num_drafts:
            return 0
        rates = self._by_batch[num_chunks]
        more = rates[decode_seqs + num_drafts][0] - rates[decode_seqs][0]
        if num_chunks:
            more += self.mixed_tokens[num_tokens] - self.mixed_tokens[num_tokens - num_drafts]
        return more if more > 0 else 0

    def growth(self, decode_seqs: int, short_seqs: int) -> int:
        """How much longer a step of only decodes is than the one before it."""
        _, per_token, per_window_token = self.decode[decode_seqs]
        return per_token * decode_seqs + per_window_token * short_seqs

    def _lone_drafts(self, count: int) -> int:
        """What drafts add to one decode's step, but for the drafter's reading of its context."""
        drafting = 0 if self.drafter is None else count * self.drafter.price([], 1, 0, 0)
        return self.verifying(0, 1, 1 + count, count) + drafting

    def _batch_rates(self, num_chunks: int, decode_seqs: int) -> Rates:
        """All that the numbers of chunks and decodes settle."""
        if num_chunks:
            fixed, per_token, per_window_token = self.mixed_decode[decode_seqs] if decode_seqs else (0, 0, 0)
            return fixed + self.mixed_sequences[num_chunks + decode_seqs], per_token, per_window_token
        fixed, per_token, per_window_token = self.decode[decode_seqs]
        return fixed + self.tokens[decode_seqs] + self.sequences[decode_seqs], per_token, per_window_token

    def forget_batches(self) -> None:
        """These entries are made throughout a run, and would pin the memory that a huge queue has left."""
        self._by_batch.clear()

    def swap(self, num_tokens: int) -> int:
        return self._ps(_seconds(self.costs.swap_s, num_tokens))

    def _ps(self, seconds: float) -> int:
        if not (math.isfinite(seconds) and 0 <= seconds * PS_PER_S <= HORIZON):
            message = (
                f"{self.costs.describe()} gave a time of {seconds} s. Keep it from 0 to {MAX_DAYS} days."
            )
            raise InputError(message, ("cost_model",))
        return round(seconds * PS_PER_S)


def _seconds(term: Callable[..., float], *arguments: object) -> float:
    """NumPy's float32 would stay one through the arithmetic, unless that is compiled."""
    return float(guarded(term)(*arguments))
