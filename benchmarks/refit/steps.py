"""A simulated run, reduced to a few typical steps and the seconds that each adds to mean TTFT and TPOT.

Other constants change a closed loop's times far more than its schedule. So repricing these steps predicts
the run under other constants, thousands of times faster than simulating it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simkit.core.analysis.latency import Latencies
from simkit.core.analysis.timeline import Timeline
from simkit.core.clock import PS_PER_S
from simkit.core.deployment import Deployment
from simkit.core.fleet.fleet import Fleet
from simkit.core.scenario import Scenario
from simkit.core.state import record as log

Floats = NDArray[np.float64]

_NEGLIGIBLE = 0.004
"""Kinds of step with a smaller share of both means keep their time."""


class Step(NamedTuple):
    num_chunks: int
    chunk_tokens: int
    chunk_context: int
    """Both of each chunk."""
    decode_seqs: int
    kv_tokens: int
    window_tokens: int


@dataclass(frozen=True)
class Sketch:
    deployment: Deployment
    is_async: bool
    prompt_tokens: float
    """The mean."""
    means_s: Floats
    """TTFT and TPOT."""
    steps: list[Step]
    parts_s: Floats
    """For each step, what those like it add to the two means."""


def sketch(scenario: Scenario) -> Sketch:
    record, logs = Fleet(scenario, None).run()
    line = Timeline(logs, len(scenario.workload))
    times = Latencies(line, record.table, scenario)
    if not times.is_completed.all():
        raise ValueError("some requests did not complete")
    queued, count = times.arrival + np.asarray(record.table.front_end), len(times.arrival)
    has_gaps = times.generated > 1
    per_gap = has_gaps / np.maximum(times.generated - 1, 1) / has_gaps.sum()
    every = line.block(slice(0, line.size))
    edges = np.stack([every.start, every.start + every.duration])
    # Data-parallel ranks each have a timeline of the same span.
    unit = PS_PER_S * len(logs)
    chunks, steps = np.maximum(every.num_chunks, 1), np.maximum(every.num_steps, 1)
    rows = pd.DataFrame(
        {
            "num_chunks": every.num_chunks,
            "chunk_tokens": every.prefill_tokens / chunks,
            "chunk_context": every.by_row(every.chunk_context) / chunks,
            "decode_seqs": every.decode_seqs,
            "kv_tokens": every.kv_tokens / steps,
            "window_tokens": every.window_tokens / steps,
            "ttft": _spent(edges, queued, times.first_token, np.full(count, 1 / count)) / unit,
            "tpot": _spent(edges, times.first_token, times.finish, per_gap) / unit,
        }
    )[line.kind == log.STEP]
    means_s = np.array([times.figures["mean_ttft_ms"], times.figures["mean_tpot_ms"]]) / 1e3
    typical, parts_s = _typical(rows, means_s)
    pool = scenario.pools[0]
    prompt_tokens = float(scenario.workload.prompt_tokens.mean())
    return Sketch(pool.deployment, pool.policy.is_async(), prompt_tokens, means_s, typical, parts_s)


def _spent(edges: Floats, starts: Floats, ends: Floats, weights: Floats) -> Floats:
    """Between each two edges, the weighted time of the spans that overlap them."""
    at = np.concatenate([starts, ends]).astype(float)
    order = np.argsort(at)
    rates = np.cumsum(np.concatenate([weights, -weights])[order])
    totals = np.concatenate([[0], np.cumsum(rates[:-1] * np.diff(at[order]))])
    before, after = np.interp(edges, at[order], totals)
    return np.asarray(after - before)


def _typical(rows: pd.DataFrame, means_s: Floats) -> tuple[list[Step], Floats]:
    """Steps are alike if their prompt tokens are within a factor of 2, and their decodes within one of 4."""
    parts = rows[["ttft", "tpot"]]
    share = (parts / means_s).sum(axis=1)
    kinds = [np.ceil(np.log2(1 + rows.num_chunks * rows.chunk_tokens)), np.log2(1 + rows.decode_seqs) // 2]
    total = share.groupby(kinds).sum()
    kept = total > _NEGLIGIBLE
    shapes = rows[list(Step._fields)].mul(share, axis=0).groupby(kinds).sum()[kept].div(total[kept], axis=0)
    whole_chunks = shapes.num_chunks.round()
    prompts = (rows.num_chunks * rows.chunk_tokens * share).groupby(kinds).sum()[kept] / total[kept]
    shapes = shapes.assign(chunk_tokens=prompts / whole_chunks.clip(lower=1)).round().astype(int)
    return [Step(*shape) for shape in shapes.to_numpy().tolist()], parts.groupby(kinds).sum()[kept].to_numpy()
