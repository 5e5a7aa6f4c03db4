"""Step times for working by hand."""

from typing import ClassVar, Self

from pydantic import Field, model_validator

from simkit.core.cost import Attention, CostModel
from simkit.core.errors import InputError

_DAY_MS = 86_400_000


class Linear(CostModel):
    """A fixed time per step, plus times per prompt token, per decode slot and per token of their context."""

    needs_hardware: ClassVar[bool] = False

    step_ms: float = Field(0.0, ge=0, le=_DAY_MS, description="Per step.")
    prefill_token_ms: float = Field(0.0, ge=0, le=_DAY_MS, description="Per prompt token, padding included.")
    decode_seq_ms: float = Field(
        0.0, ge=0, le=_DAY_MS, description="Per decode slot, finished ones included."
    )
    kv_token_ms: float = Field(
        0.0,
        ge=0,
        le=_DAY_MS,
        description="Per context token of the decode slots, whatever the model's window.",
    )
    swap_token_ms: float | None = Field(
        None,
        ge=0,
        le=_DAY_MS,
        description="Per token swapped, each way. Default: by the host link of a named GPU, else 0.",
    )
    scale: float = Field(1.0, ge=1e-6, le=1e6, description="A factor on every time, for what-if checks.")

    @model_validator(mode="after")
    def _refuse_free_steps(self) -> Self:
        if not (self.step_ms or self.prefill_token_ms or self.decode_seq_ms or self.kv_token_ms):
            raise InputError("no step would take any time. Set step_ms, or another of the terms.")
        return self

    def tokens_s(self, num_tokens: int) -> float:
        return self._seconds(self.step_ms)

    def prefill(self, num_tokens: int) -> Attention:
        return Attention(self._seconds(num_tokens * self.prefill_token_ms))

    def decode(self, num_seqs: int, has_prefill: bool) -> Attention:
        return Attention(self._seconds(num_seqs * self.decode_seq_ms), self._seconds(self.kv_token_ms))

    def swap_s(self, num_tokens: int) -> float:
        if self.swap_token_ms is None:
            return super().swap_s(num_tokens) * self.scale
        return self._seconds(num_tokens * self.swap_token_ms)

    def describe(self) -> str:
        return "linear"

    def _seconds(self, time_ms: float) -> float:
        return time_ms * self.scale / 1e3
