"""Gives generated system prompts and conversations the hash ids that a prefix cache works from."""

from dataclasses import replace
from functools import cache

import numpy as np

from simkit.workloads.limits import check_prefixes
from simkit.workloads.rows import Rows, objects

_FINEST_BLOCK = 16
"""Finer blocks would cost memory, and a KV cache that shares whole blocks of 16 could not use them."""


def name_prefixes(rows: Rows) -> Rows:
    """Add `hash_ids`, in blocks as coarse as the shared parts allow: `hashed_tokens` does the rest."""
    if "hashed_tokens" not in rows.columns:
        return rows
    hashed, system_tokens, session_id = map(rows.get, ("hashed_tokens", "system_tokens", "session_id"))
    # Lists must part ways where a system prompt ends and a conversation's own tokens begin.
    common = int(np.gcd.reduce(system_tokens[session_id >= 0]))
    block = max(common, _FINEST_BLOCK) if common else int(hashed.max(initial=1))
    # A conversation's turns share one list, as long as the last needs, or memory would grow as its square.
    longest = np.zeros_like(hashed)
    np.maximum.at(longest, session_id[session_id >= 0], hashed[session_id >= 0])
    num_blocks = -(-np.where(session_id >= 0, longest[session_id], hashed) // block)
    check_prefixes(len(rows), int((-(-longest // block)).sum()))
    num_system_blocks = np.where(session_id >= 0, system_tokens // block, num_blocks)
    system_id = len(rows) + np.unique(rows.get("system_id"), return_inverse=True)[1]

    @cache
    def ids(system: int, num_system: int, session: int, num_own: int) -> list[int] | None:
        return [system] * num_system + [session] * num_own or None

    parts = (system_id, num_system_blocks, session_id, num_blocks - num_system_blocks)
    hash_ids = objects(list(map(ids, *(part.tolist() for part in parts))))
    return replace(rows.with_columns(hash_ids=hash_ids), hash_block_size=block)
