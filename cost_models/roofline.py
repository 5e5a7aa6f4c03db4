"""Step times from a GPU's data sheet."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

from pydantic import Field

from simkit.core.cost import Attention, CostModel, Reach
from simkit.core.deployment import Deployment
from simkit.core.errors import InputError
from simkit.core.front_end import FrontEnd
from simkit.core.specs.matrix import Matrix
from simkit.core.specs.work import RankWork, chunk_pairs, rank_work
from simkit.cost_models.communication import Communication, data_sheet_all_reduce
from simkit.cost_models.fitted.constants import engine_front_end, scaled_front_end, shipped_constants
from simkit.cost_models.fitted.errors import stated_error
from simkit.cost_models.graphs import padded

_SMOOTHNESS = 3.0


def _smooth_max(compute_s: float, memory_s: float) -> float:
    """A kernel overlaps arithmetic with memory traffic, but not perfectly: a p-norm of the two."""
    return float((compute_s**_SMOOTHNESS + memory_s**_SMOOTHNESS) ** (1 / _SMOOTHNESS))


class _Product(NamedTuple):
    """A matrix's seconds over all its layers."""

    compute_token_s: float
    memory_token_s: float
    weights_s: float
    unvisited: float

    def seconds(self, num_tokens: int) -> float:
        memory_s = self.weights_s * (1 - self.unvisited**num_tokens) + self.memory_token_s * num_tokens
        return _smooth_max(self.compute_token_s * num_tokens, memory_s)


@dataclass(frozen=True, slots=True)
class _Rates:
    """What pricing needs of one deployment, with efficiencies and scale applied."""

    products: tuple[_Product, ...]
    experts: tuple[_Product, ...]
    """Those of the products that data-parallel ranks share."""
    head: _Product
    work: RankWork
    flop_s: float
    byte_s: float
    elementwise_token_s: float
    sampler_seq_s: float
    communication: Communication
    launch_s: float
    eager_floor_s: float
    graph_sizes: tuple[int, ...]


