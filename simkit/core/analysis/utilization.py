"""How much of the GPUs' arithmetic and bandwidth a run used, and how far its steps reached."""

import numpy as np

from simkit.core.analysis.arrays import Array, blocks, dot, sum_by
from simkit.core.analysis.timeline import Timeline
from simkit.core.cost import Reach
from simkit.core.deployment import Deployment
from simkit.core.specs.work import step_work
from simkit.core.state import record as log


def seconds_at_peak(line: Timeline, rows: slice, deployment: Deployment) -> tuple[float, float] | None:
    """The time that these rows' FLOPs, and their bytes, would take at the GPU's peak rates."""
    model, gpu = deployment.model, deployment.gpu
    if model is None or gpu is None:
        return None
    full = _chunk_attention(line, 2**31)
    windowed = full if model.attention_window is None else _chunk_attention(line, model.attention_window)
    flops, traffic, drafts = 0.0, 0.0, line.term(log.DRAFTS)
    for block in blocks(rows.start, rows.stop):
        steps, decode_seqs = line.num_steps[block], line.decode_seqs[block]
        decoded = line.kv_tokens(block) / steps
        in_window = decoded if windowed is full else line.window_tokens(block) / steps
        step_flops, step_bytes = step_work(
            deployment,
            num_tokens=line.prefill_tokens[block] + decode_seqs + drafts[block],
            num_seqs=line.num_chunks[block] + decode_seqs + drafts[block],
            pairs=full[0][block] + decoded,
            window_pairs=windowed[0][block] + in_window,
            kv_tokens=full[1][block] + decoded,
            window_tokens=windowed[1][block] + in_window,
        )
        steps = steps * (line.kind[block] == log.STEP)
        flops, traffic = flops + dot(step_flops, steps), traffic + dot(step_bytes, steps)
    return flops / gpu.peak_flops(model.dtype), traffic / gpu.bandwidth_bytes_per_s


def _chunk_attention(line: Timeline, window: int) -> tuple[Array, Array]:
    """Per row, its chunks' query-key pairs and the context that they read, in a layer with this window."""
    tokens, context = line.chunk_tokens.astype(float), line.chunk_context
    growing = np.clip(window - context, 0, tokens)
    pairs = growing * (context + (growing + 1) / 2) + (tokens - growing) * window
    read = np.minimum(context, window) + tokens
    return sum_by(line.chunk_rows, pairs, line.size), sum_by(line.chunk_rows, read, line.size)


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
