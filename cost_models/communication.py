"""What a replica's GPUs send each other in a step."""

from collections.abc import Callable
from dataclasses import dataclass

from simkit.core.deployment import Deployment
from simkit.core.specs.gpu import GPU
from simkit.core.specs.nodes import NETWORK_LATENCY_S, Nodes, ring_share
from simkit.core.specs.work import RankWork


@dataclass(frozen=True, slots=True)
class Collective:
    """Seconds by the bytes of the whole message: a line, plus a measured curve if there is one."""

    fixed_s: float = 0.0
    byte_s: float = 0.0
    measured: Callable[[float], float] | None = None

    def __call__(self, size: float) -> float:
        return self.fixed_s + self.byte_s * size + (self.measured(size) if self.measured else 0.0)


def data_sheet_all_reduce(gpu: GPU, num_ranks: int, efficiency: float) -> Collective:
    return Collective(gpu.link_latency_s, ring_share(num_ranks) / (efficiency * gpu.link_bytes_per_s))


class Communication:
    """`in_node` gives the all-reduce among so many GPUs of a node. Links reach `efficiency` of peak."""

    def __init__(
        self,
        deployment: Deployment,
        gpu: GPU,
        work: RankWork,
        in_node: Callable[[int], Collective],
        efficiency: float,
    ) -> None:
        self._deployment, self._gpu, self._work = deployment, gpu, work
        self._efficiency = efficiency
        self.uses_network = False
        tp, dp, ep = deployment.split
        self.all_reduce = self._among(tp, in_node)
        """One all-reduce of the tensor-parallel ranks."""
        self._sends_s, self._send_byte_s = self._between_stages()
        self._exchange = self._among(tp * dp if dp > 1 and work.experts else 1, in_node)
        self._num_exchanges = sum(up.num_layers for up, _ in work.experts)
        self._reach = 1.0
        if work.experts and (visited := work.experts[0][0].experts_per_token) < 1:
            # With more groups than a token has experts, all-to-all sends it only to those that hold one.
            self._reach = 1 - (1 - 1 / ep) ** (visited * ep)

    def step_s(self, num_tokens: int) -> float:
        """All of it, if no other data-parallel rank has a token."""
        size = num_tokens * self._work.all_reduce_token_bytes
        reducing_s = self._work.num_all_reduces * self.all_reduce(size)
        return reducing_s + self._sends_s + self._send_byte_s * size + self.experts_s(num_tokens)

    def experts_s(self, num_tokens: int) -> float:
        """Taking all data-parallel ranks' tokens to the experts and back.

        An all-gather and a reduce-scatter move the bytes of one all-reduce, in two calls.
        """
        size = num_tokens * self._work.all_reduce_token_bytes * self._reach
        return self._num_exchanges * 2 * self._exchange(size / 2)

    def _among(self, num_gpus: int, in_node: Callable[[int], Collective]) -> Collective:
        if num_gpus == 1:
            return Collective()
        nodes = Nodes.of(self._deployment, self._gpu, num_gpus)
        network_s, network_byte_s = nodes.all_reduce(self._efficiency)
        self.uses_network |= network_s > 0
        local = in_node(nodes.num_local_ranks) if nodes.num_local_ranks > 1 else Collective()
        return Collective(local.fixed_s + network_s, local.byte_s + network_byte_s, local.measured)

    def _between_stages(self) -> tuple[float, float]:
        """Seconds, and seconds per byte of the hidden state, over all of a pipeline's boundaries.

        The hidden state and the residual both cross. Each rank sends its share, which the next stage gathers.
        """
        deployment, gpu = self._deployment, self._gpu
        tp, per_node = deployment.tensor_parallel_size, deployment.gpus_per_node or gpu.gpus_per_node
        nodes = Nodes.of(deployment, gpu, deployment.num_gpus)
        fixed_s = byte_s = 0.0
        for stage in range(1, deployment.pipeline_parallel_size):
            is_one_node = (tp * (stage - 1)) // per_node == (tp * (stage + 1) - 1) // per_node
            is_near = is_one_node or nodes.is_one_fabric
            self.uses_network |= not is_near
            rate = gpu.link_bytes_per_s if is_near else nodes.link_gb_per_s * 1e9
            fixed_s += 2 * (gpu.link_latency_s if is_near else NETWORK_LATENCY_S)
            fixed_s += 2 * gpu.link_latency_s * (tp > 1)
            byte_s += 2 * (1 / rate + (tp - 1) / gpu.link_bytes_per_s) / (tp * self._efficiency)
        return fixed_s, byte_s
