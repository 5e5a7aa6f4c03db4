"""Hyper-connections: several residual streams, mixed before attention and again before the MLP."""

from dataclasses import dataclass

from simkit.core.specs.layers.base import Elementwise, Layer, Shard
from simkit.core.specs.matrix import Matrix


@dataclass(frozen=True)
class HyperConnections(Layer):
    num_all_reduces = 0

    num_streams: int

    @property
    def kind(self) -> str:
        return "hyper-connections"

    def projections(self, shard: Shard) -> list[Matrix]:
        mixes = (2 + self.num_streams) * self.num_streams
        return [shard.matrix("stream_mix", 2 * mixes, self.num_streams * shard.hidden_size)]

    def elementwise(self, shard: Shard) -> list[Elementwise]:
        return [Elementwise("norm", self.num_streams * shard.hidden_size, passes=4, calls=2)]

    @property
    def num_other_kernels(self) -> int:
        return 2

    def workspace_bytes(self, shard: Shard, num_tokens: int, max_model_len: int) -> float:
        # The embedded streams, and those before and after a mix, live beside every other layer's activations.
        return 3 * self.num_streams * shard.hidden_size * shard.activation_bytes * num_tokens
