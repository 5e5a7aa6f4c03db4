"""Derives a run's figures from its record, which it leaves as it was."""

from collections import Counter
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from simkit.core.analysis.arrays import Array, sum_by
from simkit.core.analysis.attribution import Attribution
from simkit.core.analysis.blame import Blame
from simkit.core.analysis.columns import RUN_COLUMNS, of_class
from simkit.core.analysis.culprits import Culprits
from simkit.core.analysis.fairness import fairness
from simkit.core.analysis.kv_ledger import kv_ledger
from simkit.core.analysis.latency import Latencies
from simkit.core.analysis.ledgers import Part, gpu_ledger
from simkit.core.analysis.prices import Prices
from simkit.core.analysis.step_times import StepTimes
from simkit.core.analysis.timeline import Timeline
from simkit.core.analysis.utilization import utilization
from simkit.core.clock import PS_PER_S
from simkit.core.errors import PolicyError
from simkit.core.run_record import RunRecord
from simkit.core.state import record as log


class Explanation(NamedTuple):
    causes: dict[str, Array]
    """Picoseconds per request, for the causes that occur."""
    blockers: Array
    step_culprits: Array
    padding_tokens: Array
    gpu_time: dict[str, float]
    recomputed_tokens: Array


class Analysis:
    """Making one gives the summary. Searches need no more, so `explain` is a step of its own."""

    def __init__(self, record: RunRecord, line: Timeline) -> None:
        self.scenario, self.table, self.ranks = record.scenario, record.table, record.ranks
        self.line, self.acceptance = line, record.acceptance
        self.latencies = Latencies(line, self.table, self.scenario)
        self.padding = np.asarray(self.table.padding)

        edges = np.cumsum(
            [0, *(pool.replicas * pool.deployment.data_parallel_size for pool in self.scenario.pools)]
        ).tolist()
        self.pool_logs = [range(*pair) for pair in pairwise(edges)]
        self.pool_rows = [slice(line.bounds[pool.start], line.bounds[pool.stop]) for pool in self.pool_logs]
        last_work = (line.start + line.duration)[line.kind != log.IDLE].max(initial=0)
        self.span = float(max(last_work - self.latencies.arrival.min(), 0))
        """From the first arrival to the end of the last step."""
        caches = [(self.ranks[pool.start].kv, pool) for pool in self.pool_logs]
        self.kv_memory, self._kv_allocated = kv_ledger(line, caches, self.padding, self.span, int(last_work))

    @cached_property
    def summary(self) -> dict[str, Any]:
        line, pools = self.line, self.scenario.pools
        figures = self.latencies.figures
        gpus, output_throughput = sum(pool.num_gpus for pool in pools), figures["output_throughput"]
        steps = line.num_steps.astype(np.int64) * (line.kind == log.STEP)
        slots = steps @ line.decode_seqs + np.count_nonzero(line.phase == log.LAST_CHUNK)
        slots += (line.span_tokens - line.span_steps).sum()
        verifications = steps @ line.decode_seqs - line.term(log.UNDRAFTED).sum()
        accepted = _ratio(line.term(log.ACCEPTED).sum(), verifications * line.has(log.DRAFTING))
        prompt_slots = line.prefill_tokens.sum()
        capacities = [pool.kv_capacity_tokens for pool in pools]
        rows_by_pool = list(zip(pools, self.pool_rows, strict=True))
        summary = {
            "gpus": gpus,
            "cost_model": " + ".join(dict.fromkeys(pool.cost_model.describe() for pool in pools)),
            **figures,
            "output_throughput_per_gpu": None if output_throughput is None else output_throughput / gpus,
            "mean_batch_size": _ratio(steps @ (line.decode_seqs + line.num_chunks), steps.sum()),
            "mean_acceptance_length": None if accepted is None else 1 + accepted,
            "cut_batches": sum(rank.num_cut_batches for rank in self.ranks),
            "slot_efficiency": _ratio(self.latencies.generated.sum(dtype=np.int64), slots),
            "padding_efficiency": _ratio(prompt_slots - self.padding.sum(dtype=np.int64), prompt_slots),
            "kv_efficiency": _ratio(self.kv_memory["live"], self._kv_allocated),
            "kv_capacity_tokens": capacities[-1],
            "weights_gib": pools[-1].weights_gib,
            "kv_cache_gib": pools[-1].kv_cache_gib,
            **utilization(line, self.table, self.latencies.generated, rows_by_pool, self.span / PS_PER_S),
            "fairness": fairness(line, self.scenario.workload),
            **{
                of_class(column, name): self.latencies.class_figures[name][column]
                for name, goal in self.scenario.class_goals.items()
                for column in goal.columns
            },
        }
        own: Counter[str] = Counter()
        for rank in self.ranks:
            own.update(rank.metrics)
        if taken := own.keys() & {*summary, *RUN_COLUMNS}:
            raise PolicyError(
                f"a policy's metrics name {min(taken)!r}, which is a column already. Rename it."
            )
        return {**summary, **own, "overloaded": self.latencies.verdict.is_overloaded}

    def place_of(self, rows: Array) -> dict[str, Array]:
        """The `replica` and `rank` of these rows."""
        logs = self.line.log_of(rows)
        return {
            "replica": np.array([rank.replica for rank in self.ranks], np.int32)[logs],
            "rank": np.array([rank.index for rank in self.ranks], np.int16)[logs],
        }

    def explain(self) -> Explanation:
        line = self.line
        attribution, gpu_time, padding_tokens, recomputed = self._attribute()
        culprits = Culprits(line, np.asarray(self.table.prompt_tokens), self.padding)
        blame = Blame(
            line,
            attribution,
            culprits,
            self.scenario.pools[0].policy.is_lockstep,
            np.array([rank.index for rank in self.ranks]),
        )
        return Explanation(
            attribution.causes, blame.blockers(), culprits.in_step(), padding_tokens, gpu_time, recomputed
        )

    def _attribute(self) -> tuple[Attribution, dict[str, float], Array, Array]:
        """All that needs the steps' terms, which are large."""
        pools = self.scenario.pools
        pricers = [self.ranks[pool.start].faults.healthy for pool in self.pool_logs]
        conditions = [rank.faults.conditions for rank in self.ranks]
        times = StepTimes(self.line, Prices(pricers, self.pool_rows[-1].start), self.padding, conditions)
        shapes = [
            (pool.deployment.data_parallel_size, pool.deployment.pipeline_parallel_size) for pool in pools
        ]
        parts = [Part(rows, *shape) for rows, shape in zip(self.pool_rows, shapes, strict=True)]
        is_staged = np.repeat(
            [part.num_stages > 1 for part in parts], [part.rows.stop - part.rows.start for part in parts]
        )
        if len(set(shapes)) == 1:
            parts = [Part(slice(0, self.line.size), *shapes[0])]
        gpu_time = gpu_ledger(times, parts, self.span * sum(pool.replicas for pool in pools))
        recomputed = sum_by(self.line.id[self.line.chunks], times.redone_tokens, self.line.num_requests)
        return Attribution(times, self.table, is_staged), gpu_time, times.padding_tokens, recomputed


def _ratio(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None
