"""A profile's kernels, put together as the steps of one deployment."""

from collections.abc import Mapping
from math import inf

from simkit.core.deployment import Deployment
from simkit.core.specs.dtypes import BYTES
from simkit.core.specs.gpu import GPU
from simkit.core.specs.matrix import Matrix
from simkit.core.specs.model import Model
from simkit.core.specs.work import rank_work
from simkit.cost_models.communication import Collective, Communication, data_sheet_all_reduce
from simkit.cost_models.profile.attention import AttentionPricing, alike, nearest
from simkit.cost_models.profile.corrections import Corrections, Cost
from simkit.cost_models.profile.curve import Curve
from simkit.cost_models.profile.format import Kernels
from simkit.cost_models.profile.kernels import PASSES, ExpertsCost, MatmulCost, Operation
from simkit.cost_models.routing import busiest_group

_COUNTS = (*(round(2 ** (power / 4)) for power in range(64)), *(2**power for power in range(16, 22)))
"""Where sums of kernels are tabulated, besides the points of the kernels' own curves."""
_WEIGHT_ONLY = ("int4", "mxfp4")
_LINK_EFFICIENCY = 0.6
"""Large all-reduces between two GPUs reach about this share of NVLink's peak."""


class Pricing:
    """Seconds of GPU work on one rank. No kernel beats `gpu`'s peak rates, if it `has_data_sheet`."""

    def __init__(
        self,
        kernels: Kernels,
        model: Model,
        gpu: GPU,
        layout: Deployment,
        has_data_sheet: bool,
        corrections: Corrections = Corrections(),  # noqa: B008  (frozen)
        num_drafts: int = 0,
    ) -> None:
        self.kernels, self.model, self.gpu, self._corrections = kernels, model, gpu, corrections
        self.work = rank_work(model, *layout.split)
        self.stand_ins: set[str] = set()
        """What the profile lacks, and what is used in its place."""
        self._has_data_sheet = has_data_sheet
        self._byte_s = has_data_sheet / gpu.bandwidth_bytes_per_s
        least = self._flop_s(model.activation_dtype), self._byte_s
        self.attention = AttentionPricing(kernels, model, layout, least, corrections.start, num_drafts)
        self.stand_ins.update(self.attention.stand_ins)
        self.experts = self._tabulate_experts(layout.expert_parallel_size)
        """By the tokens of all ranks, on the GPU that they load most."""
        self.tokens = self._tabulate_tokens()
        self.sequences = self._tabulate_sequences()
        self.communication = Communication(layout, gpu, self.work, self._all_reduce, _LINK_EFFICIENCY)
        if self.communication.uses_network:
            self.stand_ins.add("traffic between nodes is from the network's data sheet")

    def _flop_s(self, dtype: str) -> float:
        return 1 / (self.gpu.peak_flops(dtype) if self._has_data_sheet else inf)

    def _tabulate_tokens(self) -> Curve:
        corrections = self._corrections
        dense = [
            (m, corrections.product(self._matmul_cost(m))) for m in self.work.matrices if not m.is_routed
        ]
        small = {name: corrections.small_kernel(curve) for name, curve in self.kernels.elementwise.items()}
        calls = self._elementwise_calls()

        def seconds(tokens: float) -> float:
            total = sum(count * small[name](tokens * size) for name, count, size in calls)
            total += sum(matrix.num_layers * self._product_s(matrix, cost, tokens) for matrix, cost in dense)
            return total + self.experts(tokens)

        return Curve.through(seconds, [*_COUNTS, *(m for _, cost in dense for m in cost.rows)])

    def _tabulate_experts(self, num_groups: int) -> Curve:
        routed = [
            (pair, self._corrections.experts(self._experts_cost(pair[0]))) for pair in self.work.experts
        ]
        return Curve.through(
            lambda tokens: sum(self._experts_s(*each, num_groups, tokens) for each in routed), _COUNTS
        )

    def _matmul_cost(self, matrix: Matrix) -> MatmulCost:
        kernels = self.kernels
        return (_is_block_scaled(matrix) and kernels.block_matmul) or self._cost(matrix, kernels.matmul)

    def _experts_cost(self, matrix: Matrix) -> ExpertsCost:
        kernels = self.kernels
        if not kernels.experts:
            self.stand_ins.add("experts run at the rates of dense products, which flatters them")
            return ExpertsCost(**dict(self._matmul_cost(matrix)))
        # Marlin serves every 4-bit format that the chip cannot multiply.
        is_widened = BYTES[matrix.dtype] < 1 and matrix.compute_dtype != matrix.dtype
        is_marlin = is_widened and (matrix.dtype != "mxfp4" or self._corrections.uses_marlin)
        if is_marlin and "int4" in kernels.experts:
            return kernels.experts["int4"]
        return (_is_block_scaled(matrix) and kernels.block_experts) or self._cost(matrix, kernels.experts)

    def _elementwise_calls(self) -> list[tuple[Operation, int, float]]:
        """Each element-wise kernel of a step: how often it runs, and the bytes that it moves per token."""
        model = self.model
        widths: list[tuple[Operation, int, float]] = [("embedding", model.has_embedding, model.hidden_size)]
        # The experts' kernel includes their activation function.
        widths += [(k.operation, k.calls, k.width) for k in self.work.elementwise if k.operation in PASSES]
        return [(name, count, PASSES[name] * width * model.activation_bytes) for name, count, width in widths]

    def _tabulate_sequences(self) -> Curve:
        head, kernels = self.work.head, self.kernels
        cost = self._cost(head, kernels.head or kernels.matmul)
        return Curve.through(
            lambda seqs: self._product_s(head, cost, seqs) + kernels.sampler(seqs * self.model.vocab_size),
            [*_COUNTS, *cost.rows],
        )

    def _product_s(self, matrix: Matrix, cost: MatmulCost, tokens: float) -> float:
        return max(cost.time_s(tokens, matrix.n, matrix.k), self._least_s(matrix, 1, tokens))

    def _least_s(self, matrix: Matrix, num_read: float, rows: float) -> float:
        reading_s = matrix.weight_bytes * num_read * self._byte_s
        return max(reading_s, 2 * rows * matrix.n * matrix.k * self._flop_s(self._compute_dtype(matrix)))

    def _experts_s(self, pair: tuple[Matrix, Matrix], cost: ExpertsCost, groups: int, tokens: float) -> float:
        up = pair[0]
        active, rows = busiest_group(up, groups, tokens, self._corrections.routing_skew)
        seconds = cost.layer_s(rows / active, active, sum(m.n * m.k for m in pair) / up.k, up.k)
        return up.num_layers * max(seconds, sum(self._least_s(matrix, active, rows) for matrix in pair))

    def _compute_dtype(self, matrix: Matrix) -> str:
        """On a chip that multiplies 4-bit weights, engines give MXFP4 experts 8-bit activations."""
        is_native = matrix.is_routed and matrix.dtype == "mxfp4" and self.gpu.fp4_tflops
        return "fp8" if is_native and "mxfp4" in self.kernels.experts else matrix.compute_dtype

    def _cost(self, matrix: Matrix, table: Mapping[str, Cost]) -> Cost:
        if matrix.dtype in table and (matrix.dtype == matrix.compute_dtype or matrix.dtype in _WEIGHT_ONLY):
            return table[matrix.dtype]
        dtype, cost = nearest(table, matrix.compute_dtype)
        if BYTES[dtype] == BYTES[matrix.dtype] == BYTES[matrix.compute_dtype] and alike(dtype, matrix.dtype):
            return cost
        self.stand_ins.add(f"{matrix.dtype} matrix products are scaled from {dtype}")
        compute = self.gpu.peak_flops(dtype) / self.gpu.peak_flops(matrix.compute_dtype)
        return cost.converted(BYTES[matrix.dtype] / BYTES[dtype], compute)

    def _all_reduce(self, ranks: int) -> Collective:
        if ranks in self.kernels.all_reduce:
            return Collective(measured=self._corrections.collective(self.kernels.all_reduce[ranks]))
        self.stand_ins.add(f"all-reduce over {ranks} GPUs is from the link's data sheet")
        return data_sheet_all_reduce(self.gpu, ranks, _LINK_EFFICIENCY)

    def sequences_s(self, num_seqs: int, has_prefill: bool) -> float:
        # Gathering the ranks' logits is the second half of an all-reduce.
        logit_bytes = num_seqs * self.model.vocab_size * self.model.activation_bytes
        gather_s = self.communication.all_reduce(logit_bytes) / 2
        return self.sequences(num_seqs) + gather_s + has_prefill * self.attention.start_s


def _is_block_scaled(matrix: Matrix) -> bool:
    return matrix.compute_dtype == "fp8" and matrix.value_bytes > 1
