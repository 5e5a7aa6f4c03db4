"""A profile's attention kernels, applied to each kind of attention and recurrence in a model."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, TypeVar

from simkit.core.cost import Attention
from simkit.core.deployment import Deployment
from simkit.core.specs.dtypes import BYTES, UNQUANTIZED
from simkit.core.specs.layers.attention import Attention as Plain
from simkit.core.specs.layers.base import AttentionWork, Layer, Shard
from simkit.core.specs.layers.compressed import CompressedAttention
from simkit.core.specs.layers.indexer import Indexer
from simkit.core.specs.layers.latent import LatentAttention
from simkit.core.specs.layers.recurrent import Recurrent
from simkit.core.specs.model import Model
from simkit.core.specs.work import chunk_pairs, rank_work
from simkit.cost_models.profile.curve import Curve
from simkit.cost_models.profile.format import Kernels

T = TypeVar("T")

_LATENT_HEAD_FLOPS = 2 * (512 + 64 + 512)
"""Of one pair in one head, in the layer that was timed."""
_MANY_LANES = 1024
"""Enough sequences and heads to make decode attention run at its best rate."""


class _Latent(NamedTuple):
    call_s: Curve
    decode_key_s: float
    sparse_pair_s: float = 0.0


class AttentionPricing:
    """A kind that the profile has no timings of goes at plain attention's rates, by its FLOPs and bytes."""

    def __init__(
        self,
        kernels: Kernels,
        model: Model,
        layout: Deployment,
        least_s: tuple[float, float],
        start: float,
        num_drafts: int,
    ) -> None:
        """`least_s` bounds the time of a FLOP and of a byte. `start` is a factor on decodes' fixed costs."""
        self._work = work = rank_work(model, *layout.split)
        self._least_flop_s, self._least_byte_s = least_flop_s, least_byte_s = least_s
        self._start, self._queries = start, 1 + num_drafts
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
        self._scan, self._call_s = kernels.scan, self._decode.call_s(1) * start
        self._latent: dict[AttentionWork, _Latent] = {}
        untimed = [
            part.kind
            for part in model.layer_counts
            if not self._choose(kernels, part, model.shard(*layout.split))
        ]
        if kinds := ", ".join(dict.fromkeys(untimed)):
            self.stand_ins.append(f"plain attention's rates price the FLOPs and bytes of {kinds}")
        self._kinds = [(each, self._latent.get(replace(each, num_layers=1))) for each in work.attention]

    def _choose(self, kernels: Kernels, part: Layer, shard: Shard) -> bool:
        """Note the layer's latent kernel, if it runs one. False if plain attention must stand in."""
        if isinstance(part, Recurrent):
            return kernels.scan is not None
        if not isinstance(part, LatentAttention | CompressedAttention):
            is_in_sparse_table = isinstance(part, Indexer) and bool(kernels.sparse)
            return isinstance(part, Plain) or is_in_sparse_table or not part.work(shard)
        is_sparse = bool(part.top_k) or isinstance(part, CompressedAttention)
        if not kernels.latent or (is_sparse and not kernels.sparse):
            return False
        dense = nearest(kernels.latent, shard.kv_cache_dtype)[1]
        for work in part.work(shard):
            assert isinstance(work, AttentionWork)
            size = work.decode_pair_flops / (work.num_heads * _LATENT_HEAD_FLOPS)
            if is_sparse:
                # Each query gathers its own keys, in a prompt as in a verification.
                pair_s = size * nearest(kernels.sparse, shard.kv_cache_dtype)[1].pair_s(work.num_heads)
                self._latent[work] = _Latent(dense.call_s, pair_s * self._queries, pair_s)
            else:
                self._latent[work] = _Latent(
                    dense.call_s, size * dense.pair_s(work.num_heads * self._queries)
                )
        return True

    def prefill(self, num_tokens: int) -> Attention:
        fixed_s = context_token_s = window_token_s = 0.0
        for work, latent in self._kinds:
            chunk_s, key_s, span_s = self._prefill.chunk_rates(num_tokens, work.num_heads, _flop_dim(work))
            if latent and latent.sparse_pair_s:
                chunk_s, key_s, span_s = 0.0, num_tokens * latent.sparse_pair_s, 0.0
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
            scan, flops = self._scan, num_tokens * state.token_flops
            scan_s = (
                scan.call_s + scan.token_s * num_tokens + scan.flop_s * flops
                if scan
                else flops * self._flop_s
            )
            fixed_s += state.num_layers * (memory_s + scan_s)
        return Attention(fixed_s, context_token_s, window_token_s)

    def decode(self, num_seqs: int, has_prefill: bool) -> Attention:
        fixed_s = context_token_s = window_token_s = 0.0
        for work, latent in self._kinds:
            if latent:
                call_s = latent.call_s(num_seqs)
                key_s = max(latent.decode_key_s, work.kv_token_bytes * self._least_byte_s)
            else:
                call_s, key_s = self._decode_line(work, num_seqs, has_prefill)
            in_full_s, in_window_s = self._work.over_context(work, key_s)
            fixed_s += work.num_layers * call_s * self._start
            context_token_s += in_full_s
            window_token_s += in_window_s
        for state in self._work.states:
            moved = num_seqs * (2 * state.state_bytes + state.token_bytes)
            fixed_s += state.num_layers * (self._call_s + moved * self._byte_s)
        return Attention(fixed_s, context_token_s, window_token_s)

    def _decode_line(self, work: AttentionWork, num_seqs: int, has_prefill: bool) -> tuple[float, float]:
        """One layer's seconds with no context, and per token of context."""
        # The size of plain heads that would read as many bytes.
        byte_dim = work.kv_token_bytes / (2 * work.num_kv_heads * self._value_bytes)
        call_s, key_s = self._decode.batch_line(num_seqs, work.num_kv_heads, byte_dim)
        key_s = max(
            key_s,
            self._queries * work.decode_pair_flops * self._flop_s,
            work.kv_token_bytes * self._least_byte_s,
        )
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
