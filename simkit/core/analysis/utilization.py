"""How much of the GPUs' arithmetic and bandwidth a run used, and how far its steps reached."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from simkit.core.analysis.arrays import Array, blocks, dot, sum_by
from simkit.core.analysis.timeline import Timeline
from simkit.core.cost import Reach
from simkit.core.deployment import Deployment
from simkit.core.pool import Pool
from simkit.core.specs.memory import model_and_gpu
from simkit.core.specs.work import step_work
from simkit.core.state import record as log
from simkit.core.state.table import RequestTable

_NO_WINDOW = 2**31


def utilization(
    line: Timeline, table: RequestTable, generated: Array, pools: Sequence[tuple[Pool, slice]], span_s: float
) -> dict[str, float | None]:
    """Shares of the GPUs' peak rates: the FLOPs that the requests needed, and all bytes that were moved."""
    whole_s = span_s * sum(pool.num_gpus for pool, _ in pools)
    if not whole_s or any(None in (pool.deployment.model, pool.deployment.gpu) for pool, _ in pools):
        return {"flop_utilization": None, "bandwidth_utilization": None}
    is_begun = generated > 0
    prompts, cached = np.asarray(table.prompt_tokens)[is_begun], np.asarray(table.cached_tokens)[is_begun]
    decoded = generated[is_begun] - 1
    # The first pool computes prompts, and the last decodes.
    computing_s = _computing_s(pools[0][0].deployment, cached, prompts - cached, len(prompts))
    computing_s += _computing_s(pools[-1][0].deployment, prompts, decoded, int(decoded.sum(dtype=np.int64)))
    moving_s = sum(_moving_s(line, rows, pool.deployment) for pool, rows in pools)
    return {"flop_utilization": computing_s / whole_s, "bandwidth_utilization": moving_s / whole_s}


def _computing_s(deployment: Deployment, context: Array, tokens: Array, num_sampled: int) -> float:
    """GPU seconds at peak for these tokens, each computed once. So no waste counts, nor does the split."""
    model, gpu = model_and_gpu(deployment)
    pairs, window_pairs = (
        _pairs(tokens, context, window).sum() for window in (_NO_WINDOW, model.attention_window or _NO_WINDOW)
    )
    flops, _ = step_work(
        Deployment(model),
        num_tokens=tokens.sum(dtype=float),
        num_seqs=num_sampled,
        pairs=pairs,
        window_pairs=window_pairs,
        kv_tokens=0,
        window_tokens=0,
    )
    return float(flops) / gpu.peak_flops(model.dtype)


def _moving_s(line: Timeline, rows: slice, deployment: Deployment) -> float:
    """GPU seconds at peak for the bytes of these rows."""
    (model, gpu), ranks = model_and_gpu(deployment), deployment.data_parallel_size
    read = _chunk_reads(line, _NO_WINDOW)
    read_in_window = read if model.attention_window is None else _chunk_reads(line, model.attention_window)
    drafts = line.term(log.DRAFTS)
    tokens = line.prefill_tokens + line.decode_seqs + drafts
    pooled = tokens if ranks == 1 else _of_all_ranks(line, rows, tokens, ranks)
    drafting = replace(deployment, model=deployment.drafter)
    moved = 0.0
    for block in blocks(rows.start, rows.stop):
        steps, seqs = line.num_steps[block], line.num_chunks[block] + line.decode_seqs[block]
        decoded = line.kv_tokens(block) / steps
        in_window = decoded if read_in_window is read else line.window_tokens(block) / steps
        work = partial(
            step_work,
            pairs=0,
            window_pairs=0,
            kv_tokens=read[block] + decoded,
            window_tokens=read_in_window[block] + in_window,
        )
        whole = partial(work, num_tokens=tokens[block], expert_tokens=pooled[block])
        _, size = whole(deployment, num_seqs=seqs + drafts[block])
        if drafting.model is not None:
            _, later = work(drafting, num_tokens=seqs, num_seqs=seqs, expert_tokens=seqs * ranks)
            size = size + whole(drafting, num_seqs=seqs)[1] + (deployment.num_drafts - 1) * later
        # A rank with no tokens still serves the others with its experts.
        moved += dot(size, steps * np.isin(line.kind[block], (log.STEP, log.OTHER_RANKS)))
    return moved * deployment.tensor_parallel_size / gpu.bandwidth_bytes_per_s


def _of_all_ranks(line: Timeline, rows: slice, tokens: Array, ranks: int) -> Array:
    """For each row, the tokens of its whole replica's step, as they are in the row's middle."""
    pooled, middle = np.zeros_like(tokens), line.start + line.duration // 2
    first, last = line.bounds.searchsorted([rows.start, rows.stop])
    for replica in range(first, last, ranks):
        edges = line.bounds[replica : replica + ranks + 1]
        own = slice(edges[0], edges[-1])
        for start, end in pairwise(edges):
            pooled[own] += tokens[start + line.start[start:end].searchsorted(middle[own], "right") - 1]
    return pooled


def _pairs(tokens: Array, context: Array, window: int) -> Array:
    """The query-key pairs of tokens that follow a context, in a layer with this window."""
    tokens, context = tokens.astype(float), context.astype(float)
    growing = np.clip(window - context, 0, tokens)
    return np.asarray(growing * (context + (growing + 1) / 2) + (tokens - growing) * window)


def _chunk_reads(line: Timeline, window: int) -> Array:
    """Per row, the context that its chunks read, in a layer with this window."""
    return sum_by(line.chunk_rows, np.minimum(line.chunk_context, window) + line.chunk_tokens, line.size)


def reach(line: Timeline, rows: slice) -> Reach:
    marks = np.flatnonzero((line.row >= rows.start) & (line.row < rows.stop))
    grown = line.final_contexts()[marks]
    decode_seqs = line.decode_seqs[rows]
    last_kv_tokens = line.rows["kv_tokens"][rows] + decode_seqs * (line.num_steps[rows].astype(np.int64) - 1)
    return Reach(
        num_tokens=int((line.prefill_tokens[rows] + decode_seqs + line.term(log.DRAFTS)[rows]).max()),
        decode_seqs=int(decode_seqs.max()),
        context_tokens=int(grown.max(initial=0)),
        kv_tokens=int((last_kv_tokens * (decode_seqs > 0)).max()),
    )
