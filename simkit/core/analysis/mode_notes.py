"""Notes on a way of serving that had no effect, or that the real engine would treat otherwise."""

from collections.abc import Iterator

import numpy as np

from simkit.core.analysis.timeline import Timeline
from simkit.core.cost import Reach
from simkit.core.pool import Pool
from simkit.core.state import record as log


def mode_notes(pool: Pool, line: Timeline, rows: slice, reach: Reach) -> Iterator[str]:
    deployment, model, drafter = pool.deployment, pool.deployment.model, pool.deployment.drafter
    if deployment.speculation is not None:
        yield from deployment.speculation.notes
        most = max(
            (block.term(log.DRAFTS) / np.maximum(block.decode_seqs, 1)).max()
            for block in line.row_blocks(rows)
        )
        if reach.decode_seqs and most < deployment.num_drafts:
            yield (
                f"No step verified all {deployment.num_drafts} drafts of each request. "
                "They must fit the token budget, the KV pool and max_tokens."
            )
    if drafter and model and drafter.max_model_len < min(model.max_model_len, reach.context_tokens):
        yield (
            f"Contexts passed the {drafter.max_model_len:,} tokens that {drafter.name} takes. "
            "It drafts for them all the same here, and an engine may not."
        )
    if deployment.data_parallel_size > 1 and model is not None and model.experts is None:
        yield (
            f"{model.name} has no experts to share, yet its ranks step together here. "
            "For ranks that run apart, as a dense model's do in vLLM, use fleet.replicas."
        )


def offload_notes(pools: tuple[Pool, ...], line: Timeline) -> Iterator[str]:
    if any(pool.kv_cache.offload_gib for pool in pools) and not len(line.marks_in(log.KV_LOAD)):
        yield (
            "Host memory had no effect: no request found a prefix there that the GPU had lost. "
            "It gains only if requests share prefixes, and it holds more than the KV pool."
        )
