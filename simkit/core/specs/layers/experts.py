"""Routed experts: each token goes through a few of many MLPs."""

from dataclasses import dataclass, field, replace

from simkit.core.specs.layers.base import Elementwise, Shard
from simkit.core.specs.layers.mlp import MLP
from simkit.core.specs.matrix import Matrix


@dataclass(frozen=True)
class Experts(MLP):
    """Under data parallelism, their work is by the tokens of all ranks together."""

    num_experts: int = field(kw_only=True)
    experts_per_token: int = field(kw_only=True)
    latent_size: int = field(default=0, kw_only=True)
    """The width that tokens are narrowed to for the experts; 0 if they are not."""

    @property
    def kind(self) -> str:
        return "routed experts"

    def projections(self, shard: Shard) -> list[Matrix]:
        hidden, latent = shard.hidden_size, self.latent_size
        held = -(-self.num_experts // shard.ep)
        visited = self.experts_per_token * held / self.num_experts
        parents = ["mlp.experts", "mlp.experts.0"]
        pair = self._pair(shard, "expert_", parents, latent or hidden, self._width(shard))
        return [
            shard.matrix("router", self.num_experts, hidden, has_bias=self.has_bias),
            shard.matrix("latent_in", latent, hidden, "mlp.fc1_latent_proj", "mlp.routed_expert_down_proj"),
            *(replace(matrix, num_experts=held, experts_per_token=visited) for matrix in pair),
            shard.matrix("latent_out", hidden, latent, "mlp.fc2_latent_proj", "mlp.routed_expert_up_proj"),
        ]

    def elementwise(self, shard: Shard) -> list[Elementwise]:
        width = self._width(shard) * self.experts_per_token / shard.ep
        return [Elementwise("expert_activation", width, 2 + self.is_gated)]

    def peak_bytes(self, shard: Shard, num_tokens: int) -> float:
        return 0.0

    def workspace_bytes(self, shard: Shard, num_tokens: int, max_model_len: int) -> float:
        # vLLM has two buffers, with a row for each token and expert that it visits.
        outer, width = self.latent_size or shard.hidden_size, self._width(shard)
        row = max(width * (1 + self.is_gated), outer) + max(width, outer)
        # Split experts take all ranks' tokens. Dealt ones are sent only their own.
        ranks = max(shard.dp / shard.ep, 1)
        return row * shard.activation_bytes * self.experts_per_token * num_tokens * ranks

    def _width(self, shard: Shard) -> int:
        return -(-self.intermediate_size * shard.ep // (shard.tp * shard.dp))
