"""Everything that one run needs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import Field

from simkit.core.cost import Executor
from simkit.core.disturbances import Disturbance, Fault, SlowLink, SlowRank
from simkit.core.errors import InputError
from simkit.core.front_end import FrontEnd
from simkit.core.modes import check_modes
from simkit.core.options import Options
from simkit.core.pool import Pool
from simkit.core.router import Router
from simkit.core.workload import Workload


class RequestBounds(Options):
    """What a request must meet to count towards goodput. Equality passes."""

    ttft_ms: float | None = Field(None, gt=0, description="Time to the first token.")
    tpot_ms: float | None = Field(None, gt=0, description="Mean time per output token after the first.")
    max_itl_ms: float | None = Field(None, gt=0, description="The worst gap between two tokens.")
    e2el_ms: float | None = Field(None, gt=0, description="Time to the last token.")


class ClassGoal(NamedTuple):
    """What a class's own SLO asks of the analysis."""

    per_request: RequestBounds
    columns: tuple[str, ...]
    """Its figures that go in the summary."""


@dataclass(frozen=True)
class Scenario:
    """Making one checks that its parts fit together. Errors' keys are those of an experiment."""

    workload: Workload
    pools: tuple[Pool, ...]
    """One pool, or a prefill pool and a decode pool."""
    router: Router | None = None
    """Needed where a pool has more than one replica."""
    session_affinity: bool = False
    """Send a session's later requests to the replica that got its first."""
    kv_transfer_gb_per_s: float | None = None
    """The link that all transfers between two pools share."""
    disturbances: tuple[Disturbance, ...] = ()
    goodput: RequestBounds = field(default_factory=RequestBounds)
    warmup_s: float = 0.0
    """Requests that arrive within this time of the first are simulated, and left out of the figures."""
    seed: int = 0
    leap: bool = True
    executor: Executor | None = None
    """Runs the steps of a single replica for real. The cost model then only apportions their time."""
    front_end: FrontEnd | None = None
    """None for the cost model's."""
    class_goals: Mapping[str, ClassGoal] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if len(self.pools) == 2:
            self._check_disaggregation()
        for pool in self.pools:
            check_modes(pool, is_executed=self.executor is not None)
        for index, disturbance in enumerate(self.disturbances):
            if isinstance(disturbance, Fault):
                self._check_fault(disturbance, index)

    @property
    def replica_pools(self) -> list[Pool]:
        """Each replica's pool, by replica number. Prefill replicas come first."""
        return [pool for pool in self.pools for _ in range(pool.replicas)]

    def _check_disaggregation(self) -> None:
        if any(pool.policy.is_lockstep for pool in self.pools):
            raise InputError(
                "a lockstep batch cannot be split between prefill and decode pools. "
                "Use an iteration-level policy, such as continuous, or fleet.replicas.",
                ("fleet",),
            )
        if self.kv_transfer_gb_per_s is not None and self.pools[0].deployment.model is None:
            raise InputError(
                "a transfer's size depends on the model. Name one, or remove this key for instant transfers.",
                ("fleet", "kv_transfer_gb_per_s"),
            )

    def _check_fault(self, fault: Fault, index: int) -> None:
        pools = self.replica_pools
        struck = range(len(pools)) if fault.replicas is None else fault.replicas
        if not struck or not all(0 <= replica < len(pools) for replica in struck):
            message = f"name replicas from 0 to {len(pools) - 1}, or remove the key to strike all."
            raise InputError(message, ("disturbances", index, "replicas"))
        is_parallel = any(pools[replica].deployment.num_gpus > 1 for replica in struck)
        if isinstance(fault, SlowRank | SlowLink) and not is_parallel:
            message = f"{fault.kind} needs a tensor_parallel_size above 1. On one GPU, use thermal_throttle."
            raise InputError(message, ("disturbances", index, "kind"))
        if isinstance(fault, SlowLink) and not any(
            pools[replica].cost_model.all_reduce_s(1) for replica in struck
        ):
            message = "this cost model has no all-reduce time to slow. Use roofline or profile."
            raise InputError(message, ("disturbances", index, "kind"))
