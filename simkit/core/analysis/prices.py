"""A pool's price tables, read for whole arrays of counts."""

import numpy as np

from simkit.core.analysis.arrays import Array
from simkit.core.state.kv.layout import NO_WINDOW
from simkit.core.timing.pricing import Pricer

_DENSE_UP_TO = 1 << 20
_UNKNOWN = -1


class Prices:
    """A count of 0 is free."""

    def __init__(self, pricer: Pricer) -> None:
        self._pricer, self.window = pricer, pricer.window
        self._known: dict[str, Array] = {}  # by count, a row for each part of a term

    def term(self, name: str, counts: Array | int) -> Array:
        """One of the `Pricer`'s tables at each count."""
        return next(iter(self._parts(name, counts, 1)))

    def attention(
        self, name: str, counts: Array | int, steps: Array | int, tokens: Array, window_tokens: Array
    ) -> Array:
        fixed, per_token, per_window_token = self._parts(name, counts, 3)
        total = fixed * steps + per_token * tokens
        return np.asarray(
            total if self._pricer.window == NO_WINDOW else total + per_window_token * window_tokens
        )

    def chunk_attention(self, tokens: Array, context: Array) -> Array:
        return self.attention("prefill", tokens, 1, context, np.minimum(context, self.window))

    def _parts(self, name: str, counts: Array | int, width: int) -> list[Array]:
        counts = np.atleast_1d(counts)
        if (largest := int(counts.max(initial=0))) >= _DENSE_UP_TO:
            distinct, which = np.unique(counts, return_inverse=True)
            return [part.take(which) for part in self._ask(name, distinct, width)]
        known = self._known.get(name, np.zeros((width, 0), np.int64))
        if (more := largest + 1 - known.shape[1]) > 0:
            known = self._known[name] = np.hstack([known, np.full((width, more), _UNKNOWN)])
        first = known[0].take(counts)
        if first.min(initial=0) == _UNKNOWN:
            new = np.flatnonzero(np.bincount(counts[first == _UNKNOWN]))
            known[:, new] = self._ask(name, new, width)
            first = known[0].take(counts)
        return [first, *(part.take(counts) for part in known[1:])]

    def _ask(self, name: str, counts: Array, width: int) -> Array:
        table, free = getattr(self._pricer, name), 0 if width == 1 else (0,) * width
        values = np.array([table[count] if count else free for count in counts.tolist()], np.int64)
        return values.reshape(-1, width).T
