"""The block manager that vLLM V0 and its fork Sarathi-Serve share."""

from collections.abc import Iterable, Mapping
from typing import ClassVar

from pydantic import Field

from simkit.core.schedule.step import Step
from simkit.core.state.request import Request
from simkit.policies.engines.preset import MAX_BLOCK_SIZE, Preset

_WATERMARK = 0.01


class Watermarked(Preset):
    """Admission allocates the whole prompt and leaves a watermark. A decode needs one free block."""

    kv_names: ClassVar[Mapping[str, str]] = {key: key for key in ("block_size", "gpu_memory_utilization")}

    block_size: int | None = Field(None, ge=1, le=MAX_BLOCK_SIZE, description="Sets kv_cache.block_size.")
    gpu_memory_utilization: float | None = Field(
        None, gt=0, le=1, description="Sets kv_cache.gpu_memory_utilization."
    )

    def reservation(self, request: Request) -> int:
        return request.length

    @property
    def _refuses_by_size(self) -> bool:
        return True

    def refusal(self, request: Request, step: Step) -> str | None:
        if step.blocks_for(request.prompt_tokens) + watermark(step) <= step.num_blocks:
            return None
        return f"the prompt of {request.prompt_tokens} tokens can never leave the KV watermark (1%) free"


def watermark(step: Step) -> int:
    return int(_WATERMARK * step.num_blocks)


def decode_with_room(step: Step) -> bool:
    """Grant all decodes at once, if each is sure to find a free block. Otherwise grant none: false.

    Either way, the step may repeat for as long as a block stays free.
    """
    block = step.growth_blocks
    step.allow_repeat(keep_free=block)
    return step.free_blocks >= step.num_decoding * block and step.decode_all()


def decode_in_order(step: Step, running: Iterable[Request], swap: bool = False) -> None:
    """Each decode needs a free block, even if its last has room. It evicts from the end, then itself."""
    block = step.growth_blocks
    unvisited = list(running)[::-1]
    while unvisited:
        request = unvisited.pop()
        if step.granted(request):
            continue  # it has just been swapped in
        while request.is_decoding and not (step.free_blocks >= block and step.grant(request, 1)):
            step.preempt(unvisited.pop(0) if unvisited else request, swap=swap)
