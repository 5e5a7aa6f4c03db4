"""A profile's kernels, put together as the steps of one deployment."""

from collections.abc import Mapping
from math import inf
from typing import TypeVar

from simkit.core.cost import Attention
from simkit.core.specs.dtypes import BYTES, UNQUANTIZED
from simkit.core.specs.gpu import GPU
from simkit.core.specs.matrix import Matrix
from simkit.core.specs.model import Model
from simkit.core.specs.work import chunk_pairs, rank_work
from simkit.cost_models.profile.curve import Curve
from simkit.cost_models.profile.format import Kernels
from simkit.cost_models.profile.kernels import PASSES, MatmulCost, Operation

T = TypeVar("T")

_COUNTS = (*(round(2 ** (power / 4)) for power in range(64)), *(2**power for power in range(16, 22)))
"""Where sums of kernels are tabulated, besides the points of the kernels' own curves."""


class Pricing:
    """Seconds of GPU work on one rank. No kernel beats `gpu`'s peak rates, if it `has_data_sheet`."""

    def __init__(self, kernels: Kernels, model: Model, gpu: GPU, tp: int, has_data_sheet: bool) -> None:
        self.kernels, self.model, self.gpu, self.tp = kernels, model, gpu, tp
        self.work = rank_work(model, tp)
        self.stand_ins: set[str] = set()
        """What the profile lacks, and what is used in its place."""
        self._has_data_sheet = has_data_sheet
        self._byte_s = has_data_sheet / gpu.bandwidth_bytes_per_s
        self._prepare_attention()
        self.tokens = self._tabulate_tokens()
        self.sequences = self._tabulate_sequences()
        self._all_reduce = self._all_reduce_curve()

    def _flop_s(self, dtype: str) -> float:
        return 1 / (self.gpu.peak_flops(dtype) if self._has_data_sheet else inf)

    def _tabulate_tokens(self) -> Curve:
        kernels = self.kernels
        dense = [(m, self._cost(m, kernels.matmul)) for m in self.work.matrices if m.num_experts == 1]
        routed = [matrix for matrix in self.work.matrices if matrix.num_experts > 1]
        experts = self._cost(routed[0], kernels.experts or kernels.matmul) if routed else None
        if routed and not kernels.experts:
            self.stand_ins.add("experts run at the rates of dense products, which flatters them")
        calls = _elementwise_calls(self.model, self.tp)

        def seconds(tokens: float) -> float:
            total = sum(count * kernels.elementwise[name](tokens * size) for name, count, size in calls)
            total += sum(matrix.num_layers * self._product_s(matrix, cost, tokens) for matrix, cost in dense)
            return total + (self._experts_s(routed, experts, tokens) if experts else 0.0)

        return Curve.through(seconds, [*_COUNTS, *(m for _, cost in dense for m in cost.rows)])

    def _tabulate_sequences(self) -> Curve:
        head, kernels = self.work.head, self.kernels
        cost = self._cost(head, kernels.head or kernels.matmul)
        return Curve.through(
            lambda seqs: self._product_s(head, cost, seqs) + kernels.sampler(seqs * self.model.vocab_size),
            [*_COUNTS, *cost.rows],
        )

    def _product_s(self, matrix: Matrix, cost: MatmulCost, tokens: float) -> float:
        return max(cost.time_s(tokens, matrix.n, matrix.k), self._least_s(matrix, tokens))

    def _least_s(self, matrix: Matrix, tokens: float) -> float:
        reading_s = matrix.weight_bytes * matrix.experts_touched(tokens) * self._byte_s
        return max(reading_s, matrix.flops(tokens) * self._flop_s(matrix.compute_dtype))

    def _experts_s(self, routed: list[Matrix], cost: MatmulCost, tokens: float) -> float:
        """The active experts are one wide product, with the rows that each of them gets."""
        up, active = routed[0], routed[0].experts_touched(tokens)
        width = active * sum(matrix.n * matrix.k for matrix in routed) / up.k
        seconds = cost.time_s(tokens * up.experts_per_token / active, width, up.k)
        return up.num_layers * max(seconds, sum(self._least_s(matrix, tokens) for matrix in routed))

    def _cost(self, matrix: Matrix, table: Mapping[str, MatmulCost]) -> MatmulCost:
        dtype, cost = _nearest(table, matrix.compute_dtype)
        if BYTES[dtype] == BYTES[matrix.dtype] == BYTES[matrix.compute_dtype] and _alike(dtype, matrix.dtype):
            return cost
        self.stand_ins.add(f"{matrix.dtype} matrix products are scaled from {dtype}")
        compute = self.gpu.peak_flops(dtype) / self.gpu.peak_flops(matrix.compute_dtype)
        return cost.converted(BYTES[matrix.dtype] / BYTES[dtype], compute)

    def _all_reduce_curve(self) -> Curve:
        if self.tp == 1:
            return Curve.level(0.0)
        if self.tp in self.kernels.all_reduce:
            return self.kernels.all_reduce[self.tp]
        self.stand_ins.add(f"all-reduce over {self.tp} GPUs is from the link's data sheet")
        # Large all-reduces between two GPUs reach about this share of NVLink's peak.
        byte_s = 2 * (self.tp - 1) / self.tp / (0.6 * self.gpu.link_bytes_per_s)
        return Curve.through(lambda size: self.gpu.link_latency_s + size * byte_s, (1, 2**30))

    def all_reduce_s(self, num_tokens: int) -> float:
        return self.work.num_all_reduces * self._all_reduce(num_tokens * self.work.all_reduce_token_bytes)

    def sequences_s(self, num_seqs: int, has_prefill: bool) -> float:
        # Gathering the ranks' logits is the second half of an all-reduce.
        gather_s = self._all_reduce(num_seqs * self.model.vocab_size * self.model.activation_bytes) / 2
        start_s = has_prefill * self._prefill.call_s * self.work.attention.num_layers
        return self.sequences(num_seqs) + gather_s + start_s

    def _prepare_attention(self) -> None:
        kernels, work, kv_dtype = self.kernels, self.work.attention, self.model.kv_cache_dtype
        _, self._prefill = _nearest(kernels.prefill, kv_dtype)
        measured, self._decode = _nearest(kernels.decode, kv_dtype)
        self._mixed = kernels.mixed.get(measured)
        if not _alike(measured, kv_dtype):
            self.stand_ins.add(f"attention on a {kv_dtype} cache is scaled from {measured}")
        # Latent attention has no plain head size: these sizes would give its FLOPs and its bytes.
        self._prefill_dim = work.prefill_pair_flops / (4 * work.num_heads)
        self._decode_dim = work.kv_token_bytes / (2 * work.num_kv_heads * BYTES[measured])
        self._least_flop_s = self._flop_s(self.model.activation_dtype)
        self._least_read_s = work.kv_token_bytes * self._byte_s
        rows = self._prefill.key_s.x[-1]
        self._attention_flop_s = max(self._prefill.key_s(rows) / (4 * rows), self._least_flop_s)

    def prefill(self, num_tokens: int) -> Attention:
        work = self.work.attention
        chunk_s, key_s, span_s = self._prefill.chunk_rates(num_tokens, work.num_heads, self._prefill_dim)
        key_s = max(key_s, num_tokens * work.prefill_pair_flops * self._least_flop_s, self._least_read_s)
        expand_s = work.context_token_flops * self._attention_flop_s
        full, windowed = work.num_full_layers, work.num_window_layers
        fixed_s = work.num_layers * chunk_s + full * (key_s * (num_tokens + 1) / 2 + span_s * num_tokens)
        window_s = 0.0
        if windowed and work.window:
            # Only a chunk's first `window` queries reach back into its context.
            reaching, mean_keys = (
                min(num_tokens, work.window),
                chunk_pairs(num_tokens, 0, work.window) / num_tokens,
            )
            fixed_s += windowed * (key_s * mean_keys + span_s * reaching)
            window_s = windowed * (key_s * reaching / num_tokens + span_s)
        return Attention(fixed_s, full * (key_s + span_s + expand_s), window_s)

    def decode(self, num_seqs: int, has_prefill: bool) -> Attention:
        work = self.work.attention
        call_s, key_s = self._decode.batch_line(num_seqs, work.num_kv_heads, self._decode_dim)
        key_s = max(key_s, work.decode_pair_flops * self._attention_flop_s, self._least_read_s)
        if has_prefill and self._mixed:
            added_s, mixed_key_s = self._mixed.batch_line(num_seqs, work.num_heads, self._prefill_dim)
            # A prompt chunk never makes the decodes beside it cheaper.
            call_s, key_s = max(added_s, call_s - self._prefill.call_s), max(mixed_key_s, key_s)
        elif has_prefill:
            call_s = max(0.0, call_s - self._prefill.call_s)
        return Attention(
            work.num_layers * call_s, work.num_full_layers * key_s, work.num_window_layers * key_s
        )


