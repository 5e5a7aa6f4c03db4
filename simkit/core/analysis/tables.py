"""A run's tables."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from simkit.core.analysis.analysis import Analysis, Explanation
from simkit.core.analysis.arrays import Array, blocks, sum_by
from simkit.core.analysis.latency import MS_COLUMNS
from simkit.core.analysis.rows import Rows
from simkit.core.analysis.timeline import Marks
from simkit.core.causes import CAUSES, column
from simkit.core.clock import PS_PER_S
from simkit.core.run import no_verifications
from simkit.core.state import plan
from simkit.core.state import record as log
from simkit.core.state.column import Column
from simkit.core.state.table import STATUSES

PHASES = (
    "queued", "prefill", "decode", "skipped", "held", "evicted", "slow_client", "tool_call", "handoff",
    "queued_decode", "transfer", "kv_load",
)  # fmt: skip
_HALT_CAUSES = {
    log.SWAP: "preempted",
    log.STALL: "memory_stall",
    log.CLIENT_PAUSE: "slow_client",
    log.TOOL_PAUSE: "tool_call",
}


def tabulate(analysis: Analysis, why: Explanation) -> dict[str, Callable[[], Iterable[pd.DataFrame]]]:
    """For each of a `Run`'s tables, what makes it, block by block."""
    line = analysis.line
    return {
        "requests": lambda: (_requests(analysis, why, ids) for ids in blocks(0, line.num_requests)),
        "steps": lambda: _steps(analysis, why),
        "phases": lambda: (_phases(analysis, block) for block in line.mark_blocks),
        "ledgers": lambda: [_ledgers(analysis, why)],
        "replicas": lambda: [_replicas(analysis)],
        "classes": lambda: [_classes(analysis)],
        "halts": lambda: [_halts(analysis)],
        "verifications": lambda: [_verifications(analysis)],
    }


def _requests(analysis: Analysis, why: Explanation, ids: slice) -> pd.DataFrame:
    table, workload, latencies = analysis.table, analysis.scenario.workload, analysis.latencies
    count, status, is_completed = ids.stop - ids.start, latencies.status[ids], latencies.is_completed[ids]
    reasons = np.full(count, None, object)
    unfinished = np.flatnonzero(~is_completed)
    reasons[unfinished] = [table.reasons.get(id) for id in (unfinished + ids.start).tolist()]
    arrival, given_s, first_token = (
        latencies.arrival[ids],
        workload.arrival_s[ids],
        latencies.first_token[ids],
    )
    classes = np.full(count, -1) if workload.class_index is None else workload.class_index[ids]

    def whole(column: Any) -> Array:
        return np.asarray(column)[ids].astype(np.int64)

    def seconds(cause: str) -> Array:
        return np.where(
            is_completed, why.causes[cause][ids] / PS_PER_S if cause in why.causes else 0.0, np.nan
        )

    return pd.DataFrame(
        {
            "id": np.arange(ids.start, ids.stop),
            # The clock rounds to picoseconds; an arrival that it did not move keeps its given value.
            "arrival_s": np.where(arrival == np.rint(given_s * PS_PER_S), given_s, arrival / PS_PER_S),
            "prompt_tokens": workload.prompt_tokens[ids].copy(),
            "output_tokens": workload.output_tokens[ids].copy(),
            "generated_tokens": whole(latencies.generated),
            "status": _text(STATUSES, status),
            "reason": pd.Series(reasons, dtype=object),
            "first_token_s": np.where(first_token >= 0, first_token / PS_PER_S, np.nan),
            "finish_s": np.where(
                status == STATUSES.index("rejected"), np.nan, latencies.finish[ids] / PS_PER_S
            ),
            **{name: latencies.ms(name, ids) for name in MS_COLUMNS},
            "preemptions": whole(table.preemptions),
            "cached_tokens": whole(table.cached_tokens),
            "replica": whole(table.replica),
            "decode_replica": _optional(whole(table.decode_replica)),
            "rank": whole(table.rank),
            "recomputed_tokens": whole(why.recomputed_tokens),
            "class": _text(workload.class_names, classes),
            "warmup": ~latencies.is_counted[ids],
            "blocker_id": _optional(np.where(is_completed, why.blockers[ids], -1)),
            **{column(cause): seconds(cause) for cause in CAUSES},
        },
        copy=False,
    )


