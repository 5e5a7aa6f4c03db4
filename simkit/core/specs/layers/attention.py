"""Multi-head and grouped attention: over all tokens, a window, a chunk, or those that an indexer picks."""

from dataclasses import dataclass
from typing import Literal

from simkit.core.specs.layers.base import (
    AttentionLayer,
    AttentionWork,
    Elementwise,
    LayerCache,
    Shard,
    StateWork,
)
from simkit.core.specs.matrix import Matrix


@dataclass(frozen=True)
class Attention(AttentionLayer):
    value_dim: int = 0
    """0 if values are as wide as keys."""
    is_chunked: bool = False
    """Whether `window` is a chunk that attention does not cross. It is sized and priced as a window."""
    shares_cache: bool = False
    """Whether it reads an earlier layer's KV, and keeps none."""
    gate: Literal["none", "head", "value"] = "none"
    """What the output is gated by: one figure for each head, or for each value."""
    qkv_bias: bool = False
    output_bias: bool = False
    qk_norm: bool = False
    has_sinks: bool = False
    has_rope: bool = True

    @property
    def kind(self) -> str:
        reach = "chunked" if self.is_chunked else "windowed" if self.window else "full"
        return f"{'sparse' if self.top_k else reach} attention{' on a shared cache' * self.shares_cache}"

    def projections(self, shard: Shard) -> list[Matrix]:
        hidden, heads = shard.hidden_size, self.num_heads // shard.tp
        outputs = heads * (self.value_dim or self.head_dim)
        gates = {"none": 0, "head": heads, "value": outputs}[self.gate]
        fused = heads * self.head_dim + gates + (0 if self.shares_cache else self._kv_values(shard))
        return [
            shard.matrix(
                "qkv", fused, hidden, "self_attn.q_proj", "self_attn.qkv_proj", has_bias=self.qkv_bias
            ),
            shard.matrix("output", hidden, outputs, "self_attn.o_proj", has_bias=self.output_bias),
        ]

    def num_other_params(self, shard: Shard) -> int:
        return 2 * self.head_dim * self.qk_norm + self.num_heads // shard.tp * self.has_sinks

    def cache(self, shard: Shard) -> LayerCache:
        size = 0.0 if self.shares_cache else self._kv_values(shard) * shard.kv_value_bytes
        return LayerCache(window_bytes=size) if self.window else LayerCache(full_bytes=size)

    def work(self, shard: Shard) -> list[AttentionWork | StateWork]:
        heads = self.num_heads // shard.tp
        width = heads * self._key_and_value_dim
        attention = AttentionWork(
            num_heads=heads,
            num_kv_heads=self.kv_heads_per_gpu(shard.tp),
            head_dim=self.head_dim,
            prefill_pair_flops=2.0 * width,
            decode_pair_flops=2.0 * width,
            kv_token_bytes=self._kv_values(shard) * shard.kv_value_bytes,
            query_token_bytes=width * shard.activation_bytes,
            window=self.window or self.top_k,
        )
        return [attention]

    def elementwise(self, shard: Shard) -> list[Elementwise]:
        rotated = (self.num_heads // shard.tp + self.kv_heads_per_gpu(shard.tp)) * self.head_dim
        written = self._kv_values(shard) * shard.kv_value_bytes / shard.activation_bytes
        return [
            # Queries and keys are normalised apart, in place.
            Elementwise("norm", rotated / 4, passes=4, calls=2 * self.qk_norm),
            Elementwise("rope", rotated, passes=2, calls=int(self.has_rope)),
            Elementwise("kv_write", written, passes=2, calls=int(not self.shares_cache)),
        ]

    @property
    def num_other_kernels(self) -> int:
        return super().num_other_kernels + 2 * self.qk_norm

    @property
    def _key_and_value_dim(self) -> int:
        return self.head_dim + (self.value_dim or self.head_dim)

    def _kv_values(self, shard: Shard) -> int:
        return self.kv_heads_per_gpu(shard.tp) * self._key_and_value_dim