def _alike(a: str, b: str) -> bool:
    return a == b or {a, b} == {"bf16", "fp16"}


def _nearest(table: Mapping[str, T], dtype: str) -> tuple[str, T]:
    """The entry for this type, else one as wide, else an unquantised one."""
    name = min(
        sorted(table), key=lambda name: (name != dtype, BYTES[name] != BYTES[dtype], name not in UNQUANTIZED)
    )
    return name, table[name]


def _elementwise_calls(model: Model, tp: int) -> list[tuple[Operation, int, float]]:
    """Each element-wise kernel of a step: how often it runs, and the bytes that it moves per token."""
    work = rank_work(model, tp)
    attention, layers = work.attention, work.attention.num_layers
    rotated = (attention.num_heads + attention.num_kv_heads) * (
        model.latent.rope_dim if model.latent else model.head_dim
    )
    widths: list[tuple[Operation, int, float]] = [
        ("embedding", 1, model.hidden_size),
        ("norm", model.norms_per_layer * model.num_layers + 1, model.hidden_size),
        # Queries and keys are normalised apart, in place.
        ("norm", 2 * model.qk_norm * layers, rotated / 4),
        ("rope", layers * (model.num_learned_positions == 0), rotated),
        ("kv_write", layers, attention.kv_token_bytes / model.activation_bytes),
    ]
    for matrix in work.matrices:
        if matrix.is_mlp_output and matrix.num_experts == 1:
            widths.append(("activation", matrix.num_layers, matrix.k))
    return [(name, count, PASSES[name] * width * model.activation_bytes) for name, count, width in widths]
