"""SGLang's scheduler, as of 1.0.1."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from simkit.core.cost import CostModel
from simkit.core.deployment import Deployment
from simkit.core.errors import InputError
from simkit.core.markers import Flag, LaunchCommand, Role
from simkit.core.policy import Limits
from simkit.core.schedule.step import Step
from simkit.core.state.kv.settings import KVSettings
from simkit.core.state.request import Request
from simkit.policies.declarations import BUDGETS, ON_OFF, SEATS, TORCH_DTYPE
from simkit.policies.engines.preset import MAX_BLOCK_SIZE, MAX_POOL_TOKENS, Preset, profiled
from simkit.policies.engines.sglang_scheduler.loop import Scheduler
from simkit.policies.engines.sglang_scheduler.prefill import queue_full
from simkit.policies.engines.sglang_scheduler.settings import MOST_SEATS, Settings
from simkit.policies.parts import UNLIMITED

RANKS_CONSERVATIVENESS = 0.3
"""With attention ranks, SGLang multiplies its flag by this."""
_SPECULATIVE_SEATS = 48
_BY_MEMORY = (
    # Below this many GiB: chunked_prefill_size, and the largest CUDA graph on up to 3 GPUs and on more.
    (20, 2048, 8, 8),
    (35, 4096, 24, 80),
    (60, 4096, 32, 160),
    (160, 8192, 256, 512),
    (UNLIMITED, 16384, 512, 512),
)


class SGLang(Preset):
    """SGLang: prefill first, admitting against a falling estimate of the output still to come."""

    launch_command = LaunchCommand(
        "SGLang",
        "python -m sglang.launch_server --model-path MODEL",
        {
            "tensor_parallel_size": Flag("--tp-size", aliases=("--tp", "--tensor-parallel-size")),
            "pipeline_parallel_size": Flag("--pp-size", aliases=("--pp", "--pipeline-parallel-size")),
            "expert_parallel_size": Flag("--ep-size", aliases=("--ep", "--expert-parallel-size")),
            "max_model_len": Flag("--context-length"),
            "dtype": TORCH_DTYPE,
            "quantization": Flag(values={"fp8": "fp8"}),
            "kv_cache_dtype": Flag(values={"fp8": "fp8_e4m3", "nvfp4": "nvfp4", "bf16": "bf16"}),
        },
    )
    has_radix_tree = withholds_tokens = True
    kv_defaults: ClassVar[Mapping[str, object]] = {"block_size": 1, "enable_prefix_caching": True}
    kv_names: ClassVar[Mapping[str, str]] = {"page_size": "block_size"}

    chunked_prefill_size: Annotated[int | None, Role.BUDGET, BUDGETS, Flag()] = Field(
        None,
        ge=-1,
        description="The budget of a prefill step; -1 for no chunking. Default: 2048 to 16384, by GPU.",
    )
    max_prefill_tokens: Annotated[int, Flag()] = Field(
        16384,
        ge=1,
        description="Without chunking: the budget of a prefill step. It spares the first prompt.",
    )
    enable_mixed_chunk: Annotated[bool, Role.MIXING, ON_OFF, Flag()] = Field(
        False, description="Add the decodes to chunked prefill steps."
    )
    schedule_policy: Annotated[Literal["fcfs", "lpm", "lof"], Flag()] = Field(
        "fcfs", description="The queue's order: arrival, longest cached prefix, or longest output limit."
    )
    schedule_conservativeness: Annotated[float, Role.HEADROOM, Flag()] = Field(
        1.0, ge=0, description="Scales the memory set aside for running requests' output."
    )
    max_running_requests: Annotated[int | None, Role.SEATS, SEATS, Flag()] = Field(
        None, ge=1, description="Seats. Default: 2048 to 4096, by the pool's size; 48 with speculation."
    )
    max_queued_requests: Annotated[int | None, Flag()] = Field(
        None, ge=1, description="The most requests that wait; more are rejected. Default: no limit."
    )
    prefill_max_requests: Annotated[int | None, Role.PREFILL_SEATS, Flag()] = Field(
        None, ge=1, description="The most prompts in a step. Default: no limit."
    )
    enable_priority_scheduling: Annotated[bool, Flag()] = Field(
        False, description="Serve higher priorities first, and let them take the seats of much lower ones."
    )
    schedule_low_priority_values_first: Annotated[bool, Flag()] = Field(
        False, description="With priorities: smaller values are more urgent, as under the other policies."
    )
    priority_scheduling_preemption_threshold: Annotated[int, Flag()] = Field(
        10, ge=0, description="A request takes the seat of one whose priority differs by more than this."
    )
    scheduler_recv_interval: Annotated[int, Flag()] = Field(
        1, ge=1, description="While it only decodes, take in new requests once in this many steps."
    )
    disable_overlap_schedule: Annotated[bool, Flag()] = Field(
        False, description="Plan each step only when the one before has ended."
    )
    disable_radix_cache: Annotated[bool | None, Flag()] = Field(
        None, description="Sets kv_cache.enable_prefix_caching, inverted."
    )
    page_size: Annotated[int | None, Flag()] = Field(
        None, ge=1, le=MAX_BLOCK_SIZE, description="Sets kv_cache.block_size."
    )
    mem_fraction_static: Annotated[float | None, Flag()] = Field(
        None,
        gt=0,
        le=1,
        description="The share of GPU memory for weights and KV. Default: by GPU and budget.",
    )
    max_total_tokens: Annotated[int | None, Flag()] = Field(
        None, ge=1, le=MAX_POOL_TOKENS, description="An upper bound on the KV pool, in tokens."
    )

    _context: int = UNLIMITED

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.enable_priority_scheduling and self.schedule_policy == "lpm":
            message = "SGLang takes priorities only with fcfs or lof. Choose one of those, or turn them off."
            raise InputError(message, ("schedule_policy",))
        return self

    def resolve(self, deployment: Deployment) -> Self:
        default_size, ranks = _gpu_defaults(deployment)[0], deployment.data_parallel_size
        size = default_size // ranks if self.chunked_prefill_size is None else self.chunked_prefill_size
        resolved: Self = self.model_copy(update={"chunked_prefill_size": size})
        # Through its dict, so that these defaults do not count as options that the user chose.
        if ranks > 1 and "schedule_conservativeness" not in self.model_fields_set:
            vars(resolved)["schedule_conservativeness"] = RANKS_CONSERVATIVENESS
        if deployment.speculation is not None and self.max_running_requests is None:
            vars(resolved)["max_running_requests"] = max(_SPECULATIVE_SEATS // ranks, 1)
        if deployment.pipeline_parallel_size > 1:
            vars(resolved)["disable_overlap_schedule"] = True
        resolved._context = deployment.max_model_len or UNLIMITED
        deployment = resolved.profile(deployment)
        fraction = self.mem_fraction_static or _static_fraction(deployment)
        return resolved.sized(
            deployment,
            lambda whole: fraction * whole.total_bytes - whole.weight_bytes - whole.non_torch_bytes,
            is_chosen=self.mem_fraction_static is not None,
            bound="max_total_tokens",
        )

    def kv_options(self) -> Mapping[str, object]:
        if self.disable_radix_cache is None:
            return super().kv_options()
        return {**super().kv_options(), "enable_prefix_caching": not self.disable_radix_cache}

    def check(self, kv_cache: KVSettings, cost_model: CostModel) -> None:
        if self._chunk_size() % kv_cache.block_size:
            message = f"SGLang needs a multiple of the page size ({kv_cache.block_size}). Change either."
            raise InputError(message, ("chunked_prefill_size",))

    def profile(self, deployment: Deployment) -> Deployment:
        return profiled(
            deployment, self.max_running_requests, self._chunk_size() or self.max_prefill_tokens, "sglang"
        )

    def limits(self) -> Limits:
        seats, chunk_size = self.max_running_requests or MOST_SEATS, self._chunk_size()
        return Limits(seats, max(chunk_size, seats) if chunk_size else None)

    def is_async(self) -> bool:
        return not self.disable_overlap_schedule

    @property
    def _is_fcfs(self) -> bool:
        is_ranked = self.schedule_policy == "lof" or self.enable_priority_scheduling
        return not is_ranked and self.scheduler_recv_interval == 1

    def rank(self, request: Request) -> Any:
        return self._scheduler.queue.rank(request)

    def reserves_output(self) -> bool:
        return True

    def refusal(self, request: Request, step: Step) -> str | None:
        most = self.max_queued_requests
        # With priorities, another request may have to make way, so the next plan decides.
        if most and not self.enable_priority_scheduling and step.num_requests - len(step.running) >= most:
            return queue_full(most)
        return None

    def may_refuse(self) -> bool:
        return self.max_queued_requests is not None or type(self).refusal is not SGLang.refusal

    def on_arrival(self, request: Request, step: Step) -> None:
        self._scheduler.on_arrival(request, step)

    def on_leave(self, request: Request, step: Step) -> None:
        self._scheduler.on_leave(request)

    def plan(self, step: Step) -> None:
        self._scheduler.plan(step)

    @cached_property
    def _scheduler(self) -> Scheduler:
        """Made in each replica's copy. pydantic's private attributes are too slow for each plan."""
        return Scheduler(
            Settings(
                chunk_size=self._chunk_size(),
                max_prefill_tokens=max(self.max_prefill_tokens, self._chunk_size()),
                max_prompts=self.prefill_max_requests or UNLIMITED,
                is_mixed=self.enable_mixed_chunk and self._chunk_size() > 0,
                is_overlapped=self.is_async(),
                order=self.schedule_policy,
                conservativeness=self.schedule_conservativeness,
                seats=self.max_running_requests,
                max_queued=self.max_queued_requests,
                context=self._context,
                recv_interval=self.scheduler_recv_interval,
                urgency=self.enable_priority_scheduling
                * (-1 if self.schedule_low_priority_values_first else 1),
                preemption_threshold=self.priority_scheduling_preemption_threshold,
            )
        )

    def _chunk_size(self) -> int:
        """0 without chunking."""
        return max(self.chunked_prefill_size or 0, 0)


def _gpu_defaults(deployment: Deployment) -> tuple[int, int]:
    """`chunked_prefill_size`, and the batch size of the largest CUDA graph."""
    if deployment.gpu is None:
        return 4096, 160
    _, size, *graphs = next(row for row in _BY_MEMORY if deployment.gpu.memory_gib < row[0])
    return size, graphs[deployment.tensor_parallel_size * deployment.data_parallel_size >= 4]


def _static_fraction(deployment: Deployment) -> float:
    """The default `mem_fraction_static`: all but a rough allowance for activations and CUDA graphs."""
    if deployment.gpu is None:
        return 1.0
    _, graph_size = _gpu_defaults(deployment)
    budget = deployment.max_num_batched_tokens * deployment.data_parallel_size
    num_tokens, memory_gib = max(budget, 2048), deployment.gpu.memory_gib
    reserved_gib = (512 + 1.5 * num_tokens + 2 * graph_size + 128 * deployment.num_gpus) / 1024
    return round(1 - max(reserved_gib, 10 if memory_gib > 60 else 0) / memory_gib, 3)
