"""Queries over ranges of rows, for all requests at once. None costs more than n log n."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from simkit.core.state.column import Column

Array = NDArray[Any]

BLOCK = 1 << 15
_MOST_PARTS = 16


def block_size() -> int:
    return BLOCK


def blocks(start: int, stop: int, times: int = 1) -> Iterator[slice]:
    """A long range in pieces, so that no temporary has its full size. An empty range is one piece."""
    size = BLOCK * times
    return (slice(first, min(first + size, stop)) for first in range(start, max(stop, start + 1), size))


def parts(size: int) -> Iterator[slice]:
    """A few large pieces, for work that passes over everything for each of them."""
    return blocks(0, size, max(4, -(-size // (BLOCK * _MOST_PARTS))))


def dot(values: Array, weights: Array) -> float:
    """Not `@`, whose last digits depend on how many threads BLAS has, and so on the kind of worker."""
    return float(np.multiply(values, weights, dtype=np.float64).sum())


def running_sum(values: Array) -> Array:
    """`sums[b] - sums[a]` is the sum over rows a to b, b excluded."""
    sums = np.zeros(len(values) + 1, np.float64 if values.dtype.kind == "f" else np.int64)
    np.cumsum(values, out=sums[1:])
    return sums


def running_sum_of(pieces: Iterable[Array], size: int) -> Array:
    """The same, of values that come piece by piece."""
    sums, done = None, 0
    for values in pieces:
        if sums is None:
            sums = np.zeros(size + 1, np.float64 if values.dtype.kind == "f" else np.int64)
        own = sums[done : done + len(values) + 1]
        own[1:] = values
        np.cumsum(own, out=own)
        done += len(values)
    assert sums is not None
    return sums


def range_sums(sums: Array | Column, starts: Array | Column, ends: Array | Column) -> Array:
    totals = np.empty(len(starts), sums.dtype)
    for block in blocks(0, len(starts)):
        totals[block] = sums[ends[block]] - sums[starts[block]]
    return totals


def sum_by(keys: Array, values: Array, size: int) -> Array:
    sums = np.zeros(size, np.float64 if values.dtype.kind == "f" else np.int64)
    np.add.at(sums, keys, values.astype(sums.dtype, copy=False))
    return sums


def coverage(starts: Array, ends: Array, size: int, weights: Array | None = None) -> Array:
    """For each row, how many of the ranges hold it, or their total weight."""
    changes = np.zeros(size + 1, np.int32 if weights is None else np.int64)
    amounts = np.ones(len(starts), np.int32) if weights is None else weights.astype(np.int64)
    np.add.at(changes, starts, amounts)
    np.subtract.at(changes, ends, amounts)
    return np.cumsum(changes, out=changes)[:-1]


def series_sum(first: Array | int, growth: Array | int, count: Array) -> Array:
    """first + (first + growth) + ... over `count` terms."""
    count = count.astype(np.int64, copy=False)
    return np.asarray(count * first + growth * (count * (count - 1) >> 1))


def _levels(starts: Array, ends: Array) -> Iterator[tuple[int, Array]]:
    """From 1 up, each power of two with the ranges that two windows of that width cover."""
    lengths = ends - starts
    exponents = np.frexp(np.maximum(lengths, 0))[1]
    for level in range(int(exponents.max(initial=0))):
        yield 1 << level, np.flatnonzero(exponents == level + 1)


def range_max(values: Array, starts: Array, ends: Array) -> Array:
    """The largest value in each range; -1 for an empty one."""
    result = np.full(len(starts), -1, values.dtype)
    for width, which in _levels(starts, ends):
        if width > 1:
            values = np.maximum(values[: -width // 2], values[width // 2 :])
        result[which] = np.maximum(values[starts[which]], values[ends[which] - width])
    return result


def top_two(starts: Array, ends: Array, keys: Array, size: int) -> tuple[Array, Array]:
    """For each row, the two ranges with the largest keys among those that hold it; -1 for none.

    Of equal keys, the earlier range wins.
    """
    order = np.argsort(-keys, kind="stable")[::-1].astype(np.int32)
    starts, ends = starts[order], ends[order]
    best, second = np.full((2, size), -1, np.int32)
    for width, which in reversed(list(_levels(starts, ends))):
        # `best` describes windows twice as wide. Each passes its leaders to its second half.
        left, right = best[:-width].copy(), best[width:]
        runner_up = np.where(left == right, -1, np.minimum(left, right))
        np.maximum(np.maximum(second[:-width], runner_up), second[width:], out=second[width:])
        np.maximum(left, right, out=right)

        rows = np.concatenate([starts[which], ends[which] - width])
        ranks = np.tile(which.astype(np.int32), 2)
        before = best[rows]
        np.maximum.at(best, rows, ranks)
        after = best[rows]
        np.maximum.at(
            second, rows, np.maximum(np.where(ranks < after, ranks, -1), np.where(before < after, before, -1))
        )
    order = np.append(order, np.int32(-1))
    return order[best], order[second]


def total(parts: Iterable[dict[str, float]]) -> dict[str, float]:
    """Key by key."""
    sums: dict[str, float] = defaultdict(float)
    for part in parts:
        for item, amount in part.items():
            sums[item] += float(amount)
    return sums
