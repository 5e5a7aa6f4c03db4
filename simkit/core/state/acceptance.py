"""How many tokens each verification yields. Drawn beforehand, so that no policy or leap changes them."""

from collections.abc import Sequence
from typing import Final

import numpy as np
from numpy.typing import NDArray

from simkit.core.state.table import RequestTable
from simkit.core.streams import stream
from simkit.core.workload import Ints

MARGIN: Final = 64
"""Entries of one token at both ends: for finished requests, and for leaps that look too far ahead."""
_BLOCK = 1 << 20


class Acceptance:
    """`gains[first[id] + n]` is one more than the drafts accepted at the request's n-th verification."""

    def __init__(self, table: RequestTable, shares: Sequence[float], seed: int) -> None:
        counts = np.asarray(table.output_tokens, np.int64)  # each verification yields a token or more
        self.first = (np.cumsum(counts) - counts + MARGIN).data
        self.gains = np.ones(counts.sum() + 2 * MARGIN, np.int8)
        self._undrafted: list[Ints] = []  # where a decode without drafts came between verifications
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

    def cut(self, draws: Ints, drafts: Ints) -> NDArray[np.int8]:
        """The gains of decodes that verify only these drafts. One without any keeps its draw for later."""
        gains = np.minimum(self.gains.take(draws), drafts + 1).astype(np.int8)
        has_drafts = drafts > 0
        self.gains[draws[has_drafts]] = gains[has_drafts]
        if not has_drafts.all():
            self._undrafted.append(draws[~has_drafts])
        return np.asarray(gains)

    def yielded(self, steps: Ints, tokens: Ints) -> NDArray[np.int8]:
        """What each decode gave, request by request, given how many each had and their tokens in all."""
        undrafted = np.sort(np.concatenate([np.zeros(0, np.int64), *self._undrafted]))
        gains = np.insert(self.gains, undrafted, 1)
        firsts, ends = np.asarray(self.first) + undrafted.searchsorted(self.first), np.cumsum(steps)
        edges = np.zeros(len(gains) + 1, np.int8)
        edges[firsts[steps > 0]] += 1
        edges[(firsts + steps)[steps > 0]] -= 1
        gains = gains[np.cumsum(edges[:-1], dtype=np.int8) > 0]
        if len(gains):  # drafts beyond a reply's end are dropped
            totals = np.add.reduceat(gains, (ends - steps)[steps > 0], dtype=np.int32)
            gains[ends[steps > 0] - 1] -= (totals - tokens[steps > 0]).astype(np.int8)
        return gains
