"""Finds who weighs most in each of many ranges of rows, without walking them."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from simkit.core.analysis.arrays import Array, blocks, parts, range_max, running_sum_of
from simkit.core.state.column import Column

_LOW_BITS = 2**32 - 1


class Ranges(NamedTuple):
    victims: Array
    starts: Array
    ends: Array

    def where(self, wanted: Array | slice) -> "Ranges":
        return Ranges(*(column[wanted] for column in self))


class Delays(NamedTuple):
    victims: Array
    culprits: Array
    weights: Array

    def where(self, wanted: Array) -> "Delays":
        return Delays(*(column[wanted] for column in self))


class Suspects(NamedTuple):
    """Each row's culprit, or -1, and the weights of a slice of the rows."""

    ids: Column
    weights: Callable[[slice], Array]

    def totals(self, num_requests: int) -> Array:
        """What each request weighs in the whole run."""
        totals = np.zeros(num_requests + 1)
        for rows in blocks(0, len(self.ids)):
            np.add.at(totals, self.ids[rows], np.maximum(self.weights(rows), 0.0))
        return totals.astype(np.float32)

    def weighty(self, window: slice) -> tuple[Array, Array, Array]:
        """The rows that have a culprit and a weight, counted from the window's start, with both."""
        size, count = window.stop - window.start, 0
        rows, culprits, weights = np.empty(size, np.int32), np.empty(size, np.int32), np.empty(size)
        for block in blocks(window.start, window.stop):
            ids, amounts = self.ids[block], self.weights(block)
            own = np.flatnonzero((ids >= 0) & (amounts > 0))
            to, count = slice(count, count + len(own)), count + len(own)
            rows[to], culprits[to], weights[to] = own + block.start - window.start, ids[own], amounts[own]
        return rows[:count], culprits[:count], weights[:count]


def delays(ranges: Ranges, num_requests: int, first: Suspects, second: Suspects | None) -> Iterator[Delays]:
    """A range is in one piece. Where its victim is the `first` suspect, the `second` is weighed too."""
    totals = [suspects.totals(num_requests) for suspects in (first, second) if suspects is not None]
    for rows, within in _windows(ranges, len(first.ids)):
        by_row = RowBlame(first, rows, totals[0])
        next_in_row = None if second is None else RowBlame(second, rows, totals[1])
        for part in parts(len(within.victims)):
            if next_in_row is None:
                yield _joined(by_row.delays(within.where(part)))
            else:
                own, rest = by_row.own(within.where(part))
                yield _joined([*by_row.delays(rest), *by_row.delays(own), *next_in_row.delays(own)])


def _joined(pieces: Iterable[Delays]) -> Delays:
    return Delays(*map(np.concatenate, zip(*pieces, strict=True)))


def _windows(ranges: Ranges, size: int) -> Iterator[tuple[slice, Ranges]]:
    """Slices of the rows, each with ranges that lie in it, counted from its start. Few rows are in two."""
    width = next(parts(size)).stop
    if width == size:
        yield slice(0, size), ranges
        return
    ranges = ranges.where(np.argsort(ranges.starts, kind="stable"))
    reach, done = np.maximum.accumulate(ranges.ends), 0
    while done < len(reach):
        first = ranges.starts[done]
        last = ranges.starts.searchsorted(first + width)
        last = max(last, ranges.starts.searchsorted(reach[last - 1]))
        victims, starts, ends = ranges.where(slice(done, last))
        yield slice(int(first), int(reach[last - 1])), Ranges(victims, starts - first, ends - first)
        done = last


