"""How much of the GPUs' arithmetic and bandwidth a run used, and how far its steps reached."""

import numpy as np

from simkit.core.analysis.arrays import sum_by
from simkit.core.analysis.timeline import Timeline
from simkit.core.cost import Reach
from simkit.core.deployment import Deployment
from simkit.core.engine import record as log
from simkit.core.specs.work import step_work


def seconds_at_peak(line: Timeline, rows: slice, deployment: Deployment) -> tuple[float, float] | None:
    """The time that these rows' FLOPs, and their bytes, would take at the GPU's peak rates."""
    model, gpu = deployment.model, deployment.gpu
    if model is None or gpu is None:
        return None
    tokens, context = line.chunk_tokens.astype(float), line.chunk_context.astype(float)
    steps = line.num_steps * (line.kind == log.STEP)

    def attention(window: float, decoded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        growing = np.clip(window - context, 0, tokens)
        pairs = growing * (context + (growing + 1) / 2) + (tokens - growing) * window
        decoded = decoded / line.num_steps
        read = sum_by(line.chunk_rows, np.minimum(context, window) + tokens, line.size) + decoded
        return (sum_by(line.chunk_rows, pairs, line.size) + decoded)[rows], read[rows]

    full = windowed = attention(2**31, line.kv_tokens)
    if model.sliding_window is not None:
        windowed = attention(model.sliding_window, line.window_tokens)
    flops, traffic = step_work(
        deployment,
        num_tokens=(line.prefill_tokens + line.decode_seqs)[rows],
        num_seqs=(line.num_chunks + line.decode_seqs)[rows],
        pairs=full[0],
        window_pairs=windowed[0],
        kv_tokens=full[1],
        window_tokens=windowed[1],
    )
    return flops @ steps[rows] / gpu.peak_flops(model.dtype), traffic @ steps[
        rows
    ] / gpu.bandwidth_bytes_per_s


def reach(line: Timeline, rows: slice) -> Reach:
    marks = np.flatnonzero((line.row >= rows.start) & (line.row < rows.stop))
    grown = line.context[marks] + line.over(line.clock, marks) * (line.phase[marks] == log.DECODE)
    decode_seqs = line.decode_seqs[rows]
    last_kv_tokens = line.rows["kv_tokens"][rows] + decode_seqs * (line.num_steps[rows].astype(np.int64) - 1)
    return Reach(
        num_tokens=int((line.prefill_tokens[rows] + decode_seqs).max()),
        decode_seqs=int(decode_seqs.max()),
        context_tokens=int(grown.max(initial=0)),
        kv_tokens=int((last_kv_tokens * (decode_seqs > 0)).max()),
    )
