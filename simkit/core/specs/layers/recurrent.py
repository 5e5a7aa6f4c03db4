"""What Mamba and linear attention share: a short convolution, then a matrix of state for each head."""

from abc import abstractmethod
from dataclasses import dataclass, field

from simkit.core.specs.dtypes import BYTES
from simkit.core.specs.layers.base import AttentionWork, Layer, LayerCache, Shard, StateWork

_CHUNK = 64
"""Kernels scan a prompt in chunks of about this many tokens, with plain attention within each."""


@dataclass(frozen=True)
class Recurrent(Layer):
    num_heads: int
    num_key_heads: int
    """Mamba's groups."""
    key_dim: int
    """Mamba's state size."""
    value_dim: int
    conv_kernel: int
    state_dtype: str | None = field(default=None, kw_only=True)
    """None for the activations' type."""

    @abstractmethod
    def num_state_products(self) -> int:
        """Products with the state for each token: to read it, to update it, and any to correct it."""

    def can_split(self, tp: int) -> bool:
        return self.num_heads % tp == 0

    def values(self, shard: Shard) -> int:
        return self.num_heads // shard.tp * self.value_dim

    def convolved(self, shard: Shard) -> int:
        """Queries, keys and values."""
        return 2 * shard.share(self.num_key_heads) * self.key_dim + self.values(shard)

    def num_other_params(self, shard: Shard) -> int:
        # The convolution, and each head's decay and step size.
        return self.convolved(shard) * self.conv_kernel + 2 * self.num_heads // shard.tp

    def cache(self, shard: Shard) -> LayerCache:
        recent = self.convolved(shard) * (self.conv_kernel - 1) * shard.activation_bytes
        state = self.values(shard) * self.key_dim * BYTES[self.state_dtype or shard.activation_dtype]
        return LayerCache(state_bytes=recent + state)

    def work(self, shard: Shard) -> list[AttentionWork | StateWork]:
        within_chunk = _CHUNK * (self.key_dim + self.value_dim)
        with_state = self.num_state_products() * self.key_dim * self.value_dim
        # The convolution reads and writes its width, the scan reads it, and the gated norm has four passes.
        moved = 3 * self.convolved(shard) + 4 * self.values(shard)
        flops = 2.0 * (self.num_heads // shard.tp) * (within_chunk + with_state)
        return [StateWork(self.cache(shard).state_bytes, flops, moved * shard.activation_bytes)]

    @property
    def num_other_kernels(self) -> int:
        # Convolution, scan and gated norm.
        return 3

    def peak_bytes(self, shard: Shard, num_tokens: int) -> float:
        return (2 * self.convolved(shard) + 3 * self.values(shard)) * shard.activation_bytes * num_tokens
