"""A decoder of a model's shape, with random weights.

It is built as Llama is, with Qwen's norm on heads, sliding windows and routed experts where the model has
them. Biases, other norms, activations and position codes change a step's time too little to reproduce.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from simkit.calibration.kernels import operations as ops
from simkit.calibration.kernels.attention import attend_all
from simkit.calibration.kernels.batch import Batch, Group
from simkit.calibration.kernels.rank import Rank
from simkit.calibration.kernels.tensors import TORCH_DTYPES, random_values
from simkit.core.errors import InputError
from simkit.core.specs.matrix import Matrix


class Layer:
    def __init__(self, rank: Rank, index: int) -> None:
        model, heads = rank.model, rank.heads
        self._rank = rank
        self.window = rank.windows[index]
        self.weights = {
            matrix.name: _random_weight(matrix, rank)
            for part in model.layers[index]
            for matrix in part.matrices(model.shard())
        }
        if "qkv" not in self.weights or ("up" in self.weights) == ("router" in self.weights):
            message = f"layer {index} of {model.name} is not attention and then an MLP or experts."
            raise InputError(f"{message} Only those can be run. Choose another model.", ("model",))
        self._times = {name: ops.multiplier(weight) for name, weight in self.weights.items()}
        self.attention_norm, self.mlp_norm = _ones(rank, model.hidden_size), _ones(rank, model.hidden_size)
        self.head_norms = _ones(rank, heads.num_heads + heads.num_kv_heads, heads.head_dim)

    def attention(
        self,
        hidden: Tensor,
        angles: tuple[Tensor, Tensor],
        rows: Tensor,
        groups: Sequence[Group],
        cache: tuple[Tensor, Tensor],
    ) -> Tensor:
        heads, fused = self._rank.heads, self._rank.operations
        both, values = ops.split_heads(self._times["qkv"](hidden), heads.num_kv_heads, heads.head_dim)
        if self._rank.model.qk_norm:
            both = fused.head_norm(both, self.head_norms)
        queries, keys = ops.split_heads(fused.rope(both, *angles), heads.num_kv_heads, heads.head_dim)
        fused.kv_write(*cache, rows, keys, values)
        return self._times["output"](
            attend_all(self._rank.backend.attend, queries, *cache, groups).flatten(1)
        )

    def feed_forward(self, hidden: Tensor) -> Tensor:
        experts = self._rank.model.experts
        if experts is None or "router" not in self.weights:
            return self._mlp(hidden, "up", "down")
        scores, choices = self._times["router"](hidden).topk(experts.experts_per_token)
        weights = self.weights["expert_up"], self.weights["expert_down"]
        update = ops.experts(hidden, choices, scores.softmax(-1), *weights, self._rank.operations.activation)
        return (
            update + self._mlp(hidden, "shared_up", "shared_down") if "shared_up" in self.weights else update
        )

    def _mlp(self, hidden: Tensor, up: str, down: str) -> Tensor:
        activate = self._rank.operations.activation
        return self._times[down](activate(self._times[up](hidden), self._rank.model.gated_mlp))


class Decoder:
    def __init__(self, rank: Rank) -> None:
        model = rank.model
        rank.device.check_room(model.weight_bytes_per_gpu())
        self.rank = rank
        self.layers = [Layer(rank, index) for index in range(model.num_layers)]
        self.final_norm = _ones(rank, model.hidden_size)
        self.head = _random_weight(model.head(), rank)
        self.embedding = random_values((model.vocab_size, model.hidden_size), rank.heads.dtype, rank.device)

    def logits(self, batch: Batch, cache: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
        """Add the batch's tokens to each layer's keys and values, and give each sequence's next logits."""
        residual = self.embedding.index_select(0, batch.tokens)
        angles = ops.rope_angles(batch.positions, self.rank.heads.head_dim, residual.dtype)
        rows, add_norm = batch.rows.long(), self.rank.operations.norm
        hidden = ops.norm(residual, self.layers[0].attention_norm)
        next_norms = [*(layer.attention_norm for layer in self.layers[1:]), self.final_norm]
        for layer, layer_cache, next_norm in zip(self.layers, cache, next_norms, strict=True):
            update = layer.attention(hidden, angles, rows, batch.groups[layer.window], layer_cache)
            hidden, residual = add_norm(update, residual, layer.mlp_norm)
            hidden, residual = add_norm(layer.feed_forward(hidden), residual, next_norm)
        return torch.mm(hidden.index_select(0, batch.last_tokens), self.head)


def _random_weight(matrix: Matrix, rank: Rank) -> Tensor:
    size = matrix.k * matrix.n
    shape = (matrix.num_experts, size) if matrix.name.startswith("expert_") else (size,)
    return ops.as_weight(random_values(shape, matrix.dtype, rank.device, matrix.k**-0.5), matrix.k, matrix.n)


def _ones(rank: Rank, *shape: int) -> Tensor:
    return torch.ones(shape, dtype=TORCH_DTYPES[rank.heads.dtype], device=rank.device.place)
