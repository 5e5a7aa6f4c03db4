"""The `kv_cache` options."""

from typing import Literal

from pydantic import Field

from simkit.core.options import Options

SIZE_KEYS = ("num_blocks", "num_tokens", "memory_bytes")
"""The ways to give the pool outright."""


class KVSettings(Options):
    """How KV memory is sized and handed out."""

    kind: Literal["paged", "contiguous"] = Field(
        "paged", description="Blocks as a request grows, or one range reserved at admission."
    )
    reserve: Literal["max_tokens", "max_model_len"] = Field(
        "max_tokens",
        description="What a contiguous cache reserves: prompt + max_tokens, or the context limit.",
    )
    block_size: int = Field(16, ge=1, le=65_536, description="Tokens per block.")
    gpu_memory_utilization: float = Field(0.9, gt=0, le=1, description="The share of GPU memory in use.")
    enable_prefix_caching: bool = Field(False, description="Reuse the blocks of prefixes seen before.")
    num_blocks: int | None = Field(
        None, ge=1, le=2**31, description="Usable blocks; overrides the derived pool."
    )
    num_tokens: int | None = Field(
        None, ge=1, le=2**40, description="The pool in tokens, as logs print it; overrides the derived pool."
    )
    memory_bytes: int | None = Field(
        None, ge=1, le=2**50, description="The pool in bytes on each GPU; overrides the derived pool."
    )
    offload_gib: float = Field(
        0.0, ge=0, le=1e7, description="A replica's host memory for prefixes that its GPUs evict."
    )
    offload_gb_per_s: float | None = Field(
        None, ge=1e-3, le=1e7, description="The rate of loading them. Default: the GPUs' host links together."
    )
    block_allocation_us: float = Field(
        0.0, ge=0, le=1e6, description="Host time to allocate a block, spread over its tokens. An assumption."
    )
