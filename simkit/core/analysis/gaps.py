"""The gaps between tokens: each request's worst, and exact percentiles of them all, with none written out."""

import numpy as np

from simkit.core.analysis.arrays import Array, coverage, range_max, running_sum, series_sum
from simkit.core.analysis.timeline import Timeline
from simkit.core.engine import record as log


class Pool:
    """Weighted single values, and weighted arithmetic series of values."""

    def __init__(self, values: Array, weights: Array, series: tuple[Array, Array, Array, Array]) -> None:
        order = np.argsort(values)
        self._values, self._below = values[order], running_sum(weights[order])
        first, growth, count, weight = series
        self._series = np.stack([first, np.maximum(growth, 1), first + growth * (count - 1), weight])
        self.count = int(self._below[-1] + count @ weight)
        self.total = float(
            values @ weights.astype(float) + series_sum(first, growth, count) @ weight.astype(float)
        )
        self.largest = int(max(values.max(initial=0), self._series[2].max(initial=0)))

    def percentile(self, percent: float) -> float:
        """Interpolated linearly, as NumPy does."""
        position = (self.count - 1) * percent / 100
        rank = int(position)
        value, num_up_to = self._at(rank)
        following = value if num_up_to > rank + 1 or rank + 1 == self.count else self._at(rank + 1)[0]
        return value + (following - value) * (position - rank)

    def _at(self, rank: int) -> tuple[int, int]:
        """The value of this rank, and how many are no larger. Bisects, dropping settled series."""
        low, high, settled, num_up_to = 0, self.largest, 0, self.count
        series = self._series
        while low < high:
            middle = (low + high) // 2
            up_to = settled + int(self._below[self._values.searchsorted(middle, "right")])
            if series.size:
                first, growth, last, weight = series
                counts = np.maximum((np.minimum(last, middle) - first) // growth + 1, 0) * weight
                up_to += int(counts.sum())
            if up_to > rank:
                high, num_up_to = middle, up_to
                series = series.compress(first <= middle, axis=1) if series.size else series
            else:
                low = middle + 1
                if series.size:
                    is_open = last > middle
                    settled += int(counts.sum() - counts @ is_open)
                    series = series.compress(is_open, axis=1)
        return low, num_up_to


def token_gaps(line: Timeline, is_pooled: Array) -> tuple[Array, Pool]:
    """Each request's worst gap (-1 if it has none), and the gaps of the requests in `is_pooled`."""
    # Among the rows that decode: the gap before a row's first token, and the series within it.
    rows = np.flatnonzero(line.decode_seqs)
    first, growth, steps = line.rows["first"][rows], line.rows["growth"][rows], line.num_steps[rows]
    opens, closes = line.start[rows] + first, line.start[rows] + line.duration[rows]
    across = opens - np.roll(closes, 1)
    within = np.where(steps > 1, first + growth * (steps - 1), -1)

    # The marks that yield tokens. Between two of a request's lies one gap, whatever happened in it.
    marks = line.marks_in(log.LAST_CHUNK, log.DECODE)
    marks = marks[(line.phase[marks] == log.LAST_CHUNK) | (line.over(line.clock, marks) > 0)]
    ids, is_span = line.id[marks], line.phase[marks] == log.DECODE
    before = running_sum(line.decode_seqs > 0)
    starts, ends = before[line.row[marks[is_span]]], before[line.end_row[marks[is_span]]]
    first_token = line.start[line.row[marks] + 1]
    last_token = first_token.copy()
    first_token[is_span], last_token[is_span] = opens[starts], closes[ends - 1]
    follows = np.flatnonzero(ids[1:] == ids[:-1]) + 1
    between = first_token[follows] - last_token[follows - 1]

    worst = np.full(line.num_requests, -1, np.int64)
    np.maximum.at(worst, ids[follows], between)
    in_span = np.maximum(within[starts], range_max(np.maximum(across, within), starts + 1, ends))
    np.maximum.at(worst, ids[is_span], in_span)

    pooled = is_pooled[ids[is_span]]
    starts, ends = starts[pooled], ends[pooled]
    num_within = coverage(starts, ends, len(rows)) * (steps > 1)
    num_across = coverage(starts + 1, ends, len(rows))
    between = between[is_pooled[ids[follows]]]
    flat, rising = (num_within > 0) & (growth == 0), (num_within > 0) & (growth > 0)
    values = np.concatenate([between, across[num_across > 0], first[flat]])
    weights = np.concatenate(
        [np.ones_like(between), num_across[num_across > 0], (num_within * (steps - 1))[flat]]
    )
    series = (first + growth)[rising], growth[rising], steps[rising].astype(np.int64) - 1, num_within[rising]
    return worst, Pool(values, weights, series)
