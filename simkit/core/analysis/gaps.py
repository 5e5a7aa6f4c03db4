"""The gaps between tokens: each request's worst, and exact percentiles of them all, with none written out."""

import numpy as np

from simkit.core.analysis.arrays import Array, coverage, dot, range_max, running_sum, series_sum
from simkit.core.analysis.timeline import Timeline
from simkit.core.state import record as log


class Distribution:
    """Weighted single values, and weighted arithmetic series of values."""

    def __init__(self, values: Array, weights: Array, series: tuple[Array, Array, Array, Array]) -> None:
        order = np.argsort(values)
        self._values, self._below = values[order], running_sum(weights[order])
        first, growth, count, weight = series
        self._series = np.stack([first, np.maximum(growth, 1), first + growth * (count - 1), weight])
        self.count = int(self._below[-1] + count @ weight)
        self.total = dot(values, weights) + dot(series_sum(first, growth, count), weight)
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


class Gaps:
    """A request's tokens come from marks: the last chunk of a prompt, or a span of decodes. One gap lies
    between two such marks, whatever happened in it. Within a span, it has the gaps of the rows.

    The tokens of one verification reach the client together, and so make one gap.
    """

    def __init__(self, line: Timeline) -> None:
        self._line = line
        spans, has_steps = line.spans, line.span_steps > 0
        self._rows, self._starts, self._ends = spans.rows, spans.starts[has_steps], spans.ends[has_steps]
        marks = line.marks_in(log.LAST_CHUNK, log.DECODE)
        gives_tokens = line.phase[marks] == log.LAST_CHUNK
        gives_tokens[~gives_tokens] = has_steps
        marks = marks[gives_tokens]
        ids, is_span = line.id[marks], line.phase[marks] == log.DECODE
        self._span_ids = ids[is_span]

        first_rows, last_rows = line.row[marks], line.row[marks]
        first_rows[is_span], last_rows[is_span] = self._rows[self._starts], self._rows[self._ends - 1]
        follows = np.flatnonzero(ids[1:] == ids[:-1]) + 1
        self._between_ids, self._between = (
            ids[follows],
            self._across(last_rows[follows - 1], first_rows[follows]),
        )

    def worst(self) -> Array:
        """Each request's worst gap; -1 if it has none."""
        line, rows = self._line, self._rows
        worst = np.full(line.num_requests, -1, np.int64)
        np.maximum.at(worst, self._between_ids, self._between)
        later_steps = line.num_steps[rows].astype(np.int64) - 1
        gaps = np.where(
            later_steps > 0, line.rows["first"][rows] + line.rows["growth"][rows] * later_steps, -1
        )
        np.maximum.at(worst, self._span_ids, gaps[self._starts])
        np.maximum(gaps, self._across(np.roll(rows, 1), rows), out=gaps)
        np.maximum.at(worst, self._span_ids, range_max(gaps, self._starts + 1, self._ends))
        return worst

    def pool(self, is_pooled: Array) -> Distribution:
        """All the gaps of these requests."""
        line, rows = self._line, self._rows
        starts, ends = (edges[is_pooled[self._span_ids]] for edges in (self._starts, self._ends))
        weights = coverage(starts, ends, len(rows))
        long = np.flatnonzero((weights > 0) & (line.num_steps[rows] > 1))
        first, growth, steps = (
            line.rows[name][rows[long]].astype(np.int64) for name in ("first", "growth", "num_steps")
        )
        weight, is_flat = weights[long], growth == 0
        series = (first + growth)[~is_flat], growth[~is_flat], steps[~is_flat] - 1, weight[~is_flat]

        weights = coverage(starts + 1, ends, len(rows))
        crossed = np.flatnonzero(weights)
        between = self._between[is_pooled[self._between_ids]]
        weights = np.concatenate([np.ones_like(between), weights[crossed], (weight * (steps - 1))[is_flat]])
        values = np.concatenate([between, self._across(rows[crossed - 1], rows[crossed]), first[is_flat]])
        return Distribution(values, weights, series)

    def _across(self, earlier: Array, later: Array) -> Array:
        """From the last token of some rows to the first of others."""
        gaps: Array = self._line.start[later] + self._line.rows["first"][later]
        gaps -= self._line.start[earlier + 1]
        if self._line.is_pipelined:
            gaps += self._line.delay[later] - self._line.delay[earlier]
        return gaps
