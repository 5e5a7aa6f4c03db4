"""vLLM's V0 scheduler, as of 0.6.3.post1."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import inf
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, PrivateAttr

from simkit.core.deployment import Deployment
from simkit.core.errors import InputError
from simkit.core.markers import Flag, Role
from simkit.core.policy import Limits
from simkit.core.schedule.step import Step
from simkit.core.specs.gpu import GIB
from simkit.core.state.request import Request
from simkit.policies.declarations import BUDGETS, ON_OFF, SEATS, VLLM_SERVE
from simkit.policies.engines.preset import MAX_POOL_TOKENS
from simkit.policies.engines.watermarked import Watermarked, decode_in_order, decode_with_room, watermark
from simkit.policies.parts import UNLIMITED, admit, continue_prompts, overlong, prefill_whole

_LONG_CONTEXT = 32_768
_NANOSECOND = 1e-9
_CHUNKING = Flag(off="--enable-chunked-prefill=False")


@dataclass(slots=True)
class _State:
    host_tokens: float = inf
    swapped: list[Request] = field(default_factory=list)  # in the order in which they left
    prefill_start_s: float | None = None  # of the last plan, if it admitted prompts
    prefill_latency_s: float = 0.0


class VLLMV0(Watermarked):
    """vLLM V0: whole prompts go first, in steps of their own, while all decodes stall."""

    launch_command = replace(
        VLLM_SERVE,
        title="vLLM V0",
        flags={**VLLM_SERVE.flags, "kv_cache_dtype": Flag(values={"fp8": "fp8"})},
        has_negations=False,
    )
    kv_defaults: ClassVar[Mapping[str, object]] = {"block_size": 16, "gpu_memory_utilization": 0.9}
    kv_names: ClassVar[Mapping[str, str]] = {
        **Watermarked.kv_names,
        "enable_prefix_caching": "enable_prefix_caching",
        "num_gpu_blocks_override": "num_blocks",
    }

    max_num_seqs: Annotated[int, Role.SEATS, SEATS, Flag()] = Field(256, ge=1, description="Seats.")
    max_num_batched_tokens: Annotated[int | None, Role.BUDGET, BUDGETS, Flag()] = Field(
        None,
        ge=1,
        description="The token budget. Default: 512 if chunked, else max_model_len and at least 2048.",
    )
    enable_chunked_prefill: Annotated[bool | None, Role.CHUNKING, ON_OFF, _CHUNKING] = Field(
        None,
        description="Decodes first, then prompts cut to the budget. Default: on for contexts above 32,768 "
        "without a sliding window.",
    )
    preemption_mode: Annotated[Literal["recompute", "swap"], Role.PREEMPTION, Flag()] = Field(
        "recompute", description="Whether an evicted request's KV is computed again, or moved to the host."
    )
    swap_space: Annotated[float, Flag()] = Field(
        4.0, ge=0, le=1e6, description="Host memory for swapping, in GiB per GPU."
    )
    scheduler_delay_factor: Annotated[float, Role.WINDOW, Flag()] = Field(
        0.0, ge=0, description="Let prompts gather for this many times the last prefill's duration."
    )
    enable_prefix_caching: bool | None = Field(None, description="Sets kv_cache.enable_prefix_caching.")
    num_gpu_blocks_override: Annotated[int | None, Role.POOL_SIZE, Flag()] = Field(
        None, ge=1, le=MAX_POOL_TOKENS, description="Sets kv_cache.num_blocks."
    )

    _state: _State = PrivateAttr(default_factory=_State)

    def resolve(self, deployment: Deployment) -> Self:
        context, model = deployment.max_model_len, deployment.model
        is_chunked = self.enable_chunked_prefill
        if is_chunked is None:
            is_chunked = (context or 0) > _LONG_CONTEXT and not (model and model.sliding_window)
        budget = self.max_num_batched_tokens or (512 if is_chunked else context and max(context, 2048))
        if budget and context and budget < context and not is_chunked:
            message = (
                f"without chunked prefill, vLLM V0 needs a budget of at least max_model_len ({context}). "
                "Raise it, set a lower max_model_len, or turn on enable_chunked_prefill."
            )
            raise InputError(message, ("max_num_batched_tokens",))
        if budget and budget < self.max_num_seqs:
            message = (
                f"vLLM V0 needs a budget of at least max_num_seqs ({self.max_num_seqs}), and has {budget}. "
                "Raise it, or lower max_num_seqs."
            )
            raise InputError(message, ("max_num_batched_tokens",))
        resolved: Self = self.model_copy(
            update={"enable_chunked_prefill": is_chunked, "max_num_batched_tokens": budget}
        )
        if model is not None:
            token_bytes = model.kv_bytes_per_token_per_gpu(deployment.tensor_parallel_size)
            resolved._state = _State(host_tokens=self.swap_space * GIB / token_bytes)
        return resolved

    def profile(self, deployment: Deployment) -> Deployment:
        budget = self.max_num_batched_tokens or deployment.max_num_batched_tokens
        return replace(
            deployment, max_num_seqs=self.max_num_seqs, max_num_batched_tokens=budget, engine="vllm_v0"
        )

    def limits(self) -> Limits:
        return Limits(self.max_num_seqs, self.max_num_batched_tokens)

    def refusal(self, request: Request, step: Step) -> str | None:
        budget = UNLIMITED if self.enable_chunked_prefill else self.max_num_batched_tokens or UNLIMITED
        return overlong(request, budget, "max_num_batched_tokens") or super().refusal(request, step)

    def plan(self, step: Step) -> None:
        budget, num_running = self.max_num_batched_tokens or UNLIMITED, len(step.running)
        swapped = self._still_swapped() if self.preemption_mode == "swap" else []
        is_delayed = self.scheduler_delay_factor > 0 and self._is_delayed(step)
        may_admit = not (swapped or is_delayed)

        if may_admit and not self.enable_chunked_prefill:
            prefill_whole(step, self.max_num_seqs, budget, watermark(step))
        if not step.num_chunks:
            self._run(step, budget)
            if step.preempted:
                step.stop("kv")
            elif swapped:
                _swap_in(step, swapped, budget)
            elif may_admit and self.enable_chunked_prefill and step.waiting.head is not None:
                admit(step, self.max_num_seqs, budget, watermark=watermark(step))
        if self.scheduler_delay_factor and not swapped and len(step.running) > num_running:
            self._state.prefill_start_s = step.now_s

    def _run(self, step: Step, budget: int) -> None:
        """The running requests: decodes, then started prompts."""
        if not decode_with_room(step):
            is_swap = self.preemption_mode == "swap"
            decode_in_order(step, sorted(step.running, key=_is_prompt), is_swap)
            if is_swap and step.preempted:
                self._swap_out(step)
        if step.prefilling:
            continue_prompts(step, budget)

    def _is_delayed(self, step: Step) -> bool:
        state, head = self._state, step.waiting.head
        if state.prefill_start_s is not None:
            state.prefill_latency_s, state.prefill_start_s = step.now_s - state.prefill_start_s, None
        if head is None or not step.running:
            return False
        # The oldest must have waited strictly longer than the delay.
        if step.wait_until(
            head.arrival_s + self.scheduler_delay_factor * state.prefill_latency_s + _NANOSECOND
        ):
            step.stop("window")
            return True
        return False

    def _still_swapped(self) -> list[Request]:
        """Less those that are back, and those that their clients have cancelled."""
        state = self._state
        if state.swapped:
            state.swapped = [
                request for request in state.swapped if request.backlog and not request.is_running
            ]
        return state.swapped

    def _swap_out(self, step: Step) -> None:
        state = self._state
        state.swapped += [request for request in step.preempted if request.backlog]
        blocks = sum(step.blocks_for(request.computed_tokens) for request in state.swapped)
        if blocks / step.growth_blocks * step.block_size > state.host_tokens:
            raise InputError(
                f"vLLM V0 would abort at {step.now_s:.1f} s: swap_space ({self.swap_space:g} GiB) is full. "
                "Raise it, or set preemption_mode: recompute."
            )


def _swap_in(step: Step, swapped: list[Request], budget: int) -> None:
    for request in swapped:
        if step.num_tokens >= budget:
            return step.stop("budget")
        if not step.fits(request, keep_free=watermark(step) if step.running else 0):
            return step.stop("kv")
        step.grant(request, min(request.backlog, budget - step.num_tokens))
    return None


def _is_prompt(request: Request) -> bool:
    return request.backlog > 0 and not request.is_decoding
