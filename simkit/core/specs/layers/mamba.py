"""Mamba-2."""

from dataclasses import dataclass

from simkit.core.specs.layers.base import Shard
from simkit.core.specs.layers.recurrent import Recurrent
from simkit.core.specs.matrix import Matrix


@dataclass(frozen=True)
class Mamba(Recurrent):
    @property
    def kind(self) -> str:
        return "Mamba"

    def num_state_products(self) -> int:
        return 2

    def projections(self, shard: Shard) -> list[Matrix]:
        hidden, values = shard.hidden_size, self.values(shard)
        fused = self.convolved(shard) + values + self.num_heads // shard.tp
        return [
            shard.matrix("state_input", fused, hidden, "mamba.in_proj"),
            shard.matrix("state_output", hidden, values, "mamba.out_proj"),
        ]
