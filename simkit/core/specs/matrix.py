"""A weight matrix, and the work of multiplying tokens by it."""

from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from numpy.typing import NDArray

from simkit.core.specs.dtypes import Format

Count = TypeVar("Count", float, NDArray[Any])


@dataclass(frozen=True, slots=True)
class Matrix:
    """One rank's part of a projection from `k` to `n` values. Work is that of one layer."""

    name: str
    n: int
    k: int
    num_layers: int
    """How many layers have it."""
    dtype: str
    """As stored."""
    compute_dtype: str
    """As multiplied: the argument for `GPU.peak_flops`."""
    value_bytes: float
    activation_bytes: float
    has_bias: bool = False
    num_experts: int = 1
    """On this rank."""
    experts_per_token: float = 1
    """Of this rank's experts, on average."""
    modules: tuple[str, ...] = field(default=(), compare=False)
    """Its names in checkpoints, within a layer. Empty if it is never quantised."""

    def stored_as(self, stored: Format | None) -> Self:
        if stored is None:
            return self
        is_widened = stored.is_weight_only or stored.dtype in ("int4", "mxfp4")
        compute_dtype = self.compute_dtype if is_widened else stored.dtype
        return replace(self, dtype=stored.dtype, compute_dtype=compute_dtype, value_bytes=stored.value_bytes)

    @property
    def is_routed(self) -> bool:
        return self.name in ("expert_up", "expert_down")

    @property
    def is_mlp_output(self) -> bool:
        return self.name in ("down", "expert_down", "shared_down")

    @property
    def num_params(self) -> int:
        """Of one expert in one layer."""
        return self.n * (self.k + self.has_bias)

    @property
    def weight_bytes(self) -> float:
        """Of one expert in one layer."""
        return self.n * (self.k * self.value_bytes + self.has_bias * self.activation_bytes)

    @property
    def flops_per_token(self) -> float:
        return 2.0 * self.n * self.k * self.experts_per_token

    @property
    def bytes_per_token(self) -> float:
        """A token's input read and its output written."""
        return (self.n + self.k) * self.activation_bytes * self.experts_per_token

    @property
    def unvisited_share(self) -> float:
        """The share of the weights that one token does not read: 0 unless they are experts."""
        return 1 - self.experts_per_token / self.num_experts

    def experts_touched(self, num_tokens: Count) -> Count:
        """The expected number of experts whose weights are read, if routing is uniform. 1 if dense."""
        if self.num_experts == 1:  # powers are slow
            return 1.0 * (num_tokens > 0)
        touched: Count = self.num_experts * (1 - self.unvisited_share**num_tokens)
        return touched

    def flops(self, num_tokens: Count) -> Count:
        flops: Count = self.flops_per_token * num_tokens
        return flops

    def bytes(self, num_tokens: Count) -> Count:
        """Weights read, and activations read and written."""
        moved: Count = (
            self.weight_bytes * self.experts_touched(num_tokens) + self.bytes_per_token * num_tokens
        )
        return moved
