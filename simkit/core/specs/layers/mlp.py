"""An MLP that every token goes through: a dense layer's, or the shared experts beside routed ones."""

from dataclasses import dataclass

from simkit.core.specs.layers.base import Elementwise, Layer, Shard
from simkit.core.specs.matrix import Matrix


@dataclass(frozen=True)
class MLP(Layer):
    intermediate_size: int
    is_gated: bool = True
    has_bias: bool = False

    @property
    def kind(self) -> str:
        return "dense MLP"

    def projections(self, shard: Shard) -> list[Matrix]:
        return self._pair(shard, "", ["mlp"], shard.hidden_size, shard.share(self.intermediate_size))

    def elementwise(self, shard: Shard) -> list[Elementwise]:
        # It reads the first product (two, if gated) and writes the input of the last.
        return [Elementwise("activation", shard.share(self.intermediate_size), 2 + self.is_gated)]

    def peak_bytes(self, shard: Shard, num_tokens: int) -> float:
        return (2 + self.is_gated) * shard.share(self.intermediate_size) * shard.activation_bytes * num_tokens

    def _pair(self, shard: Shard, prefix: str, parents: list[str], outer: int, width: int) -> list[Matrix]:
        up = [f"{parent}.{name}" for parent in parents for name in ("up_proj", "gate_up_proj", "w3")]
        down = [f"{parent}.{name}" for parent in parents for name in ("down_proj", "w2")]
        return [
            shard.matrix(f"{prefix}up", width * (1 + self.is_gated), outer, *up, has_bias=self.has_bias),
            shard.matrix(f"{prefix}down", outer, width, *down, has_bias=self.has_bias),
        ]


@dataclass(frozen=True)
class SharedExperts(MLP):
    """Their output is added to the routed experts' before its all-reduce."""

    num_all_reduces = 0

    @property
    def kind(self) -> str:
        return "shared experts"

    def projections(self, shard: Shard) -> list[Matrix]:
        parents = ["mlp.shared_experts", "mlp.shared_expert"]
        return self._pair(shard, "shared_", parents, shard.hidden_size, shard.share(self.intermediate_size))

    @property
    def num_other_kernels(self) -> int:
        return 0
