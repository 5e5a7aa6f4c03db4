"""Text Generation Inference's router, as of 3.3.6."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, ClassVar, Self

from pydantic import Field, PrivateAttr, model_validator

from simkit.core.deployment import Deployment
from simkit.core.errors import InputError
from simkit.core.markers import Flag, LaunchCommand, Role, Search
from simkit.core.policy import Limits
from simkit.core.schedule.step import Step
from simkit.core.specs.layers.mlp import SharedExperts
from simkit.core.state.request import Request
from simkit.policies.declarations import BUDGETS
from simkit.policies.engines.output_caps import OutputCaps
from simkit.policies.engines.preset import MAX_POOL_TOKENS, Preset, pool_of, profiled
from simkit.policies.parts import (
    UNLIMITED,
    admit,
    continue_prompts,
    decode_evicting,
    overlong,
    prefill_whole,
    shortlist,
)

_FALLBACK_PREFILL_TOKENS = 4096
WIGGLE_ROOM = 0.9
"""The part of `cuda_memory_fraction` that TGI fills."""


def _variable(name: str) -> Flag:
    return Flag(variable=name, values={True: "1", False: "0"})


@dataclass(slots=True)
class _State:
    last_prefill: int = 0  # the decode index at that time
    owes_decode: bool = False


class TGI(Preset):
    """TGI: KV is allocated for 1,024 output tokens at most; prompts are chunked, or batched by a ratio."""

    launch_command = LaunchCommand(
        "TGI",
        "text-generation-launcher --model-id MODEL",
        {
            "tensor_parallel_size": Flag("--num-shard"),
            "dtype": Flag(values={"bf16": "bfloat16", "fp16": "float16"}),
            "quantization": Flag("--quantize", values={"fp8": "fp8", "int8": "eetq"}),
            "kv_cache_dtype": Flag(values={"fp8": "fp8_e4m3fn"}),
        },
    )
    kv_defaults: ClassVar[Mapping[str, object]] = {
        "block_size": 1,
        "gpu_memory_utilization": WIGGLE_ROOM,
        "enable_prefix_caching": True,
    }
    kv_names: ClassVar[Mapping[str, str]] = {"prefix_caching": "enable_prefix_caching"}

    max_concurrent_requests: Annotated[int, Search([128, 512, 2048]), Flag()] = Field(
        128, ge=1, description="The most requests that run or wait. Any more are rejected."
    )
    max_batch_prefill_tokens: Annotated[int | None, Role.BUDGET, BUDGETS, Flag()] = Field(
        None,
        ge=1,
        description="The token budget. Default: what the GPUs compute in a second at peak, else 4096.",
    )
    prefill_chunking: Annotated[bool, Role.CHUNKING, _variable("PREFILL_CHUNKING")] = Field(
        True, description="Cut prompts to the budget and mix them with decodes (TGI's PREFILL_CHUNKING)."
    )
    waiting_served_ratio: Annotated[float, Role.MIN_BATCH, Flag()] = Field(
        0.3,
        ge=0,
        le=1e6,
        description="Without chunking: a prefill needs this many prompts per running request.",
    )
    max_waiting_tokens: Annotated[int, Role.WINDOW, Flag()] = Field(
        20, ge=0, description="Without chunking: the count of decode steps that waives the ratio."
    )
    max_batch_size: Annotated[int | None, Role.OPTIONAL_SEATS, Flag()] = Field(
        None, ge=1, description="Without chunking: seats. Default: no limit."
    )
    max_input_tokens: Annotated[int | None, Flag(aliases=("--max-input-length",))] = Field(
        None, ge=1, description="Longer prompts are rejected."
    )
    max_total_tokens: Annotated[int | None, Flag()] = Field(
        None, ge=1, description="A request whose prompt + max_tokens is above this is rejected."
    )
    max_batch_total_tokens: Annotated[int | None, Role.POOL_SIZE, Flag()] = Field(
        None,
        ge=1,
        le=MAX_POOL_TOKENS,
        description="The KV pool, in blocks of one token. Default: what memory holds.",
    )
    cuda_memory_fraction: Annotated[float | None, Flag()] = Field(
        None, gt=0, le=1, description="Sets kv_cache.gpu_memory_utilization to 0.9 of this."
    )
    generation_length: int = Field(
        1024,
        ge=1,
        description="The most output that one admission covers; a request then queues again. Fixed in TGI.",
    )
    prefix_caching: Annotated[bool | None, _variable("PREFIX_CACHING")] = Field(
        None, description="Sets kv_cache.enable_prefix_caching (TGI's PREFIX_CACHING)."
    )

    _state: _State = PrivateAttr(default_factory=_State)

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        self._require("max_input_tokens", "max_total_tokens", margin=1)
        self._require("max_total_tokens", "max_batch_total_tokens")
        self._require("max_batch_prefill_tokens", "max_batch_total_tokens")
        return self

    def resolve(self, deployment: Deployment) -> Self:
        budget = self.max_batch_prefill_tokens or min(
            _second_of_compute(deployment) or _FALLBACK_PREFILL_TOKENS,
            deployment.model.max_model_len if deployment.model else UNLIMITED,
            self.max_batch_total_tokens or UNLIMITED,
        )
        resolved: Self = self.model_copy(update={"max_batch_prefill_tokens": budget})
        if not self.prefill_chunking:
            resolved._require("max_input_tokens", "max_batch_prefill_tokens")
        return resolved

    def kv_options(self) -> Mapping[str, object]:
        options = dict(super().kv_options())
        if self.cuda_memory_fraction is not None:
            options["gpu_memory_utilization"] = self.cuda_memory_fraction * WIGGLE_ROOM
        if self.max_batch_total_tokens is not None:
            options |= pool_of(self.max_batch_total_tokens, 1, "max_batch_total_tokens")
        return options

    def profile(self, deployment: Deployment) -> Deployment:
        return profiled(deployment, self.max_concurrent_requests, self.max_batch_prefill_tokens, "tgi")

    def limits(self) -> Limits:
        # The budget is rounded up to blocks, whose size is not one of the options.
        return Limits(num_seqs=None if self.prefill_chunking else self.max_batch_size)

    def reservation(self, request: Request) -> int:
        return self._caps.reservation(request)

    def reserves_output(self) -> bool:
        return True

    def refusal(self, request: Request, step: Step) -> str | None:
        prompt, total = request.prompt_tokens, request.prompt_tokens + request.max_tokens
        if step.num_requests >= self.max_concurrent_requests:
            return f"TGI was overloaded: it held max_concurrent_requests ({self.max_concurrent_requests})"
        if prompt > (self.max_input_tokens or prompt):
            return f"the prompt of {prompt} tokens exceeds max_input_tokens ({self.max_input_tokens})"
        if total > (self.max_total_tokens or total):
            return f"prompt + max_tokens of {total} tokens exceeds max_total_tokens ({self.max_total_tokens})"
        return (
            None
            if self.prefill_chunking
            else overlong(request, self._budget(step), "max_batch_prefill_tokens")
        )

    def plan(self, step: Step) -> None:
        state, caps = self._state, self._caps
        caps.requeue(step)
        seated = len(step.running) + len(step.preempted)
        repeats = self._mix(step, state) if self.prefill_chunking else self._alternate(step, state)
        for request in step.running[seated - len(step.preempted) :]:
            caps.watch(request, step)
        step.allow_repeat(min(repeats, caps.steps_to_next(step)))

    @cached_property
    def _caps(self) -> OutputCaps:
        return OutputCaps(self.generation_length)

    def _mix(self, step: Step, state: _State) -> int:
        """Prompts join the running batch, in every other step at most. Returns how often it may repeat."""
        decode_evicting(step)
        owes_decode, state.owes_decode = state.owes_decode, False
        if not step.prefilling and step.waiting.head is None:
            return UNLIMITED
        budget = self._budget(step)
        continue_prompts(step, budget)
        if owes_decode and step.num_tokens:
            step.stop("busy")
            return 1
        # The prefill that wakes an idle engine may be followed by a second.
        is_busy, num_running = step.num_tokens > 0, len(step.running)
        admit(step, UNLIMITED, budget)
        state.owes_decode = is_busy and len(step.running) > num_running
        return UNLIMITED

    def _alternate(self, step: Step, state: _State) -> int:
        """A prefill of its own if enough prompts wait, and else a decode step."""
        repeats = UNLIMITED
        if step.prefilling or step.waiting.head is not None:
            if state.owes_decode and step.num_decoding:
                step.stop("busy")
                repeats = 1
            elif (steps_to_wait := self._steps_to_wait(step, state)) > 0:
                repeats = steps_to_wait
            else:
                # The prefill that wakes an idle engine may be followed by a second.
                owes_decode = step.num_decoding > 0
                prefill_whole(step, self.max_batch_size or UNLIMITED, self._budget(step))
                if step.num_chunks:
                    state.last_prefill, state.owes_decode = step.decode_index, owes_decode
                    return 1
        state.owes_decode = False
        decode_evicting(step)
        return repeats

    def _steps_to_wait(self, step: Step, state: _State) -> int:
        """Decode steps until the minimum is waived, if the batch that could be formed is short of it."""
        steps = self.max_waiting_tokens - (1 + step.decode_index - state.last_prefill)
        # TGI multiplies in single precision, where products such as 90 x 0.7 do not fall short.
        minimum = int(len(step.running) * self.waiting_served_ratio + 1e-6)
        if steps <= 0 or minimum <= 1 or step.prefilling or not step.num_decoding:
            return 0
        if len(step.waiting) < minimum:
            step.stop("window")
            return steps
        left, seats = self._budget(step), self.max_batch_size or UNLIMITED
        for size, request in enumerate(shortlist(step, seats, self.reservation), 1):
            left -= request.backlog - step.cached_tokens(request)
            if left < 0:
                step.stop("budget")
                break
            if size >= minimum:
                return 0
        return steps

    def _budget(self, step: Step) -> int:
        return -(-(self.max_batch_prefill_tokens or UNLIMITED) // step.block_size) * step.block_size

    def _require(self, smaller: str, larger: str, margin: int = 0) -> None:
        value, bound = getattr(self, smaller), getattr(self, larger)
        if value is not None and bound is not None and value + margin > bound:
            relation = "below" if margin else "at most"
            message = f"TGI needs this to be {relation} {larger} ({bound}). Lower it, or raise that."
            raise InputError(message, (smaller,))


def _second_of_compute(deployment: Deployment) -> int | None:
    """The tokens of one second at the peak rate, by the launcher's count of a token's FLOPs."""
    model, gpu = deployment.model, deployment.gpu
    if model is None or gpu is None:
        return None
    experts = model.experts
    mlp_width = model.intermediate_size
    if experts is not None:
        shared = model.commonest(SharedExperts)
        mlp_width = experts.experts_per_token * experts.intermediate_size
        mlp_width += shared.intermediate_size if shared else 0
    width = (3 * model.num_heads + 2 * model.num_kv_heads) * model.head_dim + 3 * mlp_width
    flops = 2 * width * model.hidden_size * model.num_layers
    tokens = int(gpu.peak_flops("bf16") * deployment.tensor_parallel_size / flops)
    return tokens if tokens > 100 else None
