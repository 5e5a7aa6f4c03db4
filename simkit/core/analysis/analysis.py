"""Derives a run's figures from its record, which it leaves as it was."""

from collections import Counter
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from simkit.core.analysis.arrays import Array
from simkit.core.analysis.attribution import Attribution, Part
from simkit.core.analysis.blame import Blame
from simkit.core.analysis.columns import RUN_COLUMNS, of_class
from simkit.core.analysis.culprits import Culprits
from simkit.core.analysis.fairness import fairness
from simkit.core.analysis.kv_ledger import kv_ledger
from simkit.core.analysis.latency import Latencies
from simkit.core.analysis.ledgers import block_items, gpu_ledger
from simkit.core.analysis.prices import Prices
from simkit.core.analysis.rows import Rows
from simkit.core.analysis.step_times import StepTimes, Waste
from simkit.core.analysis.timeline import Timeline
from simkit.core.analysis.utilization import utilization
from simkit.core.clock import PS_PER_S
from simkit.core.errors import PolicyError
from simkit.core.run_record import RunRecord
from simkit.core.state import record as log
from simkit.core.state.column import Column


class Explanation(NamedTuple):
    causes: dict[str, Array]
    """Picoseconds per request, for the causes that occur."""
    blockers: Array
    step_culprits: Column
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
        self.pool_rows = [slice(*line.bounds[[pool.start, pool.stop]].tolist()) for pool in self.pool_logs]
        ends = ((rows.start + rows.duration) * (rows.kind != log.IDLE) for rows in line.row_blocks())
        last_work = max(block.max() for block in ends)
        self.span = float(max(last_work - self.latencies.arrival.min(), 0))
        """From the first arrival to the end of the last step."""
        caches = [(self.ranks[pool.start].kv, pool) for pool in self.pool_logs]
        self.kv_memory, self._kv_allocated = kv_ledger(line, caches, self.padding, self.span, int(last_work))

    @cached_property
    def summary(self) -> dict[str, Any]:
        line, pools = self.line, self.scenario.pools
        figures = self.latencies.figures
        gpus, output_throughput = sum(pool.num_gpus for pool in pools), figures["output_throughput"]
        steps, decodes, chunks, prompt_slots, undrafted, accepted_drafts = np.sum(
            [_counts(rows) for rows in line.row_blocks()], axis=0
        )
        slots = decodes + np.count_nonzero(line.phase == log.LAST_CHUNK)
        slots += line.span_tokens[:].sum() - line.spans.steps[:].sum()
        accepted = _ratio(accepted_drafts, (decodes - undrafted) * line.has(log.DRAFTING))
        capacities = [pool.kv_capacity_tokens for pool in pools]
        rows_by_pool = list(zip(pools, self.pool_rows, strict=True))
        summary = {
            "gpus": gpus,
            "cost_model": " + ".join(dict.fromkeys(pool.cost_model.describe() for pool in pools)),
            **figures,
            "output_throughput_per_gpu": None if output_throughput is None else output_throughput / gpus,
            "mean_batch_size": _ratio(decodes + chunks, steps),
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
        attribution, gpu_time, recomputed = self._attribute()
        culprits = Culprits(self.line, np.asarray(self.table.prompt_tokens), self.padding)
        is_lockstep = self.scenario.pools[0].policy.is_lockstep
        ranks = np.array([rank.index for rank in self.ranks])
        blockers = Blame(self.line, attribution, culprits, is_lockstep, ranks).blockers()
        return Explanation(attribution.causes, blockers, culprits.in_step, gpu_time, recomputed)

    def _attribute(self) -> tuple[Attribution, dict[str, float], Array]:
        """All that needs the steps' terms, which are priced once for each block of rows."""
        line, pools = self.line, self.scenario.pools
        parts = [
            Part(
                rows,
                Prices(self.ranks[logs.start].faults.healthy),
                pool.deployment.data_parallel_size,
                pool.deployment.pipeline_parallel_size,
            )
            for pool, logs, rows in zip(pools, self.pool_logs, self.pool_rows, strict=True)
        ]
        waste = Waste(line, self.padding, [rank.faults.conditions for rank in self.ranks])
        attribution, recomputed = Attribution(line, self.table, parts), np.zeros(line.num_requests, np.int64)
        items: list[tuple[Part, list[dict[str, float]]]] = [(part, []) for part in parts]
        for part, own in items:
            for rows in line.row_blocks(part.rows):
                times = StepTimes(rows, part.prices, waste)
                own.append(block_items(times))
                attribution.add(times, part)
                if times.redone_tokens.any():
                    np.add.at(recomputed, rows.chunk_ids, times.redone_tokens)
        attribution.finish()
        return attribution, gpu_ledger(items, self.span * sum(pool.replicas for pool in pools)), recomputed


def _counts(rows: Rows) -> list[int]:
    """Steps, decodes, chunks, prompt tokens, decodes without drafts, and accepted drafts."""
    steps = rows.num_steps * (rows.kind == log.STEP)
    totals = (rows.prefill_tokens, rows.term(log.UNDRAFTED), rows.term(log.ACCEPTED))
    return [steps.sum(), steps @ rows.decode_seqs, len(rows.chunks), *(column.sum() for column in totals)]


def _ratio(part: Any, whole: Any) -> float | None:
    return float(part / whole) if whole else None
