"""The gaps between tokens: each request's worst, and exact percentiles of them all, with none written out."""

import numpy as np

from simkit.core.analysis.arrays import (
    Array,
    blocks,
    coverage,
    dot,
    parts,
    range_max,
    running_sum,
    series_sum,
)
from simkit.core.analysis.timeline import Timeline
from simkit.core.state import record as log


class Distribution:
    """Weighted single values, and weighted arithmetic series of values. Both come piece by piece."""

    def __init__(self) -> None:
        self.count, self.total, self.largest = 0, 0.0, 0
        self._singles: list[tuple[Array, Array]] = []  # sorted values, and the weight below each
        self._series: list[Array] = []  # each one's first value, growth, last value and weight

    def add(self, values: Array, weights: Array) -> None:
        order = np.argsort(values)
        below = running_sum(weights[order])
        self._singles.append((values[order], below.astype(np.min_scalar_type(below[-1]))))
        self._count(int(below[-1]), dot(values, weights), values)

    def add_series(self, first: Array, growth: Array, count: Array, weights: Array) -> None:
        self._series.append(np.stack([first, growth, last := first + growth * (count - 1), weights]))
        self._count(int(count @ weights), dot(series_sum(first, growth, count), weights), last)

    def _count(self, count: int, total: float, values: Array) -> None:
        self.count, self.total = self.count + count, self.total + total
        self.largest = max(self.largest, int(values.max(initial=0)))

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
        pieces = self._series
        while low < high:
            middle, pieces = (low + high) // 2, [piece for piece in pieces if piece.size]
            up_to = settled + sum(
                int(below[values.searchsorted(middle, "right")]) for values, below in self._singles
            )
            in_series = [_up_to(piece, middle) for piece in pieces]
            up_to += sum(count for count, _ in in_series)
            if up_to > rank:
                high, num_up_to = middle, up_to
                pieces = [_kept(piece, piece[0] <= middle) for piece in pieces]
            else:
                low = middle + 1
                settled += sum(ended for _, ended in in_series)
                pieces = [_kept(piece, piece[2] > middle) for piece in pieces]
        return low, num_up_to


def _up_to(series: Array, value: int) -> tuple[int, int]:
    """The weight of the series' values up to this one, and how much of it is in series that end by then."""
    first, growth, last, weight = series
    counts = np.maximum((np.minimum(last, value) - first) // growth + 1, 0) * weight
    return int(counts.sum()), int(counts @ (last <= value))


def _kept(series: Array, is_open: Array) -> Array:
    return series if is_open.all() else series.compress(is_open, axis=1)


class Gaps:
    """A request's tokens come from marks: the last chunk of a prompt, or a span of decodes. One gap lies
    between two such marks, whatever happened in it. Within a span, it has the gaps of the rows.

    The tokens of one verification reach the client together, and so make one gap.
    """

    def __init__(self, line: Timeline) -> None:
        self._line = line
        spans, has_steps = line.spans, line.spans.steps[:] > 0
        starts, ends = (edges[:][has_steps].astype(np.int32) for edges in (spans.starts, spans.ends))
        self._rows, self._starts, self._ends = spans.rows, starts, ends
        marks = line.marks_in(log.LAST_CHUNK, log.DECODE)
        gives_tokens = line.phase[marks] == log.LAST_CHUNK
        gives_tokens[~gives_tokens] = has_steps
        marks = marks[gives_tokens]
        ids, is_span = line.id[marks], line.phase[marks] == log.DECODE
        self._span_ids = ids[is_span]

        first_rows, last_rows = line.row[marks], line.row[marks]
        first_rows[is_span], last_rows[is_span] = self._rows[starts], self._rows[ends - 1]
        follows = np.flatnonzero(ids[1:] == ids[:-1]) + 1
        self._between_ids = ids[follows]
        self._between = self._across(last_rows[follows - 1], first_rows[follows])

    def worst(self) -> Array:
        """Each request's worst gap; -1 if it has none."""
        worst = np.full(self._line.num_requests, -1, np.int64)
        np.maximum.at(worst, self._between_ids, self._between)
        np.maximum.at(worst, self._span_ids, self._within(self._rows[self._starts]))
        gaps = np.zeros(len(self._rows), np.int64)
        for block in blocks(0, len(gaps)):
            gaps[block] = np.maximum(self._within(self._rows[block]), self._into(block))
        np.maximum.at(worst, self._span_ids, range_max(gaps, self._starts + 1, self._ends))
        return worst

    def pool(self, is_pooled: Array) -> Distribution:
        """All the gaps of these requests."""
        table, size, gaps = self._line.rows, len(self._rows), Distribution()
        starts, ends = (edges[is_pooled[self._span_ids]] for edges in (self._starts, self._ends))
        between = self._between[is_pooled[self._between_ids]]
        gaps.add(between, np.ones(len(between), np.int8))
        within, into = coverage(starts, ends, size), coverage(starts + 1, ends, size)
        for part in parts(size):
            rows = self._rows[part]
            long = np.flatnonzero((within[part] > 0) & (table["num_steps"][rows] > 1))
            rows, weights, crossed = rows[long], within[part][long].astype(np.int64), into[part] > 0
            first, growth, later_steps = (
                table.first(rows),
                table["growth"][rows],
                table["num_steps"][rows] - 1,
            )
            grows = growth > 0
            gaps.add_series((first + growth)[grows], growth[grows], later_steps[grows], weights[grows])
            gaps.add(
                np.concatenate([self._into(part)[crossed], first[~grows]]),
                np.concatenate([into[part][crossed], (weights * later_steps)[~grows]]),
            )
        return gaps

    def _within(self, rows: Array) -> Array:
        """The longest gap between the steps of each row; -1 for a single step."""
        table = self._line.rows
        later_steps = table["num_steps"][rows] - 1
        return np.where(later_steps > 0, table.first(rows) + table["growth"][rows] * later_steps, -1)

    def _into(self, places: slice) -> Array:
        """The gap that ends in the first step of each of these of the rows with decodes."""
        rows = self._rows[max(places.start - 1, 0) : places.stop]
        gaps = self._across(rows[:-1], rows[1:])
        return gaps if places.start or not len(rows) else np.append(-1, gaps)

    def _across(self, earlier: Array, later: Array) -> Array:
        """From the last token of some rows to the first of others."""
        line = self._line
        gaps: Array = line.start[later] + line.rows.first(later)
        gaps -= line.start[earlier + 1]
        if line.is_pipelined:
            gaps += line.rows.delay(later) - line.rows.delay(earlier)
        return gaps
