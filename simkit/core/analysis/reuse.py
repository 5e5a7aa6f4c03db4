"""The most that a prefix cache could find."""

import numpy as np

from simkit.core.analysis.arrays import Array
from simkit.core.state.kv.prefixes import Prefixes, Segment
from simkit.core.workload import Workload


def reusable_tokens(workload: Workload, order: Array, block_size: int) -> Array:
    """Each request's hit in one cache that forgets nothing, if these requests are admitted in this order."""
    hits, prefixes = np.zeros(len(workload), np.int64), Prefixes(workload)
    if prefixes.is_empty:
        return hits
    seen: dict[Segment, int] = {}
    for id in order.tolist():
        hit = 0
        for segment, end in prefixes.path(id):
            known = seen.get(segment, 0)
            hit, seen[segment] = max(hit, min(known, end)), max(known, end)
        hits[id] = hit
    # The last token is always computed, since it must yield the next.
    blocks: Array = np.minimum(hits, workload.prompt_tokens - 1) // block_size
    return blocks * block_size
