"""vLLM's V1 scheduler, as of 0.35.0, with the defaults of any release from 0.10 on."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, field_validator

from simkit.core.deployment import Deployment
from simkit.core.errors import InputError
from simkit.core.markers import Flag, Role
from simkit.core.policy import Limits
from simkit.core.schedule.step import Step
from simkit.core.specs.cache import CacheShape, num_attention_groups
from simkit.core.state.kv.settings import KVSettings
from simkit.core.state.request import Request
from simkit.policies.declarations import BUDGETS, ON_OFF, PROMPT_CAPS, SEATS, VLLM_SERVE
from simkit.policies.engines.preset import MAX_BLOCK_SIZE, MAX_POOL_TOKENS, Preset
from simkit.policies.engines.vllm_modes import Microbatches
from simkit.policies.engines.vllm_planner import VLLMPlanner
from simkit.policies.engines.vllm_releases import LATEST, release, release_number, start_up_caveats
from simkit.policies.parts import UNLIMITED

_GIB = 2**30
_LARGEST_GRAPH = Flag(
    aliases=("compilation_config.max_cudagraph_capture_size", "compilation_config.max_capture_size")
)


class VLLM(Preset):
    """vLLM V1: running requests in order of admission, then the queue, all under one token budget."""

    launch_command = VLLM_SERVE
    kv_defaults: ClassVar[Mapping[str, object]] = {
        "block_size": 64,
        "gpu_memory_utilization": 1.0,
        "enable_prefix_caching": True,
    }
    kv_names: ClassVar[Mapping[str, str]] = {key: key for key in kv_defaults}

    version: str = Field(LATEST, description="The release whose defaults and memory overheads apply.")
    max_num_seqs: Annotated[int | None, Role.SEATS, SEATS, Flag()] = Field(
        None, ge=1, description="Seats. Default: 1024 from the H100 up, else 256."
    )
    max_num_batched_tokens: Annotated[int | None, Role.BUDGET, BUDGETS, Flag()] = Field(
        None,
        ge=1,
        description="The token budget. Default: 16384 on a B200, 8192 on an H100 or H200, else 2048.",
    )
    enable_chunked_prefill: Annotated[bool, Role.CHUNKING, ON_OFF, Flag()] = Field(
        True, description="Cut prompts to the budget."
    )
    long_prefill_token_threshold: Annotated[int, Role.PROMPT_CAP, PROMPT_CAPS, Flag()] = Field(
        0, ge=0, description="The most tokens of one prompt in a step, unless it is alone; 0 for no cap."
    )
    scheduling_policy: Annotated[Literal["fcfs", "priority"], Flag()] = Field(
        "fcfs", description="The order of queue and evictions."
    )
    scheduler_reserve_full_isl: Annotated[bool, Flag()] = Field(
        True, description="Admit only when the whole prompt fits, not just a chunk. Off before 0.19."
    )
    watermark: Annotated[float, Role.HEADROOM, Flag()] = Field(
        0.0, ge=0, lt=1, description="The share of the pool that an admission must leave free."
    )
    async_scheduling: Annotated[bool, Flag()] = Field(
        True, description="Plan each step while the one before it runs. Off before 0.14."
    )
    performance_mode: Annotated[Literal["balanced", "throughput"], Flag()] = Field(
        "balanced", description="throughput doubles the default seats and budget."
    )
    block_size: int | None = Field(None, ge=1, le=MAX_BLOCK_SIZE, description="Sets kv_cache.block_size.")
    gpu_memory_utilization: float | None = Field(
        None, gt=0, le=1, description="Sets kv_cache.gpu_memory_utilization."
    )
    enable_prefix_caching: bool | None = Field(None, description="Sets kv_cache.enable_prefix_caching.")
    num_gpu_blocks_override: Annotated[int | None, Flag()] = Field(
        None, ge=1, le=MAX_POOL_TOKENS, description="The pool in vLLM's blocks."
    )
    kv_cache_memory_bytes: Annotated[int | None, Flag()] = Field(
        None, ge=1, le=2**50, description="The pool in bytes on each GPU."
    )
    max_cudagraph_capture_size: Annotated[int | None, _LARGEST_GRAPH] = Field(
        None,
        ge=0,
        le=65_536,
        description="The largest CUDA graph, in tokens. Default: twice the seats, up to 512.",
    )
    enforce_eager: Annotated[bool, Flag()] = Field(False, description="Capture no CUDA graphs.")

    pp_microbatch_min_tokens: Annotated[int, Flag()] = Field(
        4096, ge=0, description="A pipeline spreads prompts over batches of at least this size; 0 for never."
    )

    _max_model_len: int = UNLIMITED
    _microbatches: Microbatches | None = None

    @field_validator("version", mode="before")
    @classmethod
    def _check_version(cls, version: object) -> object:
        release_number(version)
        return version

    def resolve(self, deployment: Deployment) -> Self:
        context, defaults = deployment.max_model_len, release(self.version)
        budget, seats = _server_defaults(deployment, defaults.has_blackwell_budget)
        if self.performance_mode == "throughput":
            budget, seats = 2 * budget, 2 * seats
        if not self.enable_chunked_prefill:
            budget = max(budget, context or UNLIMITED)
        budget = self.max_num_batched_tokens or min(
            budget, (self.max_num_seqs or seats) * (context or UNLIMITED)
        )
        seats = self.max_num_seqs or min(seats, budget)

        if budget < seats:
            message = (
                f"vLLM needs a budget of at least max_num_seqs ({seats}). Raise it, or lower max_num_seqs."
            )
            raise InputError(message, ("max_num_batched_tokens",))
        if not self.enable_chunked_prefill and budget < (context or UNLIMITED):
            message = (
                "without chunked prefill, vLLM needs a budget of at least max_model_len "
                f"({context or 'unlimited'}). Raise it, or set a lower max_model_len."
            )
            raise InputError(message, ("max_num_batched_tokens",))
        if self.enable_chunked_prefill and self.long_prefill_token_threshold > (context or UNLIMITED):
            message = f"vLLM refuses a cap above max_model_len ({context}). Lower it."
            raise InputError(message, ("long_prefill_token_threshold",))
        resolved: Self = self.model_copy(update={"max_num_seqs": seats, "max_num_batched_tokens": budget})
        # Through its dict, so that the release's defaults do not count as options that the user chose.
        for name in {"async_scheduling", "scheduler_reserve_full_isl"} - self.model_fields_set:
            vars(resolved)[name] = getattr(defaults, name)
        of_release = {key: getattr(defaults, key) for key in ("block_size", "gpu_memory_utilization")}
        vars(resolved)["kv_defaults"] = {**type(self).kv_defaults, **of_release}
        resolved._pool = self._given_pool(deployment)
        resolved._max_model_len = context or UNLIMITED
        if (
            deployment.pipeline_parallel_size > 1
            and self.enable_chunked_prefill
            and self.pp_microbatch_min_tokens
        ):
            resolved._microbatches = Microbatches(self.pp_microbatch_min_tokens, resolved.async_scheduling)
        return resolved

    def _given_pool(self, deployment: Deployment) -> Mapping[str, object]:
        if self.num_gpu_blocks_override:
            groups = num_attention_groups(deployment.model) if deployment.model else 1
            if self.num_gpu_blocks_override < groups:
                message = f"this model needs {groups} blocks for one block of tokens. Raise it."
                raise InputError(message, ("num_gpu_blocks_override",))
            return {"num_blocks": self.num_gpu_blocks_override // groups}
        return {"memory_bytes": self.kv_cache_memory_bytes} if self.kv_cache_memory_bytes else {}

    def profile(self, deployment: Deployment) -> Deployment:
        return replace(
            deployment,
            max_num_seqs=self.max_num_seqs or deployment.max_num_seqs,
            max_num_batched_tokens=self.max_num_batched_tokens or deployment.max_num_batched_tokens,
            max_cudagraph_capture_size=0 if self.enforce_eager else self.max_cudagraph_capture_size,
            overheads=release(self.version).overheads,
            engine="vllm",
        )

    def cache_caveats(
        self, deployment: Deployment, kv_cache: KVSettings, cache: CacheShape, kv_bytes: int | None
    ) -> list[str]:
        return list(start_up_caveats(self.version, deployment, kv_cache, cache, kv_bytes))

    def limits(self) -> Limits:
        return Limits(self.max_num_seqs, self.max_num_batched_tokens)

    def is_async(self) -> bool:
        return self.async_scheduling

    @property
    def _is_fcfs(self) -> bool:
        return self.scheduling_policy != "priority"

    def rank(self, request: Request) -> float | None:
        return None if self._is_fcfs else request.priority

    def plan(self, step: Step) -> None:
        self._plain_plan()(step)

    def _plain_plan(self) -> Callable[[Step], None]:
        return VLLMPlanner(
            budget=int(self.max_num_batched_tokens or UNLIMITED),
            seats=int(self.max_num_seqs or UNLIMITED),
            cap=int(self.long_prefill_token_threshold),
            by_priority=self.scheduling_policy == "priority",
            is_chunked=bool(self.enable_chunked_prefill),
            reserves_prompt=bool(self.scheduler_reserve_full_isl),
            watermark=float(self.watermark),
            max_model_len=int(self._max_model_len),
            microbatches=self._microbatches,
        ).plan


def _server_defaults(deployment: Deployment, has_blackwell_budget: bool) -> tuple[int, int]:
    """The budget and seats of `vllm serve`."""
    gpu = deployment.gpu
    if gpu is not None and has_blackwell_budget and gpu.memory_bytes >= 160 * _GIB:
        return 16384, 1024
    if (
        gpu is not None
        and gpu.memory_bytes >= 70 * _GIB
        and not any(n in gpu.name.lower() for n in ("a100", "gb10"))
    ):
        return 8192, 1024
    return 2048, 256
