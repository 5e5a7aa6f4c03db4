"""SGLang's scheduler, as of 1.0.1."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, PrivateAttr

from simkit.core.cost import CostModel
from simkit.core.deployment import Deployment
from simkit.core.errors import InputError
from simkit.core.markers import Flag, LaunchCommand, Role
from simkit.core.policy import Limits
from simkit.core.schedule.step import Step
from simkit.core.state.kv.settings import KVSettings
from simkit.core.state.request import Request
from simkit.policies.declarations import BUDGETS, ON_OFF, SEATS
from simkit.policies.engines.output_reserve import OutputReserve
from simkit.policies.engines.preset import MAX_BLOCK_SIZE, MAX_POOL_TOKENS, Preset, profiled
from simkit.policies.parts import UNLIMITED

_LONGEST_SORTED_QUEUE = 128
_LEAST_SEATS, _MOST_SEATS = 2048, 4096
_BY_MEMORY = (
    # Below this many GiB: chunked_prefill_size, and the largest CUDA graph on up to 3 GPUs and on more.
    (20, 2048, 8, 8),
    (35, 4096, 24, 80),
    (60, 4096, 32, 160),
    (160, 8192, 256, 512),
    (UNLIMITED, 16384, 512, 512),
)


@dataclass(slots=True)
class _State:
    reserve: OutputReserve
    context: int = UNLIMITED
    seats: int = 0  # worked out at the first plan, when the pool is known


class SGLang(Preset):
    """SGLang: prefill first, admitting against a falling estimate of the output still to come."""

    launch_command = LaunchCommand(
        "SGLang",
        "python -m sglang.launch_server --model-path MODEL",
        {
            "tensor_parallel_size": Flag("--tp-size"),
            "max_model_len": Flag("--context-length"),
            "kv_cache_dtype": Flag(values={"fp8": "fp8_e4m3"}),
        },
    )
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
        description="A second limit on a prefill step. It cuts nothing, and spares the first prompt.",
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
        None, ge=1, description="Seats. Default: 2048 to 4096, by the pool's size."
    )
    max_queued_requests: Annotated[int | None, Flag()] = Field(
        None, ge=1, description="The most requests that wait; more are rejected. Default: no limit."
    )
    prefill_max_requests: Annotated[int | None, Role.PREFILL_SEATS, Flag()] = Field(
        None, ge=1, description="The most prompts in a step. Default: no limit."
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

    _state: _State = PrivateAttr()

    def resolve(self, deployment: Deployment) -> Self:
        default_size, _ = _gpu_defaults(deployment)
        size = default_size if self.chunked_prefill_size is None else self.chunked_prefill_size
        resolved: Self = self.model_copy(update={"chunked_prefill_size": size})
        reserve = OutputReserve(self.schedule_conservativeness)
        resolved._state = _State(reserve, deployment.max_model_len or UNLIMITED)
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
        return profiled(deployment, self.max_running_requests, self._chunk_size() or self.max_prefill_tokens)

    def limits(self) -> Limits:
        seats, chunk_size = self.max_running_requests or _MOST_SEATS, self._chunk_size()
        return Limits(seats, max(chunk_size, seats) if chunk_size else None)

    def is_async(self) -> bool:
        return not self.disable_overlap_schedule

    def rank(self, request: Request) -> float | None:
        return -request.max_tokens if self.schedule_policy == "lof" else None

    def reserves_output(self) -> bool:
        return True

    def refusal(self, request: Request, step: Step) -> str | None:
        if self.max_queued_requests and step.num_requests - len(step.running) >= self.max_queued_requests:
            return f"the queue was full: it held max_queued_requests ({self.max_queued_requests})"
        return None

    def plan(self, step: Step) -> None:
        if not step.prefilling and step.waiting.head is None:
            self._decode(step)
            step.allow_repeat()
            return
        state = self._state
        if not step.running and step.waiting.head and step.waiting.head.arrival_s == step.now_s:
            state.reserve.reset(step)  # the engine was idle until this arrival
        is_mixed = self.enable_mixed_chunk and self._chunk_size() > 0
        if is_mixed:
            self._decode(step)
        if not step.preempted:
            self._prefill(step, state)
        if not is_mixed and not step.num_chunks:
            self._decode(step)
        elif step.num_chunks and step.num_decoding and is_mixed:
            state.reserve.skip_step()

    def _decode(self, step: Step) -> None:
        """Where memory is short, retract those with the least output, and of these the longest prompts."""
        if step.decode_all():
            return
        # Of equals, the latest admitted goes first.
        victims = sorted(step.running, key=lambda request: (-request.generated_tokens, request.prompt_tokens))
        while not step.decode_all():
            step.preempt(victims.pop(), to_back=True)
        step.stop("kv")
        self._state.reserve.estimate(step)

    def _prefill(self, step: Step, state: _State) -> None:
        page, seats = step.block_size, state.seats or self._count_seats(step, state)
        budget, used = self._chunk_size() or UNLIMITED, step.num_tokens
        admitted: list[Request] = []
        state.reserve.open_admission()
        step.allow_repeat()
        for request in self._prompts(step):
            if not request.is_running and len(step.running) >= seats:
                return step.stop("seats")
            uncached = request.backlog - step.cached_tokens(request)
            size = min(uncached, (budget - used) // page * page)
            used += -(-size // page) * page
            if size <= 0 or (step.num_chunks and self._is_full(step, used)):
                return step.stop("budget")
            if not (request.is_running or state.reserve.has_room(step, request, admitted)):
                is_order_fixed = self.schedule_policy != "lpm" or uncached == request.backlog
                step.allow_repeat(state.reserve.steps_without_room(step, request) if is_order_fixed else 1)
                return step.stop("kv")
            if not step.grant(request, size):
                return step.stop("kv")
            if size < uncached:
                return step.stop("budget")
            admitted.append(request)
        return None

    def _prompts(self, step: Step) -> Iterable[Request]:
        yield from step.prefilling
        if self.schedule_policy == "lpm" and len(step.waiting) <= _LONGEST_SORTED_QUEUE:
            yield from sorted(step.waiting, key=step.cached_tokens, reverse=True)
        else:
            yield from step.waiting

    def _is_full(self, step: Step, num_tokens: int) -> bool:
        return num_tokens > self.max_prefill_tokens or step.num_chunks == self.prefill_max_requests

    def _chunk_size(self) -> int:
        """0 without chunking."""
        return max(self.chunked_prefill_size or 0, 0)

    def _count_seats(self, step: Step, state: _State) -> int:
        pool = step.num_blocks // step.blocks_for(1) * step.block_size
        derived = min(max(pool * 512 // state.context, _LEAST_SEATS), _MOST_SEATS)
        state.seats = self.max_running_requests or derived
        return state.seats


def _gpu_defaults(deployment: Deployment) -> tuple[int, int]:
    """`chunked_prefill_size`, and the batch size of the largest CUDA graph."""
    if deployment.gpu is None:
        return 4096, 160
    _, size, *graphs = next(row for row in _BY_MEMORY if deployment.gpu.memory_gib < row[0])
    return size, graphs[deployment.tensor_parallel_size >= 4]


def _static_fraction(deployment: Deployment) -> float:
    """The default `mem_fraction_static`: all but a rough allowance for activations and CUDA graphs."""
    if deployment.gpu is None:
        return 1.0
    _, graph_size = _gpu_defaults(deployment)
    num_tokens, memory_gib = max(deployment.max_num_batched_tokens, 2048), deployment.gpu.memory_gib
    reserved_gib = (512 + 1.5 * num_tokens + 2 * graph_size + 128 * deployment.tensor_parallel_size) / 1024
    return round(1 - max(reserved_gib, 10 if memory_gib > 60 else 0) / memory_gib, 3)
