"""The time of one kernel call, as a fixed cost plus its work at a measured rate.

Rates are curves rather than constants because kernels change regime: a small product waits for its weights, a
large one for arithmetic, and tiles make steps between the two. Every part is non-negative and never falls, so
more work never takes less time.
"""

from typing import Literal, Self

from pydantic import Field

from simkit.core.options import Options
from simkit.cost_models.profile.curve import Curve

Operation = Literal["norm", "rope", "kv_write", "activation", "embedding"]

PASSES: dict[Operation, int] = {"norm": 4, "rope": 2, "kv_write": 2, "activation": 3, "embedding": 2}
"""How many times an element-wise operation reads or writes its width. A norm also updates the residual."""


class MatmulCost(Options):
    """`m` rows of width `k`, times a `k` x `n` weight."""

    call_s: Curve = Field(description="Launch, ramp-up and the last partial wave, by rows.")
    weight_s: Curve = Field(description="Per weight, by rows: level while memory-bound, then rising.")
    input_s: float = Field(0.0, ge=0, description="Per element read, and quantised if need be.")
    output_s: float = Field(0.0, ge=0, description="Per element written.")

    def time_s(self, m: float, n: float, k: float) -> float:
        return self.call_s(m) + self.weight_s(m) * n * k + m * (self.input_s * k + self.output_s * n)

    @property
    def rows(self) -> tuple[float, ...]:
        """Where the cost bends."""
        return self.call_s.x + self.weight_s.x

    def converted(self, memory: float, compute: float) -> Self:
        """The same kernel where reading a weight, and multiplying by it, take so many times as long."""
        return self.model_copy(update={"weight_s": self.weight_s.scaled(x=memory / compute, y=memory)})


class ExpertsCost(MatmulCost):
    """A layer's active experts as one wide product, with the rows that each of them gets."""

    routed_s: float = Field(0.0, ge=0, description="Per element taken to an expert, and summed afterwards.")

    def layer_s(self, rows: float, active: float, n: float, k: float) -> float:
        """`k` x `n` is all of one expert's weights."""
        return self.time_s(rows, active * n, k) + self.routed_s * rows * active * k


class PrefillCost(Options):
    """Causal attention of prompt chunks. A chunk has one row per token and query head."""

    call_s: float = Field(0.0, ge=0, description="Once per call, however many chunks it holds.")
    chunk_s: Curve = Field(description="Per chunk, by its rows.")
    key_s: Curve = Field(
        description="Per key attended to and element of a head, by rows: level until they fill the device."
    )
    span_s: float = Field(
        0.0, ge=0, description="Per key of a chunk's last row and element of a head: the work that ends last."
    )

    def chunk_rates(self, chunk: int, num_heads: int, head_dim: float) -> tuple[float, float, float]:
        """Seconds per chunk, per key that its tokens see on average, and per key that its last token sees."""
        rows = chunk * num_heads
        return self.chunk_s(rows), self.key_s(rows) * head_dim, self.span_s * head_dim


class DecodeCost(Options):
    """Attention of decodes. A batch has one lane per sequence and head that reads the cache.

    Alone, the query heads of a group share one read, so the heads are KV heads. In a step with a prompt chunk
    some kernels treat each decode as a tile of prefill, and the heads are query heads.
    """

    call_s: Curve = Field(description="Whatever the contexts, by lanes.")
    key_s: Curve = Field(description="Per token of context, head and element of a head, by lanes.")

    def batch_line(self, batch: int, num_heads: int, head_dim: float) -> tuple[float, float]:
        """Seconds with no context, and seconds per token of context."""
        return self.call_s(batch * num_heads), self.key_s(batch * num_heads) * num_heads * head_dim


class LatentCost(Options):
    """Attention on latent vectors of DeepSeek's size, which all heads read together."""

    call_s: Curve = Field(description="Whatever the contexts, by sequences.")
    pair_s: Curve = Field(description="Per query and vector that it reads, by heads: level within a tile.")


class ScanCost(Options):
    """A prompt's pass through a recurrence. Its chunks follow each other, so few heads leave the GPU idle."""

    call_s: float = Field(ge=0, description="Per prompt chunk.")
    token_s: float = Field(ge=0, description="Per token, whatever the width.")
    flop_s: float = Field(ge=0, description="Per FLOP.")
