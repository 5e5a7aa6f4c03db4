"""A run's tables."""

import numpy as np
import pandas as pd

from simkit.core.analysis.analysis import Analysis, Explanation
from simkit.core.analysis.arrays import Array, running_sum, sum_by
from simkit.core.causes import CAUSES, column
from simkit.core.clock import PS_PER_S
from simkit.core.run import no_verifications
from simkit.core.state import plan
from simkit.core.state import record as log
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


def tabulate(analysis: Analysis, why: Explanation) -> dict[str, pd.DataFrame]:
    """The tables of a `Run`. Those that need most memory to make come first."""
    return {
        "phases": _phases(analysis),
        "replicas": _replicas(analysis),
        "steps": _steps(analysis, why),
        "requests": _requests(analysis, why),
        "ledgers": _ledgers(analysis, why),
        "classes": _classes(analysis),
        "halts": _halts(analysis),
        "verifications": _verifications(analysis),
    }


def _requests(analysis: Analysis, why: Explanation) -> pd.DataFrame:
    table, workload, latencies = analysis.table, analysis.scenario.workload, analysis.latencies
    count, is_completed = len(workload), latencies.is_completed
    reasons = np.full(count, None, object)
    reasons[list(table.reasons)] = list(table.reasons.values())
    # The clock rounds to picoseconds; an arrival that it did not move keeps its given value.
    is_as_given = latencies.arrival == np.rint(workload.arrival_s * PS_PER_S)
    classes = np.full(count, -1) if workload.class_index is None else workload.class_index
    none = np.zeros(count)
    return pd.DataFrame(
        {
            "id": np.arange(count),
            "arrival_s": np.where(is_as_given, workload.arrival_s, latencies.arrival / PS_PER_S),
            "prompt_tokens": workload.prompt_tokens.copy(),
            "output_tokens": workload.output_tokens.copy(),
            "generated_tokens": latencies.generated.astype(np.int64),
            "status": _text(STATUSES, latencies.status),
            "reason": pd.Series(reasons, dtype=object),
            "first_token_s": np.where(latencies.first_token >= 0, latencies.first_token / PS_PER_S, np.nan),
            "finish_s": np.where(
                latencies.status == STATUSES.index("rejected"), np.nan, latencies.finish / PS_PER_S
            ),
            **{
                name: getattr(latencies, name)
                for name in ("ttft_ms", "tpot_ms", "max_itl_ms", "e2el_ms", "queue_ms")
            },
            "preemptions": np.asarray(table.preemptions, np.int64),
            "cached_tokens": np.asarray(table.cached_tokens, np.int64),
            "replica": np.asarray(table.replica, np.int64),
            "decode_replica": _optional(np.asarray(table.decode_replica)),
            "rank": np.asarray(table.rank, np.int64),
            "recomputed_tokens": why.recomputed_tokens,
            "class": _text(workload.class_names, classes),
            "warmup": ~latencies.is_counted,
            "blocker_id": _optional(np.where(is_completed, why.blockers, -1)),
            **{
                column(cause): np.where(is_completed, why.causes.get(cause, none) / PS_PER_S, np.nan)
                for cause in CAUSES
            },
        },
        copy=False,
    )


def _steps(analysis: Analysis, why: Explanation) -> pd.DataFrame:
    line = analysis.line
    rows = np.flatnonzero(line.kind == log.STEP)
    indexes = np.full(line.size, -1)
    indexes[line.spans.rows] = running_sum(line.num_steps[line.spans.rows])[:-1]
    place = analysis.place_of(rows)
    return pd.DataFrame(
        {
            "replica": place["replica"],
            "start_s": line.start[rows] / PS_PER_S,
            "duration_s": line.duration[rows] / PS_PER_S,
            "num_steps": line.num_steps[rows].astype(np.int64),
            "prefill_tokens": line.prefill_tokens[rows],
            "decode_seqs": line.decode_seqs[rows],
            "padding_tokens": why.padding_tokens[rows],
            "finished_seqs": line.rows["finished_seqs"][rows] * (line.decode_seqs[rows] > 0),
            "waiting": line.rows["waiting"][rows],
            "running": line.rows["running"][rows],
            "kv_used_tokens": _kv_used_tokens(analysis, rows),
            "stop_reason": pd.Categorical.from_codes(line.stop[rows] - 1, pd.Index(plan.STOP_REASONS[1:])),
            "culprit_id": _optional(why.step_culprits[rows]),
            "rank": place["rank"],
            "draft_tokens": line.term(log.DRAFTS)[rows].astype(np.int32),
            "accepted_tokens": line.term(log.ACCEPTED)[rows].astype(np.int32),
            "pipeline_s": line.delay[rows] / PS_PER_S,
            "growth_s": line.rows["growth"][rows] / PS_PER_S,
            "decode_index": indexes[rows],
        },
        copy=False,
    )


