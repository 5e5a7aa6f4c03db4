"""How a replica's GPUs lie in nodes, and what crossing between nodes costs."""

from dataclasses import dataclass
from typing import Self

from simkit.core.specs.deployment import Deployment
from simkit.core.specs.gpu import GPU

NETWORK_LATENCY_S = 10e-6
"""Of one exchange between nodes. An assumption."""


@dataclass(frozen=True, slots=True)
class Nodes:
    """A group of GPUs that communicate, in as few nodes as hold them."""

    count: int
    gpus_each: int
    link_gb_per_s: float
    """Each GPU's, to other nodes."""
    is_one_fabric: bool
    """Whether that link is as fast as the one within a node, as in a rack of NVLink switches."""

    @classmethod
    def of(cls, deployment: Deployment, gpu: GPU, num_gpus: int) -> Self:
        count = -(-num_gpus // (deployment.gpus_per_node or gpu.gpus_per_node))
        link = deployment.node_link_gb_per_s or gpu.node_link_gb_per_s
        return cls(count, -(-num_gpus // count), link, link >= gpu.link_gb_per_s and not gpu.is_on_pcie)

    @property
    def num_local_ranks(self) -> int:
        """The GPUs that reduce among themselves before the network is used."""
        return self.gpus_each * self.count if self.is_one_fabric else self.gpus_each

    def all_reduce(self, efficiency: float) -> tuple[float, float]:
        """What the network adds to an all-reduce: seconds, and seconds per byte of its message.

        Each GPU then reduces its share of its node's sum with its peers in the other nodes.
        """
        if self.count == 1 or self.is_one_fabric:
            return 0.0, 0.0
        sent = ring_share(self.count) / self.gpus_each
        exchanges = 2 * (self.count - 1).bit_length()
        return exchanges * NETWORK_LATENCY_S, sent / (efficiency * self.link_gb_per_s * 1e9)


def ring_share(num_ranks: int) -> float:
    """What each rank sends in an all-reduce, as a share of the message."""
    return 2 * (num_ranks - 1) / num_ranks
