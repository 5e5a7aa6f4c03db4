"""Gemma's per-layer embeddings: a narrow table for each layer, gated into the hidden state."""

from dataclasses import dataclass

from simkit.core.specs.layers.base import Layer, Shard
from simkit.core.specs.matrix import Matrix


@dataclass(frozen=True)
class LayerEmbedding(Layer):
    num_all_reduces = 0

    vocab_size: int
    width: int

    @property
    def kind(self) -> str:
        return "per-layer embedding"

    def projections(self, shard: Shard) -> list[Matrix]:
        return [
            shard.matrix("embedding_gate", 2 * self.width, shard.hidden_size, "per_layer_input_gate"),
            shard.matrix("embedding_output", shard.hidden_size, self.width, "per_layer_projection"),
        ]

    def num_other_params(self, shard: Shard) -> int:
        return shard.share(self.vocab_size) * self.width
