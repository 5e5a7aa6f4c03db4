"""DeepSeek-V4's attention: a short window of tokens, and a cache with one entry for every few tokens."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from simkit.core.specs.layers.base import (
    AttentionLayer,
    AttentionWork,
    Elementwise,
    LayerCache,
    Shard,
    StateWork,
)
from simkit.core.specs.matrix import Matrix

_OVERLAPPING_RATIO = 4
_LEAST_KERNEL_HEADS = 64


class Compressor(NamedTuple):
    """Pools `ratio` tokens into an entry, from a value and a score of each that it holds in 32 bits."""

    head_dim: int
    ratio: int

    @property
    def _spans(self) -> int:
        """Entries that each token goes into."""
        return 2 if self.ratio == _OVERLAPPING_RATIO else 1

    def projection(self, shard: Shard) -> Matrix:
        return shard.matrix("compressor", 2 * self._spans * self.head_dim, shard.hidden_size)

    def cache(self, entry_bytes: float) -> LayerCache:
        pending = 2 * self._spans * self.head_dim * 4
        state = pending * self._spans * self.ratio
        return LayerCache(entry_bytes / self.ratio, state_bytes=state, step_bytes=pending)


@dataclass(frozen=True)
class CompressedAttention(AttentionLayer):
    """One head serves as both key and value, so every rank keeps all of the cache."""

    block_multiple = 256

    q_rank: int
    rope_dim: int
    output_rank: int
    output_groups: int
    ratio: int
    """Tokens to an entry; 0 if the layer keeps only its window."""

    @property
    def kind(self) -> str:
        return f"attention compressed {self.ratio} to 1" if self.ratio else "windowed latent attention"

    @property
    def rotated_dim(self) -> int:
        return self.rope_dim

    def can_split(self, tp: int) -> bool:
        return super().can_split(tp) and self.output_groups % tp == 0

    def projections(self, shard: Shard) -> list[Matrix]:
        hidden, queries = shard.hidden_size, self.num_heads * self.head_dim
        grouped = shard.share(self.output_groups) * self.output_rank
        matrices = [
            shard.matrix("qkv_down", self.q_rank + self.head_dim, hidden, "self_attn.wq_a"),
            shard.matrix("q_up", shard.share(queries), self.q_rank, "self_attn.wq_b"),
            shard.matrix("output_down", grouped, queries // self.output_groups, "self_attn.wo_a"),
            shard.matrix("output", hidden, grouped, "self_attn.wo_b"),
        ]
        return [*matrices, self._compressor.projection(shard)] if self.ratio else matrices

    def num_other_params(self, shard: Shard) -> int:
        return self.q_rank + self.head_dim + self.num_heads // shard.tp

    def cache(self, shard: Shard) -> LayerCache:
        entry = self._entry_bytes(shard)
        compressed = self._compressor.cache(entry) if self.ratio else LayerCache()
        return compressed._replace(window_bytes=entry)

    def work(self, shard: Shard) -> list[AttentionWork | StateWork]:
        heads = self.num_heads // shard.tp
        pair_flops = 4.0 * heads * self.head_dim
        recent = AttentionWork(
            num_heads=heads,
            num_kv_heads=1,
            head_dim=self.head_dim,
            prefill_pair_flops=pair_flops,
            decode_pair_flops=pair_flops,
            kv_token_bytes=self._entry_bytes(shard),
            query_token_bytes=2 * heads * self.head_dim * shard.activation_bytes,
            window=self.window,
        )
        if not self.ratio:
            return [recent]
        compressed = replace(
            recent,
            prefill_pair_flops=pair_flops / self.ratio,
            decode_pair_flops=pair_flops / self.ratio,
            kv_token_bytes=recent.kv_token_bytes / self.ratio,
            query_token_bytes=0.0,
            window=self.top_k * self.ratio if self.top_k else None,
        )
        return [recent, compressed]

    def elementwise(self, shard: Shard) -> list[Elementwise]:
        written = self._entry_bytes(shard) + self.cache(shard).step_bytes
        return [
            Elementwise("rope", (self.num_heads // shard.tp + 1) * self.rope_dim, passes=2),
            Elementwise("kv_write", written / shard.activation_bytes, passes=2),
        ]

    def peak_bytes(self, shard: Shard, num_tokens: int) -> float:
        heads = max(self.num_heads // shard.tp, _LEAST_KERNEL_HEADS)
        return 2 * heads * self.head_dim * shard.activation_bytes * num_tokens

    @property
    def _compressor(self) -> Compressor:
        return Compressor(self.head_dim, self.ratio)

    def _entry_bytes(self, shard: Shard) -> float:
        if shard.kv_cache_dtype != "fp8":
            return self.head_dim * shard.kv_value_bytes
        # The rotary part stays in 16 bits. The rest has a byte of scale per 64 values, and one of padding.
        plain = self.head_dim - self.rope_dim
        return plain + 2 * self.rope_dim + plain // 64 + 1
