"""What every kind of layer says of itself."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from simkit.core.specs.dtypes import BYTES, Format
from simkit.core.specs.matrix import Matrix


@dataclass(frozen=True, slots=True)
class Shard:
    """One GPU's place in a replica, with what all of a model's layers have in common."""

    hidden_size: int
    activation_dtype: str
    kv_cache_dtype: str
    tp: int = 1
    """GPUs that split each layer's heads and widths."""
    dp: int = 1
    """Copies of all but the routed experts, which are spread over `tp` x `dp` GPUs."""
    ep: int = 1
    """Groups of GPUs that the experts are dealt among. Within a group, each expert is split."""

    @property
    def activation_bytes(self) -> float:
        return BYTES[self.activation_dtype]

    @property
    def kv_value_bytes(self) -> float:
        return BYTES[self.kv_cache_dtype]

    def share(self, size: int) -> int:
        return -(-size // self.tp)

    def matrix(self, name: str, n: int, k: int, *modules: str, has_bias: bool = False) -> Matrix:
        """An unquantised projection from `k` to `n` values."""
        dtype, size = self.activation_dtype, self.activation_bytes
        return Matrix(name, n, k, 1, dtype, dtype, size, size, has_bias, modules=modules)


class LayerCache(NamedTuple):
    """Bytes that a request keeps in one layer."""

    full_bytes: float = 0.0
    """For every token."""
    window_bytes: float = 0.0
    """For each token within the layer's window."""
    state_bytes: float = 0.0
    """Whatever its length."""
    step_bytes: float = 0.0
    """For each token of the step that is running, and no longer."""


@dataclass(frozen=True, slots=True)
class AttentionWork:
    """Attention in one layer. A pair is one query against one token of context, in all heads."""

    num_heads: int
    num_kv_heads: int
    head_dim: int
    prefill_pair_flops: float
    decode_pair_flops: float
    """More than in prefill under latent attention, which decodes on the compressed vectors."""
    kv_token_bytes: float
    """Read per token of context."""
    query_token_bytes: float
    """A new token's query read and its output written."""
    context_token_flops: float = 0.0
    """Latent attention expands each token of a chunk's context again."""
    window: int | None = None
    """The most tokens that a query reads: its sliding window, or the top k of sparse attention."""
    num_layers: int = 1


@dataclass(frozen=True, slots=True)
class StateWork:
    """A recurrence in one layer. Its work does not depend on the context."""

    state_bytes: float
    """Read and written once for each sequence in a step."""
    token_flops: float
    token_bytes: float
    num_layers: int = 1


class Elementwise(NamedTuple):
    """A kernel that reads or writes `width` activations of each token, `passes` times in all."""

    operation: str
    width: float
    passes: int
    calls: int = 1


@dataclass(frozen=True)
class Layer(ABC):
    """A part of the decoder, such as attention or an MLP. A new kind overrides what it has."""

    num_all_reduces: ClassVar[int] = 1
    """Under tensor parallelism."""
    block_multiple: ClassVar[int] = 1
    """vLLM rounds its block up to a multiple of this, in a model that also keeps state."""

    formats: tuple[tuple[str, Format], ...] = field(default=(), kw_only=True)
    """Its quantised matrices, by name."""

    @property
    @abstractmethod
    def kind(self) -> str:
        """Its name for users."""

    @abstractmethod
    def projections(self, shard: Shard) -> list[Matrix]:
        """Its matrices, unquantised, and fused as engines fuse them."""

    def matrices(self, shard: Shard) -> list[Matrix]:
        formats = dict(self.formats)
        return [m.stored_as(formats.get(m.name)) for m in self.projections(shard) if m.n and m.k]

    def num_other_params(self, shard: Shard) -> int:
        """Those outside its matrices, which are never quantised."""
        return 0

    def weight_bytes(self, shard: Shard) -> float:
        in_matrices = sum(matrix.weight_bytes * matrix.num_experts for matrix in self.matrices(shard))
        return in_matrices + self.num_other_params(shard) * shard.activation_bytes

    def can_split(self, tp: int) -> bool:
        return True

    def cache(self, shard: Shard) -> LayerCache:
        return LayerCache()

    def work(self, shard: Shard) -> list[AttentionWork | StateWork]:
        """What it computes on its cache."""
        return []

    def elementwise(self, shard: Shard) -> list[Elementwise]:
        return []

    @property
    def num_other_kernels(self) -> int:
        """Launched in a step, besides its matrix products."""
        return 1

    def peak_bytes(self, shard: Shard, num_tokens: int) -> float:
        """The activations that live at once while it runs a step of this size."""
        widest = max((matrix.n + matrix.k for matrix in self.matrices(shard)), default=0)
        return widest * shard.activation_bytes * num_tokens

    def workspace_bytes(self, shard: Shard, num_tokens: int, max_model_len: int) -> float:
        """A buffer that the engine keeps, and that all layers of this kind share."""
        return 0.0


@dataclass(frozen=True)
class AttentionLayer(Layer):
    """A layer whose queries attend to a cache."""

    num_heads: int
    num_kv_heads: int
    head_dim: int
    window: int | None = field(default=None, kw_only=True)
    """Tokens that it keeps, if not all."""
    top_k: int | None = field(default=None, kw_only=True)
    """Entries that a query reads, if an indexer picks them."""

    def kv_heads_per_gpu(self, tp: int) -> int:
        """With more ranks than KV heads, each rank keeps a copy of one."""
        return max(1, self.num_kv_heads // tp)

    def can_split(self, tp: int) -> bool:
        return self.num_heads % tp == 0 and (self.num_kv_heads % tp == 0 or tp % self.num_kv_heads == 0)

    @property
    def rotated_dim(self) -> int:
        """The part of a head that rotary embedding goes through."""
        return self.head_dim

    @property
    def num_other_kernels(self) -> int:
        # Rotary embedding, writing KV, and attention itself.
        return 3