def _steps(analysis: Analysis, why: Explanation) -> Iterator[pd.DataFrame]:
    line, spans = analysis.line, analysis.line.spans
    indexes = line.clock
    if line.is_pipelined:
        by_row = np.zeros(line.size, np.int64)
        by_row[spans.rows[:]] = spans.steps_before[:-1]
        indexes = Column.of(by_row)
    for rows in line.row_blocks():
        yield _step_block(analysis, rows, why.step_culprits[rows.where], indexes[rows.where])


def _step_block(analysis: Analysis, rows: Rows, culprits: Array, indexes: Array) -> pd.DataFrame:
    own = np.flatnonzero(rows.kind == log.STEP)
    place, decode_seqs = analysis.place_of(own + rows.where.start), rows["decode_seqs"][own]
    return pd.DataFrame(
        {
            "replica": place["replica"],
            "start_s": rows.start[own] / PS_PER_S,
            "duration_s": rows.duration[own] / PS_PER_S,
            "num_steps": rows.num_steps[own],
            "prefill_tokens": rows.prefill_tokens[own],
            "decode_seqs": decode_seqs,
            "padding_tokens": rows.by_row(analysis.padding[rows.chunk_ids])[own],
            "finished_seqs": rows["finished_seqs"][own] * (decode_seqs > 0),
            "waiting": rows["waiting"][own],
            "running": rows["running"][own],
            "kv_used_tokens": _kv_used_tokens(analysis, own + rows.where.start),
            "stop_reason": pd.Categorical.from_codes(rows.stop[own] - 1, pd.Index(plan.STOP_REASONS[1:])),
            "culprit_id": _optional(culprits[own]),
            "rank": place["rank"],
            "draft_tokens": rows.term(log.DRAFTS)[own].astype(np.int32),
            "accepted_tokens": rows.term(log.ACCEPTED)[own].astype(np.int32),
            "pipeline_s": analysis.line.rows.delay(rows.where)[own] / PS_PER_S,
            "growth_s": rows["growth"][own] / PS_PER_S,
            "decode_index": np.where(decode_seqs > 0, indexes[own], -1),
        },
        copy=False,
    )


def _halts(analysis: Analysis) -> pd.DataFrame:
    line = analysis.line
    rows = np.flatnonzero(np.any([line.kind == kind for kind in _HALT_CAUSES], axis=0))
    # A lockstep batch stands still for a member, whose pause is marked at the same row.
    culprits = np.full(len(rows), -1)
    for kind, phase in ((log.CLIENT_PAUSE, log.SLOW_CLIENT), (log.TOOL_PAUSE, log.TOOL_CALL)):
        marks = line.marks_in(phase)
        marks = marks[line.kind[line.row[marks]] == kind]
        culprits[rows.searchsorted(line.row[marks])] = line.id[marks]
    return pd.DataFrame(
        {
            **analysis.place_of(rows),
            "start_s": line.start[rows] / PS_PER_S,
            "end_s": line.start[rows + 1] / PS_PER_S,
            "cause": pd.Series(line.kind[rows]).map(_HALT_CAUSES).astype(object),
            "kv_used_tokens": _kv_used_tokens(analysis, rows),
            "culprit_id": _optional(culprits),
        }
    )


def _kv_used_tokens(analysis: Analysis, rows: Array) -> Array:
    caches, logs = [rank.kv for rank in analysis.ranks], analysis.line.log_of(rows)
    blocks = np.array([cache.num_blocks for cache in caches])[logs] - analysis.line.rows["kv_free"][rows]
    tokens_per_block = np.array([cache.layout.tokens_per_block for cache in caches])[logs]
    return np.asarray(np.rint(blocks * tokens_per_block), np.int64)


def _phases(analysis: Analysis, block: Marks) -> pd.DataFrame:
    line, marks, spans = analysis.line, block.marks, block.spans
    own, ids, tokens = line.phase[marks], line.id[marks], line.tokens[marks]
    phase, decodes = own - (own >= log.LAST_CHUNK), line.decodes[spans] - marks.start
    # A request's marks end with GONE, so equal neighbours are one request's.
    is_first = np.diff(phase, prepend=-1) != 0
    indexes = np.full(len(phase), -1)
    indexes[decodes] = line.spans.steps_before[line.spans.starts[spans]]
    # In a pipeline, a decode that changes its batch goes on with other steps.
    is_first[decodes + 1] |= indexes[decodes + 1] != indexes[decodes] + line.spans.steps[spans]
    firsts = np.flatnonzero(is_first)
    has_last_chunk = own[np.roll(firsts, -1) - 1] == log.LAST_CHUNK
    tokens = np.add.reduceat(tokens, firsts) if len(firsts) else tokens
    times = line.time_at(marks)
    start, arrivals = times.copy(), line.arrivals(marks)
    start[arrivals - marks.start] = line.since[block.prompted][
        line.prompted[block.prompted].searchsorted(arrivals)
    ]
    start, end = start[firsts], times[np.roll(firsts, -1)]

    keep = (own[firsts] != log.GONE) & ((end > start) | (tokens > 0))
    firsts = firsts[keep]
    place = analysis.place_of(line.row[marks][firsts])
    padding = analysis.padding[ids[firsts]] * (phase[firsts] == log.CHUNK)
    return pd.DataFrame(
        {
            "id": ids[firsts],
            "replica": place["replica"],
            "phase": pd.Categorical.from_codes(phase[firsts], pd.Index(PHASES)),
            "start_s": start[keep] / PS_PER_S,
            "end_s": end[keep] / PS_PER_S,
            "tokens": tokens[keep] - padding,
            "padding_tokens": padding,
            "rank": place["rank"],
            "gives_token": has_last_chunk[keep] | ((indexes[firsts] >= 0) & (tokens[keep] > 0)),
            "decode_index": indexes[firsts],
        },
        copy=False,
    )