def _halts(analysis: Analysis) -> pd.DataFrame:
    line = analysis.line
    rows = np.flatnonzero(np.isin(line.kind, list(_HALT_CAUSES)))
    # A lockstep batch stands still for a member, whose pause is marked at the same row.
    culprits = np.full(line.size, -1)
    for kind, phase in ((log.CLIENT_PAUSE, log.SLOW_CLIENT), (log.TOOL_PAUSE, log.TOOL_CALL)):
        marks = line.marks_in(phase)
        marks = marks[line.kind[line.row[marks]] == kind]
        culprits[line.row[marks]] = line.id[marks]
    return pd.DataFrame(
        {
            **analysis.place_of(rows),
            "start_s": line.start[rows] / PS_PER_S,
            "end_s": line.start[rows + 1] / PS_PER_S,
            "cause": pd.Series(line.kind[rows]).map(_HALT_CAUSES).astype(object),
            "kv_used_tokens": _kv_used_tokens(analysis, rows),
            "culprit_id": _optional(culprits[rows]),
        }
    )


def _kv_used_tokens(analysis: Analysis, rows: Array) -> Array:
    caches, logs = [rank.kv for rank in analysis.ranks], analysis.line.log_of(rows)
    blocks = np.array([cache.num_blocks for cache in caches])[logs] - analysis.line.rows["kv_free"][rows]
    tokens_per_block = np.array([cache.layout.tokens_per_block for cache in caches])[logs]
    return np.asarray(np.rint(blocks * tokens_per_block), np.int64)


def _phases(analysis: Analysis) -> pd.DataFrame:
    line = analysis.line
    phase = line.phase - (line.phase >= log.LAST_CHUNK)
    tokens = np.zeros(len(phase), np.int32)
    tokens[line.chunks] = line.chunk_tokens
    tokens[line.decodes] = line.span_tokens
    # A request's marks end with GONE, so equal neighbours are one request's.
    is_first = np.diff(phase, prepend=-1) != 0
    indexes = np.full(len(phase), -1)
    indexes[line.decodes] = running_sum(line.num_steps[line.spans.rows])[line.spans.starts]
    # In a pipeline, a decode that changes its batch goes on with other steps.
    is_first[line.decodes + 1] |= indexes[line.decodes + 1] != indexes[line.decodes] + line.span_steps
    firsts = np.flatnonzero(is_first)
    has_last_chunk = line.phase[np.roll(firsts, -1) - 1] == log.LAST_CHUNK
    tokens = np.add.reduceat(tokens, firsts) if len(firsts) else tokens
    start = line.time_at(slice(None)).copy()
    arrivals = np.isin(line.prompted, line.arrivals(), assume_unique=True)
    start[line.prompted[arrivals]] = line.since[arrivals]
    start, end = start[firsts], line.time_at(np.roll(firsts, -1))

    keep = (line.phase[firsts] != log.GONE) & ((end > start) | (tokens > 0))
    firsts = firsts[keep]
    place = analysis.place_of(line.row[firsts])
    padding = analysis.padding[line.id[firsts]] * (phase[firsts] == log.CHUNK)
    return pd.DataFrame(
        {
            "id": line.id[firsts],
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
    ids, count = line.id[line.decodes], len(table.workload)
    steps, tokens = sum_by(ids, line.span_steps, count), sum_by(ids, line.span_tokens, count)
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

    def of_rows(values: Array) -> Array:
        return np.add.reduceat(values, line.bounds[running_sum(ranks)[:-1]])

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
            "prefill_tokens": of_rows(line.prefill_tokens),
            "output_tokens": counted(line.marks_in(log.LAST_CHUNK))
            + of_marks(line.decodes, line.span_tokens),
            "busy_share": of_rows(line.duration * (line.kind == log.STEP)) / (analysis.span or 1.0) / ranks,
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
