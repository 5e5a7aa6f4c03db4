"""TensorRT-LLM's in-flight batching: the capacity scheduler, then the micro-batch scheduler."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from heapq import merge
from itertools import chain, islice, takewhile
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, field_validator

from simkit.core.deployment import Deployment
from simkit.core.markers import Flag, LaunchCommand, Role
from simkit.core.policy import Limits, PromptGate
from simkit.core.schedule.step import Step
from simkit.core.state.request import Request
from simkit.policies.declarations import BUDGETS, ON_OFF, SEATS, TORCH_DTYPE
from simkit.policies.engines.chunking import Chunks, equal_progress, first_come, whole
from simkit.policies.engines.preset import MAX_BLOCK_SIZE, MAX_POOL_TOKENS, Preset, profiled
from simkit.policies.engines.rank_balance import RankBalance
from simkit.policies.parts import UNLIMITED, by_arrival, decode_evicting, grant_evicting, overlong, shortlist

_FREE_GPU_MEMORY_FRACTION = 0.9
_MEMORY_FRACTION = Flag(
    "--kv_cache_free_gpu_memory_fraction",
    aliases=("--free_gpu_memory_fraction", "kv_cache_config.free_gpu_memory_fraction"),
)


@dataclass(slots=True)
class _State:
    latest: tuple[float, int] = (0.0, 0)  # the last to arrive of all that have been admitted
    num_waits: int = 0  # steps for which batch waiting has held prompts back
    held_at: int | None = None  # the step from which on it did so, if the last plan did


class TRTLLM(Preset):
    """TensorRT-LLM: a capacity policy picks requests by memory, then a token budget picks the step."""

    launch_command = LaunchCommand(
        "TensorRT-LLM",
        "trtllm-serve MODEL",
        {
            "tensor_parallel_size": Flag("--tp_size", aliases=("--tensor_parallel_size",)),
            "pipeline_parallel_size": Flag("--pp_size", aliases=("--pipeline_parallel_size",)),
            "expert_parallel_size": Flag("--ep_size", aliases=("--moe_expert_parallel_size",)),
            "gpus_per_node": Flag("--gpus_per_node"),
            "max_model_len": Flag("--max_seq_len"),
            "dtype": replace(TORCH_DTYPE, key="dtype"),
            "kv_cache_dtype": Flag(key="kv_cache_config.dtype", values={"fp8": "fp8", "nvfp4": "nvfp4"}),
        },
    )
    kv_defaults: ClassVar[Mapping[str, object]] = {"block_size": 32, "enable_prefix_caching": True}
    kv_names: ClassVar[Mapping[str, str]] = {
        "tokens_per_block": "block_size",
        "enable_block_reuse": "enable_prefix_caching",
    }

    max_batch_size: Annotated[int, Role.SEATS, SEATS, Flag("--max_batch_size")] = Field(
        2048, ge=1, description="Seats."
    )
    max_num_tokens: Annotated[int, Role.BUDGET, BUDGETS, Flag("--max_num_tokens")] = Field(
        8192, ge=1, description="The token budget of a step. Decodes count."
    )
    capacity_scheduler_policy: Annotated[
        Literal["GUARANTEED_NO_EVICT", "MAX_UTILIZATION", "STATIC_BATCH"],
        Role.RESERVATION,
        Flag(key="scheduler_config.capacity_scheduler_policy"),
    ] = Field(
        "GUARANTEED_NO_EVICT",
        description="Reserve KV to the output limit; or pause requests when it runs out; or reserve, and "
        "admit only while nothing generates.",
    )
    enable_chunked_prefill: Annotated[bool, Role.CHUNKING, ON_OFF, Flag("--enable_chunked_prefill")] = Field(
        False, description="Cut prompts to the budget, in whole blocks. Otherwise longer ones are rejected."
    )
    context_chunking_policy: Annotated[
        Literal["FIRST_COME_FIRST_SERVED", "EQUAL_PROGRESS"],
        Flag(key="scheduler_config.context_chunking_policy"),
    ] = Field(
        "FIRST_COME_FIRST_SERVED",
        description="Give each prompt in turn all that it can use, or one block at a time in rotation.",
    )
    batch_wait_timeout_iters: Annotated[int, Flag(key="batch_wait_timeout_iters")] = Field(
        0, ge=0, description="The most steps for which prompts gather while others decode; 0 for none."
    )
    batch_wait_max_tokens_ratio: Annotated[float, Flag(key="batch_wait_max_tokens_ratio")] = Field(
        0.0, ge=0, le=1, description="They stop gathering once they would fill this share of the budget."
    )
    enable_balance: Annotated[bool, Flag(key="attention_dp_config.enable_balance")] = Field(
        False, description="Under data parallelism, hold prompts until all ranks have one."
    )
    timeout_iters: Annotated[int, Flag(key="attention_dp_config.timeout_iters")] = Field(
        50, ge=0, description="The most steps for which a prompt waits for other ranks' prompts."
    )
    batching_wait_iters: Annotated[int, Flag(key="attention_dp_config.batching_wait_iters")] = Field(
        10, ge=0, description="Further steps for which prompts gather, once all ranks have one."
    )
    disable_overlap_scheduler: Annotated[bool, Flag(key="disable_overlap_scheduler")] = Field(
        False, description="Plan each step only when the one before has ended."
    )
    charge_reused_tokens: bool = Field(
        False, description="Count cached prefixes against the budget, as older releases do. Not the engine's."
    )
    tokens_per_block: Annotated[int | None, Flag(key="kv_cache_config.tokens_per_block")] = Field(
        None, ge=1, le=MAX_BLOCK_SIZE, description="Sets kv_cache.block_size. A power of two."
    )
    enable_block_reuse: Annotated[bool | None, Flag(key="kv_cache_config.enable_block_reuse")] = Field(
        None, description="Sets kv_cache.enable_prefix_caching."
    )
    free_gpu_memory_fraction: Annotated[float | None, _MEMORY_FRACTION] = Field(
        None,
        gt=0,
        le=1,
        description="The KV pool's share of what weights and activations leave. Default: 0.9.",
    )
    max_tokens: Annotated[int | None, Flag(key="kv_cache_config.max_tokens")] = Field(
        None, ge=1, le=MAX_POOL_TOKENS, description="An upper bound on the KV pool, in tokens."
    )

    @field_validator("capacity_scheduler_policy", "context_chunking_policy", mode="before")
    @classmethod
    def _accept_lower_case(cls, name: object) -> object:
        return name.upper() if isinstance(name, str) else name

    @field_validator("tokens_per_block")
    @classmethod
    def _check_power_of_two(cls, size: int | None) -> int | None:
        if size is not None and size.bit_count() != 1:
            raise ValueError(f"TensorRT-LLM needs a power of two, such as 32, not {size}.")
        return size

    def resolve(self, deployment: Deployment) -> Self:
        fraction = self.free_gpu_memory_fraction or _FREE_GPU_MEMORY_FRACTION
        return self.sized(
            self.profile(deployment),
            lambda memory: fraction * (memory.kv_bytes + memory.graph_bytes),
            is_chosen=self.free_gpu_memory_fraction is not None,
            bound="max_tokens",
        )

    def profile(self, deployment: Deployment) -> Deployment:
        return profiled(deployment, self.max_batch_size, self.max_num_tokens, "trtllm")

    def prompt_gate(self, deployment: Deployment) -> PromptGate | None:
        if not self.enable_balance:
            return None
        return RankBalance(self.timeout_iters, self.batching_wait_iters, self.max_batch_size)

    def limits(self) -> Limits:
        return Limits(self.max_batch_size, self.max_num_tokens)

    def is_async(self) -> bool:
        return not self.disable_overlap_scheduler

    def rank(self, request: Request) -> float | None:
        """A paused request keeps its place among the others."""
        return 0

    def reservation(self, request: Request) -> int:
        if self.capacity_scheduler_policy == "MAX_UTILIZATION":
            return request.length
        return request.prompt_tokens + request.max_tokens

    @property
    def _refuses_by_size(self) -> bool:
        return True

    def refusal(self, request: Request, step: Step) -> str | None:
        return None if self._is_chunked(step) else overlong(request, self.max_num_tokens, "max_num_tokens")

    def plan(self, step: Step) -> None:
        state, is_greedy = self._state, self.capacity_scheduler_policy == "MAX_UTILIZATION"
        head = step.waiting.head
        if is_greedy and head is not None and by_arrival(head) < state.latest and not self._is_chunked(step):
            prompts: Iterable[Request] | None = self._decode_in_turn(step)
        else:
            prompts = None
            decode_evicting(step, _latest_arrived)
            step.allow_repeat()
        if state.held_at is not None:
            state.num_waits += max(step.index - state.held_at, 1)
            state.held_at = None
        if not step.prefilling and step.waiting.head is None:
            return
        if self.capacity_scheduler_policy == "STATIC_BATCH" and len(step.running) > len(step.prefilling):
            step.stop("busy")
            return
        chunks = self._chunks(step, self._prompts(step) if prompts is None else prompts)
        if chunks and step.holds_prompts and step.num_tokens:
            step.stop("window")
            return
        if chunks and not self._waits(step, chunks):
            for request, size in chunks:
                if not step.grant(request, size):
                    step.stop("kv")
                    return
                if is_greedy:
                    state.latest = max(state.latest, by_arrival(request))

    @cached_property
    def _state(self) -> _State:
        return _State()

    def _prompts(self, step: Step) -> Iterable[Request]:
        """The capacity scheduler's choice."""
        waiting: Iterable[Request] = step.waiting
        if self.capacity_scheduler_policy == "MAX_UTILIZATION":
            _pause_overtakers(step)
        if self.capacity_scheduler_policy != "STATIC_BATCH":
            waiting = self._unpostponed(step)
        # With more seats than tokens, the decodes alone could overrun the budget.
        waiting = shortlist(step, min(self.max_batch_size, self.max_num_tokens), self.reservation, waiting)
        if step.preempted:
            step.stop("kv")
            waiting = takewhile(lambda request: request not in step.preempted, waiting)
        return chain(step.prefilling, waiting)

    def _unpostponed(self, step: Step) -> Iterator[Request]:
        """A prompt waits if the first block that it lacks is one that another is about to produce."""
        coming = {_next_block(step, request) for request in step.prefilling}
        for request in step.waiting:
            if (block := _next_block(step, request)) is None or block not in coming:
                coming.add(block)
                yield request
            else:
                step.stop("busy")
                self._repeat(step, UNLIMITED)

    def _decode_in_turn(self, step: Step) -> list[Request]:
        """Prompts and decodes share one order of arrival, and the first that overflows ends the step.

        Grants the decodes before it, and returns the prompts up to it.
        """
        prompts, decodes, left = [], [], self.max_num_tokens
        candidates = self._prompts(step)
        started = sorted((request for request in step.running if request.backlog), key=by_arrival)
        for request in merge(started, islice(candidates, len(step.prefilling), None), key=by_arrival):
            is_decoding, tokens = request.is_decoding, self._charge(step, request)
            if not is_decoding:
                prompts.append(request)
            if tokens > left:
                break
            if is_decoding:
                decodes.append(request)
            left -= tokens
        for request in decodes:
            grant_evicting(step, request, 1, _latest_arrived)
        return [request for request in prompts if request not in step.preempted]

    def _waits(self, step: Step, chunks: Chunks) -> bool:
        """Batch waiting: while there are decodes to run, prompts gather until they would fill the step."""
        state = self._state
        if not (self.batch_wait_timeout_iters and step.num_tokens):
            return False
        # The engine counts whole prompts here, however little of them the step would compute.
        num_tokens = step.num_tokens + sum(request.length for request, _ in chunks)
        steps_left = self.batch_wait_timeout_iters - state.num_waits
        if steps_left <= 0 or num_tokens >= self.batch_wait_max_tokens_ratio * self.max_num_tokens:
            state.num_waits = 0
            return False
        state.held_at = step.index
        step.stop("window")
        self._repeat(step, steps_left)
        return True

    def _repeat(self, step: Step, num_steps: int) -> None:
        """Without reservations, growth changes which prompts fit and what they find cached."""
        step.allow_repeat(1 if self.capacity_scheduler_policy == "MAX_UTILIZATION" else num_steps)

    def _is_chunked(self, step: Step) -> bool:
        return self.enable_chunked_prefill and step.block_size <= self.max_num_tokens

    def _charge(self, step: Step, request: Request) -> int:
        """What the rest of the prompt takes of the budget."""
        return request.backlog if self.charge_reused_tokens else request.backlog - step.cached_tokens(request)

    def _chunks(self, step: Step, prompts: Iterable[Request]) -> Chunks:
        """The micro-batch scheduler's choice."""
        left = self.max_num_tokens - step.num_tokens
        wanted = ((request, self._charge(step, request)) for request in prompts)
        if not self._is_chunked(step):
            chunks = whole(wanted, left, self.max_num_tokens)
        elif self.context_chunking_policy == "EQUAL_PROGRESS":
            chunks = equal_progress(wanted, left, step.block_size)
        else:
            chunks = first_come(wanted, left, step.block_size)
        if not step.preempted and any(not size and not request.is_running for request, size in chunks):
            step.stop("budget")
        return [chunk for chunk in chunks if chunk[1]]


def _next_block(step: Step, request: Request) -> Hashable:
    """The first full block that the request would compute, if others could reuse it."""
    if step.prefix(request, step.block_size) is None:
        return None
    blocks = (request.computed_tokens + step.cached_tokens(request)) // step.block_size + 1
    end = blocks * step.block_size
    return step.prefix(request, end) if end < request.length + request.is_running else None


def _latest_arrived(step: Step) -> Request:
    return max(step.running, key=by_arrival)


def _pause_overtakers(step: Step) -> None:
    """Requests that started ahead of the queue's head give way when it is short of memory."""
    while (head := step.waiting.head) is not None:
        if step.fits(head):
            # It may wait for the budget now, and for memory once the others have grown.
            step.allow_repeat(keep_free=step.blocks_for(head.length))
            return
        if not step.running or by_arrival(step.running[-1]) < by_arrival(head):
            return
        step.preempt(_latest_arrived(step))
