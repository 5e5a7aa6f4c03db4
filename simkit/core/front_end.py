"""The `front_end` options."""

from pydantic import Field

from simkit.core.options import Options


class FrontEnd(Options):
    """HTTP, tokenising and the hand-over to the engine: what a request passes before it is queued."""

    latency_ms: float = Field(0.0, ge=0, le=3.6e6, description="For every request.")
    prompt_token_us: float = Field(0.0, ge=0, le=1e3, description="For each token of its prompt.")