class Roofline(CostModel):
    """Each kernel is bound by its FLOPs or its bytes, at a share of the GPU's peak rates."""

    flop_efficiency: float = Field(
        0.7, ge=1e-3, le=1, description="The share of the peak FLOP rate that is reached."
    )
    bandwidth_efficiency: float = Field(0.8, ge=1e-3, le=1, description="The same for memory bandwidth.")
    link_efficiency: float = Field(0.6, ge=1e-3, le=1, description="The same for the link, in an all-reduce.")
    kernel_us: float = Field(
        2.0, ge=0, le=1e6, description="GPU time to start a kernel; a layer has about ten."
    )
    eager_kernel_us: float = Field(
        25.0,
        ge=0,
        le=1e6,
        description="Host time to launch a kernel: the floor of a step without a CUDA graph.",
    )
    host_step_ms: float = Field(
        0.5, ge=0, le=1e6, description="Host time per step, to schedule and prepare it."
    )
    host_seq_ms: float = Field(0.01, ge=0, le=1e6, description="Host time per sequence in a step.")
    enforce_eager: bool = Field(False, description="Use no CUDA graphs, and so no padding to their sizes.")
    scale: float = Field(1.0, ge=1e-6, le=1e6, description="A factor on every time, for what-if checks.")

    def bind(self, deployment: Deployment) -> Self:
        bound: Self = super().bind(deployment)
        _ = bound._rates  # Refuse a deployment now, not at its first step.
        return bound

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        copy = super().model_copy(update=update, deep=deep)
        vars(copy).pop("_rates", None)
        return copy

    @cached_property
    def _rates(self) -> _Rates:
        # Not a private attribute of pydantic's: those are slow to read.
        deployment = self.deployment
        model, gpu = deployment.model, deployment.gpu
        if model is None or gpu is None:
            raise InputError("a roofline needs both model and hardware. Add them, or use kind: linear.")
        work = rank_work(model, *deployment.split)
        byte_s = self.scale / (gpu.bandwidth_bytes_per_s * self.bandwidth_efficiency)
        in_node = partial(data_sheet_all_reduce, gpu, efficiency=self.link_efficiency)

        def flop_s(dtype: str) -> float:
            return self.scale / (gpu.peak_flops(dtype) * self.flop_efficiency)

        def product(matrix: Matrix) -> _Product:
            return _Product(
                compute_token_s=matrix.num_layers * matrix.flops_per_token * flop_s(matrix.compute_dtype),
                memory_token_s=matrix.num_layers * matrix.bytes_per_token * byte_s,
                weights_s=matrix.num_layers * matrix.num_experts * matrix.weight_bytes * byte_s,
                unvisited=matrix.unvisited_share,
            )

        return _Rates(
            products=tuple(map(product, work.matrices)),
            experts=tuple(product(matrix) for matrix in work.matrices if matrix.is_routed),
            head=product(work.head),
            work=work,
            flop_s=flop_s(model.activation_dtype),
            byte_s=byte_s,
            elementwise_token_s=work.elementwise_token_bytes * byte_s,
            sampler_seq_s=work.sampler_seq_bytes * byte_s,
            communication=Communication(deployment, gpu, work, in_node, self.link_efficiency),
            launch_s=work.num_kernels * self.kernel_us * 1e-6 * self.scale,
            eager_floor_s=work.num_kernels * self.eager_kernel_us * 1e-6 * self.scale,
            graph_sizes=() if self.enforce_eager else deployment.graph_sizes,
        )

    def tokens_s(self, num_tokens: int) -> float:
        rates = self._rates
        sizes = rates.graph_sizes
        num_tokens = padded(num_tokens, sizes)
        seconds = rates.elementwise_token_s * num_tokens
        for product in rates.products:
            seconds += product.seconds(num_tokens)
        return seconds if sizes and num_tokens <= sizes[-1] else max(seconds, rates.eager_floor_s)

    def all_reduce_s(self, num_tokens: int) -> float:
        rates = self._rates
        return rates.communication.step_s(padded(num_tokens, rates.graph_sizes)) * self.scale

    def experts_s(self, num_tokens: int) -> float:
        rates = self._rates
        num_tokens = padded(num_tokens, rates.graph_sizes)
        sending_s = rates.communication.experts_s(num_tokens) * self.scale
        return sending_s + sum(product.seconds(num_tokens) for product in rates.experts)

    def sequences_s(self, num_seqs: int, has_prefill: bool) -> float:
        rates = self._rates
        return rates.head.seconds(num_seqs) + rates.sampler_seq_s * num_seqs

    def prefill(self, num_tokens: int) -> Attention:
        rates = self._rates
        fixed_s = context_token_s = window_token_s = 0.0
        for work in rates.work.attention:
            pair_s = work.prefill_pair_flops * rates.flop_s
            read_s = work.kv_token_bytes * rates.byte_s
            own_s = num_tokens * (read_s + work.query_token_bytes * rates.byte_s)
            fixed_s += work.num_layers * _smooth_max(chunk_pairs(num_tokens, 0, work.window) * pair_s, own_s)
            # Only a chunk's first `window` queries reach back into its context.
            queries = min(num_tokens, work.window or num_tokens)
            token_s = _smooth_max(queries * pair_s, read_s) + work.context_token_flops * rates.flop_s
            in_full_s, in_window_s = rates.work.over_context(work, token_s)
            context_token_s += in_full_s
            window_token_s += in_window_s
        for state in rates.work.states:
            memory_s = (2 * state.state_bytes + num_tokens * state.token_bytes) * rates.byte_s
            fixed_s += state.num_layers * _smooth_max(num_tokens * state.token_flops * rates.flop_s, memory_s)
        return Attention(fixed_s, context_token_s, window_token_s)

    def decode(self, num_seqs: int, has_prefill: bool) -> Attention:
        rates = self._rates
        seq_bytes = sum(s.num_layers * (2 * s.state_bytes + s.token_bytes) for s in rates.work.states)
        context_token_s = window_token_s = 0.0
        for work in rates.work.attention:
            seq_bytes += work.num_layers * work.query_token_bytes
            token_s = _smooth_max(work.decode_pair_flops * rates.flop_s, work.kv_token_bytes * rates.byte_s)
            in_full_s, in_window_s = rates.work.over_context(work, token_s)
            context_token_s += in_full_s
            window_token_s += in_window_s
        return Attention(num_seqs * seq_bytes * rates.byte_s, context_token_s, window_token_s)

    def launch_s(self) -> float:
        return self._rates.launch_s

    def host_s(self, num_seqs: int) -> float:
        return (self.host_step_ms + self.host_seq_ms * num_seqs) * self.scale / 1e3

    def swap_s(self, num_tokens: int) -> float:
        return super().swap_s(num_tokens) * self.scale

    def front_end(self) -> FrontEnd | None:
        return scaled_front_end(engine_front_end(self.deployment, shipped_constants()), self.scale)

    def describe(self) -> str:
        return "roofline"

    def stated_error(self) -> str | None:
        return stated_error(self.deployment, "the roofline's coarser prices")

    def caveats(self, reach: Reach) -> list[str]:
        gpu, ranks = self.deployment.gpu, self.deployment.tensor_parallel_size
        if gpu is None or ranks <= 2 or not gpu.is_on_pcie:
            return []
        return [
            f"The roofline prices all-reduce over PCIe as between two GPUs. Among {ranks} it can be several "
            "times slower, depending on the host: lower link_efficiency, or use a measured profile."
        ]
