"""The work that clients have asked for by some time, and how much of it is still to be done.

A conversation asks for all of its turns when it starts. Later turns wait for replies, so a server that falls
behind slows their arrival, and counting requests as they are sent would hide that.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simkit.core.analysis.arrays import Array


@dataclass(frozen=True)
class Demand:
    """One entry per request. Times are in one unit, and work is in mean requests."""

    sent: Array
    admitted: Array
    first_token: Array
    finished: Array
    prompt_tokens: Array
    output_tokens: Array
    """A rejected request has no tokens of either kind."""
    fastest_token: float
    """The time of a token when steps are at their shortest."""
    follows: Array | None = None
    think: Array | float = 0.0

    @cached_property
    def asked(self) -> Array:
        """When each request's conversation starts."""
        if self.follows is None:
            return self.sent
        return self.along_turns(np.where(self.follows < 0, self.sent, 0))

    @cached_property
    def work(self) -> Array:
        work: Array = self._prefill + self._decode
        return work

    @cached_property
    def fastest_life(self) -> Array:
        return self.output_tokens * self.fastest_token

    def owed(self, time: float) -> float:
        return self._owed(time, self.first_token, self.finished)

    def finished_at_pace(self, slowdown: float) -> Array:
        """Had nobody queued, and every token taken `slowdown` times the fastest."""
        finished: Array = self.asked + self.along_turns(self.fastest_life * slowdown + self.think)
        return finished

    def owed_at_pace(self, time: float, slowdown: float) -> float:
        finished = self.finished_at_pace(slowdown)
        return self._owed(time, finished - self.fastest_life * slowdown, finished)

    def queued(self, time: float) -> float:
        """The work of the requests that wait for admission, and of the turns that wait for those."""
        is_held = self.along_turns((self.sent <= time) & (time < self.admitted)) > 0
        return float(self.work @ is_held)

    def along_turns(self, values: Array) -> Array:
        """Each request's value, plus those of the turns before it."""
        if self.follows is None:
            return values
        totals, earlier = values.astype(float), self.follows.copy()
        while len(later := np.flatnonzero(earlier >= 0)):  # each pass doubles the turns summed
            totals[later] += totals[earlier[later]]
            earlier[later] = earlier[earlier[later]]
        return totals

    @cached_property
    def _prefill(self) -> Array:
        return _half_shares(self.prompt_tokens)

    @cached_property
    def _decode(self) -> Array:
        return _half_shares(self.output_tokens)

    def _owed(self, time: float, first_token: Array, finished: Array) -> float:
        ids = np.flatnonzero((self.asked <= time) & (time < finished))
        first, last = first_token[ids], finished[ids]
        unwritten = (last - time) / np.maximum(last - first, last - time)
        return float(self._prefill[ids] @ (time < first) + self._decode[ids] @ unwritten)


def _half_shares(tokens: Array) -> Array:
    """Prompts and outputs count as equal halves of the work, whatever the cost model."""
    shares: Array = tokens * (len(tokens) / 2 / max(tokens.sum(dtype=np.int64), 1))
    return shares
