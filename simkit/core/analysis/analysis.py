"""Everything that is derived from one finished run."""

from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from simkit.core.analysis.arrays import Array
from simkit.core.analysis.attribution import Attribution
from simkit.core.analysis.blame import Blame
from simkit.core.analysis.culprits import Culprits
from simkit.core.analysis.latency import Latencies
from simkit.core.analysis.ledgers import gpu_ledger, kv_ledger
from simkit.core.analysis.step_times import StepTimes
from simkit.core.analysis.tariff import Tariff
from simkit.core.analysis.timeline import Timeline
from simkit.core.analysis.utilization import seconds_at_peak
from simkit.core.clock import PS_PER_S
from simkit.core.engine import record as log
from simkit.core.fleet.fleet import Fleet


class Analysis:
    """Making one gives the summary. `attribute` adds the causes, the blockers and the GPU ledger."""

    causes: dict[str, Array]
    blockers: Array
    step_culprits: Array
    padding_tokens: Array
    gpu_time: dict[str, float]

    def __init__(self, fleet: Fleet) -> None:
        self.fleet, self.scenario, self.roster = fleet, fleet.scenario, fleet.roster
        self.line = line = Timeline(
            [replica.books.record for replica in fleet.replicas], len(self.scenario.workload)
        )
        self.latencies = Latencies(line, self.roster, self.scenario)
        self.padding = np.asarray(self.roster.padding)

        edges = np.cumsum([0, *(pool.replicas for pool in self.scenario.pools)]).tolist()
        self.pool_replicas = [range(*pair) for pair in pairwise(edges)]
        self.pool_rows = [
            slice(line.bounds[pool.start], line.bounds[pool.stop]) for pool in self.pool_replicas
        ]
        last_work = (line.start + line.duration)[line.kind != log.IDLE].max(initial=0)
        self.span = float(max(last_work - self.latencies.arrival.min(), 0))
        """From the first arrival to the end of the last step."""
        caches = [(fleet.replicas[pool.start].books.kv, pool) for pool in self.pool_replicas]
        self.kv_memory, self._kv_allocated = kv_ledger(line, caches, self.padding, self.span)

    @cached_property
    def summary(self) -> dict[str, Any]:
        line, pools = self.line, self.scenario.pools
        figures = self.latencies.figures
        gpus, output_throughput = sum(pool.num_gpus for pool in pools), figures["output_throughput"]
        steps = line.num_steps.astype(np.int64) * (line.kind == log.STEP)
        slots = steps @ line.decode_seqs + np.count_nonzero(line.phase == log.LAST_CHUNK)
        prompt_slots = line.prefill_tokens.sum()
        capacities = [pool.kv_capacity_tokens for pool in pools]
        return {
            "gpus": gpus,
            "cost_model": " + ".join(dict.fromkeys(pool.cost_model.describe() for pool in pools)),
            **figures,
            "output_throughput_per_gpu": None if output_throughput is None else output_throughput / gpus,
            "mean_batch_size": _ratio(steps @ (line.decode_seqs + line.num_chunks), steps.sum()),
            "cut_batches": sum(replica.settlement.num_cut_batches for replica in self.fleet.replicas),
            "slot_efficiency": _ratio(self.latencies.generated.sum(dtype=np.int64), slots),
            "padding_efficiency": _ratio(prompt_slots - self.padding.sum(dtype=np.int64), prompt_slots),
            "kv_efficiency": _ratio(self.kv_memory["live"], self._kv_allocated),
            "kv_capacity_tokens": capacities[-1],
            **self._utilization(),
            "overloaded": self.latencies.is_overloaded(),
        }

    def attribute(self) -> None:
        line, replicas = self.line, self.fleet.replicas
        pricers = [replicas[pool.start].faults.healthy for pool in self.pool_replicas]
        conditions = [replica.faults.conditions for replica in replicas]
        times = StepTimes(line, Tariff(pricers, self.pool_rows[-1].start), self.padding, conditions)
        self.gpu_time = gpu_ledger(times, self.span * len(replicas))
        self.padding_tokens = times.padding_tokens
        del times.num_tokens, times.decode_attention  # memory peaks here, and only the ledger reads these
        attribution = Attribution(times, self.roster)
        del times
        line.drop_costs()
        culprits = Culprits(line, np.asarray(self.roster.prompt_tokens), self.padding)
        self.causes = attribution.causes
        self.blockers = Blame(
            line, attribution, culprits, self.scenario.pools[0].policy.is_lockstep
        ).blockers()
        self.step_culprits = culprits.in_step()

    def _utilization(self) -> dict[str, float | None]:
        pools, whole = (
            self.scenario.pools,
            self.span / PS_PER_S * sum(pool.num_gpus for pool in self.scenario.pools),
        )
        at_peak = np.zeros(2)
        for pool, rows in zip(pools, self.pool_rows, strict=True):
            seconds = seconds_at_peak(self.line, rows, pool.deployment)
            if seconds is None:
                whole = 0.0
            else:
                at_peak += np.multiply(seconds, pool.deployment.tensor_parallel_size)
        return {
            "flop_utilization": _ratio(at_peak[0], whole),
            "bandwidth_utilization": _ratio(at_peak[1], whole),
        }


def _ratio(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None
