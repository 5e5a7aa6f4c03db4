"""How much of the GPUs' arithmetic and bandwidth a run used, and how far its steps reached."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from simkit.core.analysis.arrays import Array, dot
from simkit.core.analysis.rows import Rows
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


def _moving_s(line: Timeline, own: slice, deployment: Deployment) -> float:
    """GPU seconds at peak for the bytes of these rows."""
    (model, gpu), ranks = model_and_gpu(deployment), deployment.data_parallel_size
    pooled = None if ranks == 1 else _of_all_ranks(line, own, ranks)
    drafting = replace(deployment, model=deployment.drafter)
    moved = 0.0
    for rows in line.row_blocks(own):
        steps, seqs, drafts = rows.num_steps, rows.num_chunks + rows.decode_seqs, rows.term(log.DRAFTS)
        tokens = rows.prefill_tokens + rows.decode_seqs + drafts
        read = in_window = _chunk_reads(rows, _NO_WINDOW) + rows.kv_tokens / steps
        if model.attention_window is not None:
            in_window = _chunk_reads(rows, model.attention_window) + rows.window_tokens / steps
        work = partial(step_work, pairs=0, window_pairs=0, kv_tokens=read, window_tokens=in_window)
        whole = partial(
            work, num_tokens=tokens, expert_tokens=tokens if pooled is None else pooled[rows.where]
        )
        _, size = whole(deployment, num_seqs=seqs + drafts)
        if drafting.model is not None:
            _, later = work(drafting, num_tokens=seqs, num_seqs=seqs, expert_tokens=seqs * ranks)
            size = size + whole(drafting, num_seqs=seqs)[1] + (deployment.num_drafts - 1) * later
        # A rank with no tokens still serves the others with its experts.
        moved += dot(size, steps * ((rows.kind == log.STEP) | (rows.kind == log.OTHER_RANKS)))
    return moved * deployment.tensor_parallel_size / gpu.bandwidth_bytes_per_s


def _of_all_ranks(line: Timeline, own: slice, ranks: int) -> Array:
    """For each row, the tokens of its whole replica's step, as they are in the row's middle."""
    tokens = line.rows["prefill_tokens"][:] + line.rows["decode_seqs"][:] + line.term(log.DRAFTS)
    pooled = np.zeros_like(tokens)
    first, last = line.bounds.searchsorted([own.start, own.stop])
    for replica in range(first, last, ranks):
        edges = line.bounds[replica : replica + ranks + 1]
        rows = slice(edges[0], edges[-1])
        middle = line.start[rows] + line.rows.duration(rows) // 2
        for start, end in pairwise(edges):
            pooled[rows] += tokens[start + line.start[start:end].searchsorted(middle, "right") - 1]
    return np.asarray(pooled)


def _pairs(tokens: Array, context: Array, window: int) -> Array:
    """The query-key pairs of tokens that follow a context, in a layer with this window."""
    tokens, context = tokens.astype(float), context.astype(float)
    growing = np.clip(window - context, 0, tokens)
    return np.asarray(growing * (context + (growing + 1) / 2) + (tokens - growing) * window)


def _chunk_reads(rows: Rows, window: int) -> Array:
    """Per row, the context that its chunks read, in a layer with this window."""
    return rows.by_row(np.minimum(rows.chunk_context, window) + rows.chunk_tokens)


def reach(line: Timeline, own: slice) -> Reach:
    tokens = seqs = context = kv_tokens = 0
    for rows in line.row_blocks(own):
        last_read = (rows["kv_tokens"] + rows.decode_seqs * (rows.num_steps - 1)) * (rows.decode_seqs > 0)
        tokens = max(tokens, int((rows.prefill_tokens + rows.decode_seqs + rows.term(log.DRAFTS)).max()))
        seqs, kv_tokens = max(seqs, int(rows.decode_seqs.max())), max(kv_tokens, int(last_read.max()))
    for marks, _, _ in line.mark_blocks:
        is_own = ((at := line.row[marks]) >= own.start) & (at < own.stop)
        context = max(context, int((line.final_contexts(marks) * is_own).max(initial=0)))
    return Reach(num_tokens=tokens, decode_seqs=seqs, context_tokens=context, kv_tokens=kv_tokens)
