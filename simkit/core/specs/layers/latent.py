"""Multi-head latent attention: the cache holds one vector a token, which all heads share.

So tensor parallelism cannot split the cache, and every rank keeps all of it.
"""

from dataclasses import dataclass

from simkit.core.specs.layers.base import (
    AttentionLayer,
    AttentionWork,
    Elementwise,
    LayerCache,
    Shard,
    StateWork,
)
from simkit.core.specs.matrix import Matrix

_EXPANDED_TOKENS = 65_536
"""vLLM expands a prompt's context into keys and values this many tokens at a time."""


@dataclass(frozen=True)
class LatentAttention(AttentionLayer):
    block_multiple = 128

    q_rank: int
    """0 if queries are not compressed."""
    kv_rank: int
    rope_dim: int
    value_dim: int
    has_gate: bool = False

    @property
    def kind(self) -> str:
        return "sparse latent attention" if self.top_k else "latent attention"

    @property
    def rotated_dim(self) -> int:
        return self.rope_dim

    def projections(self, shard: Shard) -> list[Matrix]:
        hidden, heads = shard.hidden_size, self.num_heads // shard.tp
        compressed = self.q_rank + self.kv_rank + self.rope_dim
        queries = "self_attn.q_b_proj" if self.q_rank else "self_attn.q_proj"
        return [
            shard.matrix("qkv_down", compressed, hidden, "self_attn.kv_a_proj_with_mqa"),
            shard.matrix("q_up", heads * self.head_dim, self.q_rank or hidden, queries),
            shard.matrix("kv_up", self._expanded(shard), self.kv_rank, "self_attn.kv_b_proj"),
            shard.matrix("output_gate", heads * self.value_dim * self.has_gate, hidden, "self_attn.g_proj"),
            shard.matrix("output", hidden, heads * self.value_dim, "self_attn.o_proj"),
        ]

    def num_other_params(self, shard: Shard) -> int:
        return self.q_rank + self.kv_rank

    def cache(self, shard: Shard) -> LayerCache:
        if self.top_k and shard.kv_cache_dtype == "fp8":
            # The sparse kernels keep a 32-bit scale per 128 values, and the rotary part in 16 bits.
            return LayerCache(self.kv_rank * (1 + 4 / 128) + 2 * self.rope_dim)
        return LayerCache((self.kv_rank + self.rope_dim) * shard.kv_value_bytes)

    def work(self, shard: Shard) -> list[AttentionWork | StateWork]:
        heads = self.num_heads // shard.tp
        expanded, compressed = self.head_dim + self.value_dim, 2 * self.kv_rank + self.rope_dim
        attention = AttentionWork(
            num_heads=heads,
            num_kv_heads=1,
            head_dim=self.head_dim,
            # Sparse attention never expands its cache.
            prefill_pair_flops=2.0 * heads * (compressed if self.top_k else expanded),
            decode_pair_flops=2.0 * heads * compressed,
            kv_token_bytes=self.cache(shard).full_bytes,
            query_token_bytes=heads * expanded * shard.activation_bytes,
            context_token_flops=0.0 if self.top_k else 2.0 * self.kv_rank * self._expanded(shard),
            window=self.top_k,
        )
        return [attention]

    def elementwise(self, shard: Shard) -> list[Elementwise]:
        return [
            Elementwise("rope", (self.num_heads // shard.tp + 1) * self.rope_dim, passes=2),
            Elementwise("kv_write", self.cache(shard).full_bytes / shard.activation_bytes, passes=2),
        ]

    def peak_bytes(self, shard: Shard, num_tokens: int) -> float:
        expanded = 0 if self.top_k else _EXPANDED_TOKENS * self._expanded(shard)
        return super().peak_bytes(shard, num_tokens) + expanded * shard.activation_bytes

    def _expanded(self, shard: Shard) -> int:
        """A token's keys, without their rotary part, and values."""
        return self.num_heads // shard.tp * (self.head_dim - self.rope_dim + self.value_dim)
