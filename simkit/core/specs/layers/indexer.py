"""The indexer of sparse attention: it scores the whole context on small keys, and picks the top k."""

from dataclasses import dataclass

from simkit.core.specs.layers.base import AttentionWork, Layer, LayerCache, Shard, StateWork
from simkit.core.specs.layers.compressed import Compressor
from simkit.core.specs.matrix import Matrix

# vLLM's buffers: the scores of a chunk, and keys gathered from this many longest contexts.
_SCORES_BYTES = 512 * 2**20
_GATHERED_CONTEXTS = 40


@dataclass(frozen=True)
class Indexer(Layer):
    """Every rank keeps all of it."""

    num_all_reduces = 0

    num_heads: int
    head_dim: int
    q_rank: int = 0
    """The width that its queries come from; 0 for the hidden state."""
    ratio: int = 1
    """Tokens to a key."""
    has_fp8_keys: bool = True
    """With a 32-bit scale per 128 values, whatever the type of the KV cache. Otherwise 16 bits."""

    @property
    def kind(self) -> str:
        return "indexer"

    def projections(self, shard: Shard) -> list[Matrix]:
        hidden, queries = shard.hidden_size, self.num_heads * self.head_dim
        keys = shard.matrix("index_key", self.head_dim, hidden, "self_attn.indexer.wk")
        return [
            shard.matrix("index_query", queries, self.q_rank or hidden, "self_attn.indexer.wq_b"),
            self._compressor.projection(shard) if self.ratio > 1 else keys,
            shard.matrix("index_weights", self.num_heads, hidden),
        ]

    def cache(self, shard: Shard) -> LayerCache:
        key_bytes = self.head_dim * (1 + 4 / 128 if self.has_fp8_keys else 2)
        return self._compressor.cache(key_bytes) if self.ratio > 1 else LayerCache(key_bytes)

    def work(self, shard: Shard) -> list[AttentionWork | StateWork]:
        queries = self.num_heads * self.head_dim
        # As 16-bit FLOPs: 8-bit products run at twice the rate.
        pair_flops = (1.0 if self.has_fp8_keys else 2.0) * queries / self.ratio
        scoring = AttentionWork(
            num_heads=self.num_heads,
            num_kv_heads=1,
            head_dim=self.head_dim,
            prefill_pair_flops=pair_flops,
            decode_pair_flops=pair_flops,
            kv_token_bytes=self.cache(shard).full_bytes,
            query_token_bytes=queries * shard.activation_bytes,
        )
        return [scoring]

    @property
    def num_other_kernels(self) -> int:
        # Rotary embedding, writing the key, scoring and picking.
        return 4

    def workspace_bytes(self, shard: Shard, num_tokens: int, max_model_len: int) -> float:
        gathered = _GATHERED_CONTEXTS * max_model_len * self.cache(shard).full_bytes
        return _SCORES_BYTES + gathered if self.has_fp8_keys else 0.0

    @property
    def _compressor(self) -> Compressor:
        return Compressor(self.head_dim, self.ratio)
