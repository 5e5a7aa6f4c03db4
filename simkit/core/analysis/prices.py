"""The pools' price tables, read for whole arrays of rows."""

from collections.abc import Sequence

import numpy as np

from simkit.core.analysis.arrays import Array
from simkit.core.timing.pricing import Pricer

_DENSE_UP_TO = 1 << 20


class Prices:
    """Rows from `second_pool` on are priced by the second pool."""

    def __init__(self, pricers: Sequence[Pricer], second_pool: int) -> None:
        self._pricers, self._second_pool = pricers, second_pool
        self.window = pricers[0].window

    def term(self, name: str, counts: Array | int, rows: Array, part: int | None = None) -> Array:
        """One of a `Pricer`'s tables at each count, or one `part` of its rates. A count of 0 is free."""
        values = _look_up(self._pricers[0], name, counts, part)
        if len(self._pricers) > 1:
            values = np.where(
                rows < self._second_pool, values, _look_up(self._pricers[1], name, counts, part)
            )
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
        total: Array = np.zeros(len(rows), np.int64)
        for part, amount in enumerate((steps, tokens, window_tokens)):
            total += self.term(name, counts, rows, part) * amount
        return total

    def chunk_attention(self, tokens: Array, context: Array, rows: Array) -> Array:
        return self.attention("prefill", tokens, rows, 1, context, np.minimum(context, self.window))


def _look_up(pricer: Pricer, name: str, counts: Array | int, part: int | None) -> Array:
    table = getattr(pricer, name)

    def values(distinct: Array) -> Array:
        found = [table[count] if count else None for count in distinct.tolist()]
        return np.array(
            [0 if value is None else value if part is None else value[part] for value in found], np.int64
        )

    if isinstance(counts, int):
        return values(np.array([counts]))
    if counts.max(initial=0) >= _DENSE_UP_TO:
        distinct, which = np.unique(counts, return_inverse=True)
        return values(distinct).take(which)
    by_count = np.bincount(counts)
    distinct = np.flatnonzero(by_count)
    by_count[distinct] = values(distinct)
    return by_count.take(counts)
