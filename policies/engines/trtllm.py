"""TensorRT-LLM's in-flight batching: the capacity scheduler, then the micro-batch scheduler."""

from collections.abc import Iterable, Mapping
from itertools import chain, takewhile
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, field_validator

from simkit.core.deployment import Deployment
from simkit.core.markers import Flag, LaunchCommand, Role
from simkit.core.policy import Limits
from simkit.core.schedule.step import Step
from simkit.core.state.request import Request
from simkit.policies.declarations import BUDGETS, ON_OFF, SEATS
from simkit.policies.engines.preset import MAX_BLOCK_SIZE, MAX_POOL_TOKENS, Preset, profiled
from simkit.policies.parts import by_arrival, decode_evicting, overlong, shortlist

_Chunks = list[tuple[Request, int]]
_FREE_GPU_MEMORY_FRACTION = 0.9


class TRTLLM(Preset):
    """TensorRT-LLM: a capacity policy picks requests by memory, then a token budget picks the step."""

    launch_command = LaunchCommand(
        "TensorRT-LLM",
        "trtllm-serve MODEL",
        {"tensor_parallel_size": Flag("--tp_size"), "max_model_len": Flag("--max_seq_len")},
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
        Literal["GUARANTEED_NO_EVICT", "MAX_UTILIZATION", "STATIC_BATCH"], Role.RESERVATION
    ] = Field(
        "GUARANTEED_NO_EVICT",
        description="Reserve KV to the output limit; or pause requests when it runs out; or reserve, and "
        "admit only while nothing generates.",
    )
    enable_chunked_prefill: Annotated[bool, Role.CHUNKING, ON_OFF, Flag("--enable_chunked_prefill")] = Field(
        False, description="Cut prompts to the budget, in whole blocks. Otherwise longer ones are rejected."
    )
    context_chunking_policy: Literal["FIRST_COME_FIRST_SERVED", "EQUAL_PROGRESS"] = Field(
        "FIRST_COME_FIRST_SERVED",
        description="Give each prompt in turn all that it can use, or one block at a time in rotation.",
    )
    tokens_per_block: int | None = Field(
        None, ge=1, le=MAX_BLOCK_SIZE, description="Sets kv_cache.block_size. A power of two."
    )
    enable_block_reuse: bool | None = Field(None, description="Sets kv_cache.enable_prefix_caching.")
    free_gpu_memory_fraction: Annotated[float | None, Flag("--kv_cache_free_gpu_memory_fraction")] = Field(
        None,
        gt=0,
        le=1,
        description="The KV pool's share of what weights and activations leave. Default: 0.9.",
    )
    max_tokens: int | None = Field(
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
            lambda whole: fraction * (whole.kv_bytes + whole.graph_bytes),
            is_chosen=self.free_gpu_memory_fraction is not None,
            bound="max_tokens",
        )

    def profile(self, deployment: Deployment) -> Deployment:
        return profiled(deployment, self.max_batch_size, self.max_num_tokens)

    def limits(self) -> Limits:
        return Limits(self.max_batch_size, self.max_num_tokens)

    def rank(self, request: Request) -> float | None:
        """A paused request keeps its place among the others."""
        return 0

    def reservation(self, request: Request) -> int:
        if self.capacity_scheduler_policy == "MAX_UTILIZATION":
            return request.length
        return request.prompt_tokens + request.max_tokens

    def refusal(self, request: Request, step: Step) -> str | None:
        return None if self._is_chunked(step) else overlong(request, self.max_num_tokens, "max_num_tokens")

    def plan(self, step: Step) -> None:
        decode_evicting(step, _latest_arrived)
        step.allow_repeat()
        if not step.prefilling and step.waiting.head is None:
            return
        is_static = self.capacity_scheduler_policy == "STATIC_BATCH"
        if is_static and len(step.running) > len(step.prefilling):
            step.stop("busy")
            return
        if self.capacity_scheduler_policy == "MAX_UTILIZATION":
            _pause_overtakers(step)
        # With more seats than tokens, the decodes alone could overrun the budget.
        waiting = shortlist(step, min(self.max_batch_size, self.max_num_tokens), self.reservation)
        if step.preempted:
            step.stop("kv")
            waiting = takewhile(lambda request: request not in step.preempted, waiting)
        _run(step, self._chunks(step, chain(step.prefilling, waiting)), postpone=not is_static)

    def _is_chunked(self, step: Step) -> bool:
        return self.enable_chunked_prefill and step.block_size <= self.max_num_tokens

    def _chunks(self, step: Step, prompts: Iterable[Request]) -> _Chunks:
        left = self.max_num_tokens - step.num_tokens
        if not self._is_chunked(step):
            chunks = _whole(prompts, left, self.max_num_tokens)
        elif self.context_chunking_policy == "EQUAL_PROGRESS":
            chunks = _equal_progress(prompts, left, step.block_size)
        else:
            chunks = _first_come(prompts, left, step.block_size)
        if not step.preempted and any(not size and not request.is_running for request, size in chunks):
            step.stop("budget")
        return [chunk for chunk in chunks if chunk[1]]


def _whole(prompts: Iterable[Request], left: int, budget: int) -> _Chunks:
    """Stops at the first that overflows. Only a recomputation that has outgrown the budget is cut."""
    chunks = []
    for request in prompts:
        may_be_cut = request.backlog > budget or request.is_running
        size = min(request.backlog, left) if may_be_cut or request.backlog <= left else 0
        chunks.append((request, size))
        if not size:
            break
        left -= size
    return chunks


def _first_come(prompts: Iterable[Request], left: int, unit: int) -> _Chunks:
    """What rounding leaves over can go to a later prompt that ends within it."""
    chunks = []
    for request in prompts:
        size = request.backlog if request.backlog <= left else left // unit * unit
        chunks.append((request, size))
        if not left and not request.is_running:
            break
        left -= size
    return chunks


def _equal_progress(prompts: Iterable[Request], left: int, unit: int) -> _Chunks:
    sizes = dict.fromkeys(prompts, 0)
    rotation = list(sizes)
    while rotation:
        # Rounds in which everyone gets a whole unit are dealt at once.
        least = min(request.backlog - sizes[request] for request in rotation)
        rounds = max(min(least, left // len(rotation)) // unit, 1)
        served = []
        for request in rotation:
            more = min(rounds * unit, request.backlog - sizes[request])
            if more <= left:
                sizes[request] += more
                left -= more
                if sizes[request] < request.backlog:
                    served.append(request)
        rotation = served
    return list(sizes.items())


def _run(step: Step, chunks: _Chunks, postpone: bool) -> None:
    """Grant the chunks. A prompt that could reuse a block which this step produces waits for it."""
    cached = [step.cached_tokens(request) for request, _ in chunks]
    for (request, size), cached_before in zip(chunks, cached, strict=True):
        if postpone and step.num_chunks and step.cached_tokens(request) > cached_before:
            step.stop("busy")
        elif not step.grant(request, size):
            step.stop("kv")
            return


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
