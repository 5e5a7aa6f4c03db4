"""A decoder's shape, and the sizes that follow from it."""

from dataclasses import dataclass, replace
from typing import Self

from simkit.core.errors import InputError
from simkit.core.specs.dtypes import BYTES, UNQUANTIZED
from simkit.core.specs.matrix import Matrix


@dataclass(frozen=True)
class Experts:
    """The mixture of experts that replaces the MLP in `num_layers` layers."""

    num_layers: int
    num_experts: int
    experts_per_token: int
    intermediate_size: int
    shared_intermediate_size: int = 0
    """Of the experts that every token visits, together."""


@dataclass(frozen=True)
class Latent:
    """Multi-head latent attention: the cache holds one compressed vector, which all heads share."""

    q_rank: int
    """0 if queries are not compressed."""
    kv_rank: int
    rope_dim: int
    value_dim: int


@dataclass(frozen=True)
class Recurrent:
    """Layers that keep a state of fixed size in place of KV. Only their projections are modelled."""

    num_layers: int
    input_size: int
    output_size: int


@dataclass(frozen=True)
class Model:
    name: str
    num_layers: int
    hidden_size: int
    num_heads: int
    num_kv_heads: int
    head_dim: int
    intermediate_size: int
    vocab_size: int
    max_model_len: int
    dtype: str = "bf16"
    """Of the layers' matrices."""
    activation_dtype: str = "bf16"
    """Also of all weights that are not quantised: embeddings, head, norms, routers."""
    kv_cache_dtype: str = "bf16"
    is_weight_only: bool = False
    """Whether quantised weights are widened to `activation_dtype` before they are multiplied."""
    quantizes_only_experts: bool = False
    sliding_window: int | None = None
    num_window_layers: int = 0
    experts: Experts | None = None
    latent: Latent | None = None
    recurrent: Recurrent | None = None
    gated_mlp: bool = True
    tied_embeddings: bool = False
    qkv_bias: bool = False
    output_bias: bool = False
    mlp_bias: bool = False
    norm_bias: bool = False
    """LayerNorm, not RMSNorm."""
    norms_per_layer: int = 2
    qk_norm: bool = False
    attention_sinks: bool = False
    attention_gate: bool = False
    num_learned_positions: int = 0
    """0 under rotary embeddings."""
    notes: tuple[str, ...] = ()
    """Warnings: what was assumed, and what is not modelled."""

    def with_dtypes(self, dtype: str = "auto", kv_cache_dtype: str = "auto") -> Self:
        """The same shape in other formats. `auto` keeps the weights, and lets KV follow the activations."""
        model = self
        if dtype in UNQUANTIZED:
            follows = self.kv_cache_dtype == self.activation_dtype
            model = replace(
                self, activation_dtype=dtype, kv_cache_dtype=dtype if follows else self.kv_cache_dtype
            )
        if dtype not in ("auto", self.dtype):
            model = replace(model, dtype=dtype, is_weight_only=False, quantizes_only_experts=False)
        return model if kv_cache_dtype == "auto" else replace(model, kv_cache_dtype=kv_cache_dtype)

    @property
    def compute_dtype(self) -> str:
        """The format in which the layers' matrices are multiplied."""
        return self.activation_dtype if self.is_weight_only or self.dtype in ("int4", "mxfp4") else self.dtype

    @property
    def activation_bytes(self) -> float:
        return BYTES[self.activation_dtype]

    @property
    def num_kv_layers(self) -> int:
        """Layers that keep KV, with a window or without."""
        return self.num_layers - (self.recurrent.num_layers if self.recurrent else 0)

    @property
    def num_params(self) -> int:
        return self._num_other_params() + sum(
            m.num_params * m.num_layers * m.num_experts for m in self.matrices()
        )

    @property
    def num_active_params(self) -> int:
        """Without the experts that a token does not visit."""
        in_use = sum(m.num_params * m.num_layers * m.experts_per_token for m in self.matrices())
        return self._num_other_params() + in_use

    def weight_bytes_per_gpu(self, tp: int = 1) -> int:
        in_layers = sum(m.weight_bytes * m.num_layers * m.num_experts for m in self.matrices(tp))
        return round(in_layers + self._num_other_params(tp) * self.activation_bytes)

    @property
    def kv_bytes_per_token(self) -> int:
        """Over all layers, before any window applies."""
        return self.kv_bytes_per_token_per_gpu(1)

    def kv_bytes_per_token_per_gpu(self, tp: int) -> int:
        if self.latent:
            values = self.latent.kv_rank + self.latent.rope_dim
        else:
            values = 2 * self.kv_heads_per_gpu(tp) * self.head_dim
        return round(self.num_kv_layers * values * BYTES[self.kv_cache_dtype])

    def kv_heads_per_gpu(self, tp: int) -> int:
        """With more ranks than KV heads, each rank keeps a copy of one."""
        return max(1, self.num_kv_heads // tp)

    def can_split(self, tp: int) -> bool:
        return self.num_heads % tp == 0 and (self.num_kv_heads % tp == 0 or tp % self.num_kv_heads == 0)

    def check_split(self, tp: int) -> None:
        if not self.can_split(tp):
            valid = ", ".join(
                str(size) for size in range(1, min(self.num_heads, 128) + 1) if self.can_split(size)
            )
            heads = f"{self.num_heads} attention heads and {self.num_kv_heads} KV heads"
            message = f"the {heads} of {self.name} cannot be split over {tp} GPUs. Choose from: {valid}."
            raise InputError(message, ("hardware", "tensor_parallel_size"))

    def matrices(self, tp: int = 1) -> tuple[Matrix, ...]:
        """One rank's matrices in the layers, fused as engines fuse them."""
        self.check_split(tp)
        matrices = [*self._attention(tp), *self._feed_forward(tp)]
        return tuple(matrix for matrix in matrices if matrix.num_layers and matrix.n and matrix.k)

    def head(self, tp: int = 1) -> Matrix:
        """One rank's part of the output head. Only each sequence's last token passes through it."""
        return self._unquantized(self._matrix("head", _share(self.vocab_size, tp), self.hidden_size, 1))

    def _attention(self, tp: int) -> list[Matrix]:
        hidden, layers, heads = self.hidden_size, self.num_kv_layers, self.num_heads // tp
        queries = heads * self.head_dim
        if latent := self.latent:
            compressed = latent.q_rank + latent.kv_rank + latent.rope_dim
            keys_and_values = heads * (self.head_dim - latent.rope_dim + latent.value_dim)
            return [
                self._matrix("qkv_down", compressed, hidden, layers),
                self._matrix("q_up", queries, latent.q_rank or hidden, layers),
                self._matrix("kv_up", keys_and_values, latent.kv_rank, layers),
                self._matrix("output", hidden, heads * latent.value_dim, layers),
            ]
        fused = queries * (1 + self.attention_gate) + 2 * self.kv_heads_per_gpu(tp) * self.head_dim
        matrices = [
            self._matrix("qkv", fused, hidden, layers, self.qkv_bias),
            self._matrix("output", hidden, queries, layers, self.output_bias),
        ]
        if state := self.recurrent:
            matrices += [
                self._matrix("state_input", _share(state.input_size, tp), hidden, state.num_layers),
                self._matrix("state_output", hidden, _share(state.output_size, tp), state.num_layers),
            ]
        return matrices

    def _feed_forward(self, tp: int) -> list[Matrix]:
        if not (experts := self.experts):
            return self._mlp("", self.intermediate_size, self.num_layers, tp)
        layers = experts.num_layers
        router = self._matrix("router", experts.num_experts, self.hidden_size, layers, self.mlp_bias)
        routed = [
            replace(
                matrix,
                dtype=self.dtype,
                compute_dtype=self.compute_dtype,
                num_experts=experts.num_experts,
                experts_per_token=experts.experts_per_token,
            )
            for matrix in self._mlp("expert_", experts.intermediate_size, layers, tp)
        ]
        return [
            *self._mlp("", self.intermediate_size, self.num_layers - layers, tp),
            self._unquantized(router),
            *routed,
            *self._mlp("shared_", experts.shared_intermediate_size, layers, tp),
        ]

    def _mlp(self, prefix: str, size: int, layers: int, tp: int) -> list[Matrix]:
        width = _share(size, tp)
        return [
            self._matrix(
                f"{prefix}up", width * (1 + self.gated_mlp), self.hidden_size, layers, self.mlp_bias
            ),
            self._matrix(f"{prefix}down", self.hidden_size, width, layers, self.mlp_bias),
        ]

    def _matrix(self, name: str, n: int, k: int, layers: int, has_bias: bool = False) -> Matrix:
        matrix = Matrix(name, n, k, layers, self.dtype, self.compute_dtype, self.activation_bytes, has_bias)
        return self._unquantized(matrix) if self.quantizes_only_experts else matrix

    def _unquantized(self, matrix: Matrix) -> Matrix:
        return replace(matrix, dtype=self.activation_dtype, compute_dtype=self.activation_dtype)

    def _num_other_params(self, tp: int = 1) -> int:
        """One rank's embeddings, head, norms and attention sinks."""
        embeddings = self.head(tp).num_params * (1 if self.tied_embeddings else 2)
        norms = (self.num_layers * self.norms_per_layer + 1) * self.hidden_size * (1 + self.norm_bias)
        in_attention = 2 * self.head_dim * self.qk_norm + self.num_heads // tp * self.attention_sinks
        if self.latent:
            in_attention += self.latent.q_rank + self.latent.kv_rank
        return (
            embeddings
            + self.num_learned_positions * self.hidden_size
            + norms
            + in_attention * self.num_kv_layers
        )


def _share(size: int, tp: int) -> int:
    return -(-size // tp)