def _verifications(analysis: Analysis) -> pd.DataFrame:
    line, table = analysis.line, analysis.table
    if analysis.acceptance is None:
        return no_verifications()
    ids, count = line.id[line.decodes[:]], len(table.workload)
    steps, tokens = sum_by(ids, line.spans.steps[:], count), sum_by(ids, line.span_tokens[:], count)
    return pd.DataFrame({"tokens": analysis.acceptance.yielded(steps, tokens)}, copy=False)


def _ledgers(analysis: Analysis, why: Explanation) -> pd.DataFrame:
    rows = []
    for name, ledger, unit in (
        ("gpu_time", why.gpu_time, PS_PER_S),
        ("kv_memory", analysis.kv_memory, analysis.span or 1.0),
    ):
        whole = sum(ledger.values()) or 1.0
        rows += [(name, item, float(amount / unit), float(amount / whole)) for item, amount in ledger.items()]
    return pd.DataFrame(rows, columns=["ledger", "item", "amount", "share"])


def _replicas(analysis: Analysis) -> pd.DataFrame:
    line, table, pools = analysis.line, analysis.table, analysis.scenario.pools
    count = len(analysis.scenario.replica_pools)
    ranks = np.array([pool.deployment.data_parallel_size for pool in analysis.scenario.replica_pools])
    roles = ("both",) if len(pools) == 1 else ("prefill", "decode")

    prefill_tokens, busy = np.zeros((2, count), np.int64)
    for rows in line.row_blocks():
        replicas = analysis.place_of(np.arange(rows.where.start, rows.where.stop))["replica"]
        np.add.at(prefill_tokens, replicas, rows.prefill_tokens)
        np.add.at(busy, replicas, rows.duration * (rows.kind == log.STEP))

    def of_marks(marks: Array, values: Array) -> Array:
        return sum_by(analysis.place_of(line.row[marks])["replica"], values, count)

    def counted(marks: Array) -> Array:
        return of_marks(marks, np.ones_like(marks))

    first_home, decode_home = np.asarray(table.replica), np.asarray(table.decode_replica)
    return pd.DataFrame(
        {
            "replica": np.arange(count),
            "role": [role for role, pool in zip(roles, pools, strict=True) for _ in range(pool.replicas)],
            "gpus": [pool.deployment.num_gpus for pool in analysis.scenario.replica_pools],
            "requests": counted(line.arrivals()),
            "prefill_tokens": prefill_tokens,
            "output_tokens": counted(line.marks_in(log.LAST_CHUNK))
            + of_marks(line.decodes[:], line.span_tokens[:]),
            "busy_share": busy / (analysis.span or 1.0) / ranks,
            "preemptions": sum_by(np.maximum(first_home, decode_home), np.asarray(table.preemptions), count),
            "cached_tokens": sum_by(first_home, np.asarray(table.cached_tokens), count),
        }
    )


def _classes(analysis: Analysis) -> pd.DataFrame:
    rows = [{"class": name, **figures} for name, figures in analysis.latencies.class_figures.items()]
    table = pd.DataFrame(rows, columns=None if rows else ["class"])
    return table.astype({name: float for name in table.columns[1:] if table[name].dtype == object})


def _text(names: tuple[str, ...], codes: Array) -> "pd.Series[str]":
    return pd.Series(np.array([*names, None], object)[codes], dtype=object)


def _optional(values: Array) -> pd.arrays.IntegerArray:
    return pd.arrays.IntegerArray(values.astype(np.int64), values < 0)
