"""How many tokens each verification yields. Drawn beforehand, so that no policy or leap changes them."""

from collections.abc import Sequence
from typing import Final

import numpy as np

from simkit.core.state.table import RequestTable
from simkit.core.streams import stream

MARGIN: Final = 64
"""Entries of one token at both ends: for finished requests, and for leaps that look too far ahead."""
_BLOCK = 1 << 20


class Acceptance:
    """`gains[first[id] + n]` is one more than the drafts accepted at the request's n-th verification."""

    def __init__(self, table: RequestTable, shares: Sequence[float], seed: int) -> None:
        counts = np.asarray(table.output_tokens, np.int64)  # each verification yields a token or more
        self.first = (np.cumsum(counts) - counts + MARGIN).data
        self.gains = np.ones(counts.sum() + 2 * MARGIN, np.int8)
        random, drawn = stream(seed, "acceptance"), self.gains[MARGIN:-MARGIN]
        for start in range(0, len(drawn), _BLOCK):
            block = drawn[start : start + _BLOCK]
            luck = random.random(len(block), np.float32)
            for share in shares:
                block += luck < share
        for id, given in enumerate(table.workload.accepted or ()):
            if given:
                accepted = np.resize([min(count, len(shares)) for count in given], counts[id])
                self.gains[self.first[id] : self.first[id] + counts[id]] = 1 + accepted