class RowBlame:
    """Rows, each with a culprit and a weight. Weighty rows with one culprit form a streak.

    A range's candidates are the culprits at its two ends, that of its heaviest streak, and the one in it that
    weighs most in the whole run. Each gets its exact weight within the range.
    """

    def __init__(self, suspects: Suspects, window: slice, totals: Array) -> None:
        rows, culprits, weights = suspects.weighty(window)
        is_first = np.diff(culprits, prepend=-1) != 0
        firsts = np.flatnonzero(is_first)
        self._streak_of = np.cumsum(is_first, dtype=np.int32) - 1
        self._culprits = culprits[firsts]
        by_streak = np.add.reduceat(weights, firsts) if len(firsts) else weights
        by_culprit = totals[self._culprits]
        # Sortable as integers: the leading bits of a weight, then the culprit.
        self._standings = [
            (weight.astype(np.float32).view(np.int32).astype(np.int64) << 32) + self._culprits
            for weight in (by_streak, by_culprit)
        ]
        del is_first, firsts, by_streak, by_culprit  # a run's memory peaks here
        order = np.argsort(culprits, kind="stable")
        self._sums = running_sum_of((weights[order[part]] for part in blocks(0, len(rows))), len(rows))
        for part in blocks(0, len(rows)):
            order[part] = (culprits[order[part]].astype(np.int64) << 32) + rows[order[part]]
        self._rows, self._keys = rows, order

    def own(self, ranges: Ranges) -> tuple[Ranges, Ranges]:
        """The part of each range that its victim's own rows span, and the parts around it."""
        low, high = self._find(ranges.victims, ranges)
        has_own = low < high
        struck, low, high = ranges.where(has_own), low[has_own], high[has_own]
        # Rows are 32 bits. Wider edges would make NumPy widen all of `_rows` for each search.
        starts, lasts = (self._keys[np.stack([low, high - 1])] & _LOW_BITS).astype(np.int32)
        ends = lasts + 1
        parts = [
            ranges.where(~has_own),
            Ranges(struck.victims, struck.starts, starts),
            Ranges(struck.victims, ends, struck.ends),
        ]
        return Ranges(struck.victims, starts, ends), Ranges(*map(np.concatenate, zip(*parts, strict=True)))

    def delays(self, ranges: Ranges) -> Iterator[Delays]:
        starts, ends = self._rows.searchsorted(ranges.starts), self._rows.searchsorted(ranges.ends)
        ranges, starts, ends = ranges.where(starts < ends), starts[starts < ends], ends[starts < ends]
        first, last = self._streak_of[starts], self._streak_of[ends - 1]
        candidates = [self._culprits[first], self._culprits[last]]
        for standing in self._standings:
            best = range_max(standing, first + 1, last)
            candidates.append(np.where(best < 0, ranges.victims, (best & _LOW_BITS).astype(np.int32)))
        for index, culprits in enumerate(candidates):
            is_new = np.all([culprits != other for other in (ranges.victims, *candidates[:index])], axis=0)
            low, high = self._find(culprits[is_new], ranges.where(is_new))
            yield Delays(ranges.victims[is_new], culprits[is_new], self._sums[high] - self._sums[low])

    def _find(self, culprits: Array, ranges: Ranges) -> tuple[Array, Array]:
        base = culprits.astype(np.int64) << 32
        return self._keys.searchsorted(base + ranges.starts), self._keys.searchsorted(base + ranges.ends)


def pick_blockers(found: Iterable[Delays], is_spread: Array, blockers: Array) -> None:
    """Give each victim the culprit whose delays weigh most. A victim in several pieces `is_spread`."""
    pieces = []
    for piece in found:
        waits = is_spread[piece.victims]
        pieces.append(piece.where(waits))
        _pick(piece.where(~waits), blockers)
    for ids in parts(len(blockers)) if pieces else ():
        own = (piece.where((piece.victims >= ids.start) & (piece.victims < ids.stop)) for piece in pieces)
        _pick(_joined(own), blockers)


def _pick(delays: Delays, blockers: Array) -> None:
    if not len(delays.victims):
        return
    pairs, which = np.unique((delays.victims.astype(np.int64) << 32) + delays.culprits, return_inverse=True)
    victims, totals = pairs >> 32, np.bincount(which, delays.weights)
    is_first = np.diff(victims, prepend=-1) != 0
    heaviest = np.maximum.reduceat(totals, np.flatnonzero(is_first))[np.cumsum(is_first) - 1]
    chosen = pairs[totals == heaviest][::-1]  # of equals, the lowest id is written last
    blockers[chosen >> 32] = chosen & _LOW_BITS
