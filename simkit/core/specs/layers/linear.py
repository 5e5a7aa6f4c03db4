"""Gated linear attention: Qwen's gated DeltaNet, and Kimi's delta attention."""

from dataclasses import dataclass

from simkit.core.specs.layers.base import Shard
from simkit.core.specs.layers.recurrent import Recurrent
from simkit.core.specs.matrix import Matrix


@dataclass(frozen=True)
class LinearAttention(Recurrent):
    decay_rank: int = 0
    """Of the projection that gives each channel its decay; 0 if a head has one decay."""
    gate_rank: int = 0
    """Of the output gate's projection; 0 for full rank."""

    @property
    def kind(self) -> str:
        return "linear attention"

    def num_state_products(self) -> int:
        return 3

    def projections(self, shard: Shard) -> list[Matrix]:
        hidden, values, heads = shard.hidden_size, self.values(shard), self.num_heads // shard.tp
        fused = self.convolved(shard) + (self.gate_rank or values) + heads + (self.decay_rank or heads)
        inputs = [f"linear_attn.{name}" for name in ("in_proj_qkv", "in_proj_qkvz", "q_proj")]
        return [
            shard.matrix("state_input", fused, hidden, *inputs),
            shard.matrix("state_decay", values, self.decay_rank, "linear_attn.f_b_proj"),
            shard.matrix("state_gate", values, self.gate_rank, "linear_attn.g_b_proj"),
            shard.matrix("state_output", hidden, values, "linear_attn.out_proj", "linear_attn.o_proj"),
        ]
