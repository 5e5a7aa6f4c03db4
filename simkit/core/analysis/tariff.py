"""The pools' price tables, read for whole arrays of rows."""

from collections.abc import Sequence

import numpy as np

from simkit.core.analysis.arrays import Array
from simkit.core.pricing import Pricer

_DENSE_UP_TO = 1 << 20


class Tariff:
    """Rows from `second_pool` on are priced by the second pool."""

    def __init__(self, pricers: Sequence[Pricer], second_pool: int) -> None:
        self._pricers, self._second_pool = pricers, second_pool
        self.window = pricers[0].window

    def term(self, name: str, counts: Array | int, rows: Array) -> Array:
        """One of a `Pricer`'s tables at each count. A count of 0 costs nothing."""
        counts = np.broadcast_to(counts, rows.shape)
        values = _look_up(self._pricers[0], name, counts)
        if len(self._pricers) > 1:
            later = rows >= self._second_pool
            values[..., later] = _look_up(self._pricers[1], name, counts[later])
        return values

    def attention(
        self,
        name: str,
        counts: Array | int,
        rows: Array,
        steps: Array | int,
        tokens: Array,
        window_tokens: Array,
    ) -> Array:
        fixed, per_token, per_window_token = self.term(name, counts, rows)
        return np.asarray(fixed * steps + per_token * tokens + per_window_token * window_tokens)

    def chunk_attention(self, tokens: Array, context: Array, rows: Array) -> Array:
        return self.attention("prefill", tokens, rows, 1, context, np.minimum(context, self.window))


def _look_up(pricer: Pricer, name: str, counts: Array) -> Array:
    table = getattr(pricer, name)
    largest = int(counts.max(initial=0))
    if largest < _DENSE_UP_TO:
        distinct = np.flatnonzero(np.bincount(counts))
        slots, size = distinct, largest + 1
    else:
        distinct, counts = np.unique(counts, return_inverse=True)
        slots, size = np.arange(len(distinct)), len(distinct)
    values = np.zeros((size, *np.shape(table[1])), np.int64)
    if largest:
        values[slots[distinct > 0]] = [table[count] for count in distinct.tolist() if count]
    return np.ascontiguousarray(values.T).take(counts, axis=-1)
