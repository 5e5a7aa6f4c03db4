"""A profile's attention kernels, applied to each kind of attention and recurrence in a model."""

from collections.abc import Mapping
from typing import TypeVar

from simkit.core.cost import Attention
from simkit.core.specs.dtypes import BYTES, UNQUANTIZED
from simkit.core.specs.layers.attention import Attention as Plain
from simkit.core.specs.layers.base import AttentionWork
from simkit.core.specs.model import Model
from simkit.core.specs.work import RankWork, chunk_pairs
from simkit.cost_models.profile.format import Kernels

T = TypeVar("T")

_MANY_LANES = 1024
"""Enough sequences and heads to make decode attention run at its best rate."""


class AttentionPricing:
    """Profiles time plain attention. Other kinds go at its rates, by their own FLOPs and bytes."""

    def __init__(
        self, kernels: Kernels, model: Model, work: RankWork, least_flop_s: float, least_byte_s: float
    ) -> None:
        self._work, self._least_flop_s, self._least_byte_s = work, least_flop_s, least_byte_s
        _, self._prefill = nearest(kernels.prefill, model.kv_cache_dtype)
        measured, self._decode = nearest(kernels.decode, model.kv_cache_dtype)
        self._mixed, self._value_bytes = kernels.mixed.get(measured), BYTES[measured]
        rows = self._prefill.key_s.x[-1]
        self._flop_s = max(self._prefill.key_s(rows) / (4 * rows), least_flop_s)
        self._byte_s = max(self._decode.key_s(_MANY_LANES) / (2 * self._value_bytes), least_byte_s)
        self.start_s = self._prefill.call_s * sum(attention.num_layers for attention in work.attention)
        """Once in a step that has prompts."""
        self.stand_ins = []
        if not alike(measured, model.kv_cache_dtype):
            self.stand_ins.append(f"attention on a {model.kv_cache_dtype} cache is scaled from {measured}")
        others = [
            part for part in model.layer_counts if part.work(model.shard()) and not isinstance(part, Plain)
        ]
        if kinds := ", ".join(dict.fromkeys(part.kind for part in others)):
            self.stand_ins.append(f"plain attention's rates price the FLOPs and bytes of {kinds}")

    def prefill(self, num_tokens: int) -> Attention:
        fixed_s = context_token_s = window_token_s = 0.0
        for work in self._work.attention:
            chunk_s, key_s, span_s = self._prefill.chunk_rates(num_tokens, work.num_heads, _flop_dim(work))
            least_read_s = work.kv_token_bytes * self._least_byte_s
            key_s = max(key_s, num_tokens * work.prefill_pair_flops * self._least_flop_s, least_read_s)
            # Only a chunk's first `window` queries reach back into its context.
            reaching = min(num_tokens, work.window or num_tokens)
            mean_keys = chunk_pairs(num_tokens, 0, work.window) / num_tokens
            fixed_s += work.num_layers * (chunk_s + key_s * mean_keys + span_s * reaching)
            token_s = key_s * reaching / num_tokens + span_s + work.context_token_flops * self._flop_s
            in_full_s, in_window_s = self._work.over_context(work, token_s)
            context_token_s += in_full_s
            window_token_s += in_window_s
        for state in self._work.states:
            memory_s = (2 * state.state_bytes + num_tokens * state.token_bytes) * self._byte_s
            fixed_s += state.num_layers * (memory_s + num_tokens * state.token_flops * self._flop_s)
        return Attention(fixed_s, context_token_s, window_token_s)

    def decode(self, num_seqs: int, has_prefill: bool) -> Attention:
        fixed_s = context_token_s = window_token_s = 0.0
        for work in self._work.attention:
            call_s, key_s = self._decode_line(work, num_seqs, has_prefill)
            in_full_s, in_window_s = self._work.over_context(work, key_s)
            fixed_s += work.num_layers * call_s
            context_token_s += in_full_s
            window_token_s += in_window_s
        for state in self._work.states:
            moved = num_seqs * (2 * state.state_bytes + state.token_bytes)
            fixed_s += state.num_layers * (self._decode.call_s(1) + moved * self._byte_s)
        return Attention(fixed_s, context_token_s, window_token_s)

    def _decode_line(self, work: AttentionWork, num_seqs: int, has_prefill: bool) -> tuple[float, float]:
        """One layer's seconds with no context, and per token of context."""
        # The size of plain heads that would read as many bytes.
        byte_dim = work.kv_token_bytes / (2 * work.num_kv_heads * self._value_bytes)
        call_s, key_s = self._decode.batch_line(num_seqs, work.num_kv_heads, byte_dim)
        key_s = max(key_s, work.decode_pair_flops * self._flop_s, work.kv_token_bytes * self._least_byte_s)
        if has_prefill and self._mixed:
            added_s, mixed_key_s = self._mixed.batch_line(num_seqs, work.num_heads, _flop_dim(work))
            # A prompt chunk never makes the decodes beside it cheaper.
            return max(added_s, call_s - self._prefill.call_s), max(mixed_key_s, key_s)
        return (max(0.0, call_s - self._prefill.call_s) if has_prefill else call_s), key_s


def _flop_dim(work: AttentionWork) -> float:
    """The size of plain heads that would compute as much in prefill."""
    return work.prefill_pair_flops / (4 * work.num_heads)


def alike(a: str, b: str) -> bool:
    return a == b or {a, b} == {"bf16", "fp16"}


def nearest(table: Mapping[str, T], dtype: str) -> tuple[str, T]:
    """The entry for this type, else one as wide, else an unquantised one."""
    name = min(
        sorted(table), key=lambda name: (name != dtype, BYTES[name] != BYTES[dtype], name not in UNQUANTIZED)
    )
    return name, table[name]
