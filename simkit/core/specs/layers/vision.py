"""A vision tower. It takes memory, and no time: simulated requests hold only text."""

from dataclasses import dataclass

from simkit.core.specs.layers.base import Layer, Shard
from simkit.core.specs.matrix import Matrix


@dataclass(frozen=True)
class VisionTower(Layer):
    depth: int
    width: int
    attention_width: int
    intermediate_size: int
    is_gated: bool = False
    patches_per_token: int = 1
    num_projectors: int = 1

    @property
    def kind(self) -> str:
        return "vision tower"

    def projections(self, shard: Shard) -> list[Matrix]:
        return []

    def num_other_params(self, shard: Shard) -> int:
        layer = self.width * (4 * self.attention_width + (2 + self.is_gated) * self.intermediate_size)
        merged = self.width * self.patches_per_token
        projector = merged * (merged + shard.hidden_size)
        return shard.share(self.depth * layer + self.num_projectors * projector)

    def peak_bytes(self, shard: Shard, num_tokens: int) -> float:
        # The engine's profile fills its budget with images.
        patch = (2 + self.is_gated) * shard.share(self.intermediate_size) + 4 * self.width
        return patch * shard.activation_bytes * self.patches_per_token * num_tokens
