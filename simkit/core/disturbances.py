"""The `disturbances` options: what slows a request or a GPU from outside the batching policy."""

from collections.abc import Mapping
from typing import Literal, Self

from pydantic import Field, model_validator

from simkit.core.errors import InputError, suggest
from simkit.core.options import Options

_DAY_S = 86_400


class SlowClient(Options):
    """Some clients read slowly. A request pauses while its output buffer is full, until it is half empty."""

    kind: Literal["slow_client"] = "slow_client"
    share: float = Field(gt=0, le=1, description="The share of requests whose client is slow.")
    tokens_per_s: float = Field(ge=1e-3, description="How fast such a client reads.")
    buffer_tokens: int = Field(64, ge=1, description="Unread tokens that the server will hold.")


class ToolCall(Options):
    """Some requests pause in mid-generation, at random tokens, while a tool runs."""

    kind: Literal["tool_call"] = "tool_call"
    share: float = Field(gt=0, le=1, description="The share of requests that call tools.")
    duration_ms: float = Field(gt=0, le=_DAY_S * 1e3, description="How long a call takes.")
    calls: int = Field(1, ge=1, description="Calls per such request, at most one between two tokens.")
    keep_kv: bool = Field(True, description="Hold the seat and KV during a call, or drop and recompute them.")


class Fault(Options):
    """A disturbance of the hardware."""

    replicas: list[int] | None = Field(None, description="The replicas that it strikes. Default: all.")


class MemoryStall(Fault):
    """At random times the GPU stalls before its next step."""

    kind: Literal["memory_stall"] = "memory_stall"
    every_s: float = Field(ge=1e-3, description="The mean time between stalls.")
    duration_ms: float = Field(gt=0, le=_DAY_S * 1e3, description="How long a stall lasts.")


class Slowdown(Fault):
    """Steps planned within a window take longer."""

    kind: str
    slowdown: float = Field(ge=1, le=1000, description="The factor on the time of the work affected.")
    start_s: float = Field(0.0, ge=0, description="When the first window opens.")
    duration_s: float | None = Field(None, ge=1e-3, description="The length of a window. Default: no end.")
    every_s: float | None = Field(
        None, gt=0, description="From one window's start to the next. Default: once."
    )

    @model_validator(mode="after")
    def _check_windows(self) -> Self:
        if self.every_s is not None and (self.duration_s is None or self.duration_s >= self.every_s):
            raise InputError("windows that repeat need a duration_s below every_s.", ("every_s",))
        return self


class ThermalThrottle(Slowdown):
    """The GPUs' kernels run slower."""

    kind: Literal["thermal_throttle"] = "thermal_throttle"


class SlowRank(Slowdown):
    """One tensor-parallel rank's kernels run slower, and every all-reduce waits for it."""

    kind: Literal["slow_rank"] = "slow_rank"


class SlowLink(Slowdown):
    """All-reduce between tensor-parallel ranks takes longer."""

    kind: Literal["slow_link"] = "slow_link"


Disturbance = SlowClient | ToolCall | MemoryStall | ThermalThrottle | SlowRank | SlowLink

DISTURBANCES: Mapping[str, type[Disturbance]] = {
    "slow_client": SlowClient,
    "tool_call": ToolCall,
    "memory_stall": MemoryStall,
    "thermal_throttle": ThermalThrottle,
    "slow_rank": SlowRank,
    "slow_link": SlowLink,
}


def parse_disturbance(settings: object) -> Disturbance:
    """One entry of the `disturbances` list."""
    kind = settings.get("kind") if isinstance(settings, Mapping) else None
    if not isinstance(kind, str) or kind not in DISTURBANCES:
        raise InputError(f"a disturbance needs a known kind. {suggest(str(kind), DISTURBANCES)}", ("kind",))
    return DISTURBANCES[kind].parse(settings)
