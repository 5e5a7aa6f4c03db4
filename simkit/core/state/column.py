"""Long columns of whole numbers, in as few bytes as their values allow."""

import mmap
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_GROUP_BITS = 8
_GROUP = 1 << _GROUP_BITS
_PIECE = 1 << 16
PLAIN_UP_TO = 1 << 18
"""Entries. A shorter column is faster to read as it is."""


class Column:
    """Grows at its end. A slice or an array of positions reads it, and always gives numbers of `dtype`.

    It keeps the least of each group of neighbours, and each entry's excess over that: frame-of-reference
    coding. Ids and counts then take a byte or two, and a column of zeros takes nothing.
    """

    def __init__(
        self, dtype: DTypeLike, parts: Iterable[NDArray[Any]] = (), plain_up_to: int | None = None
    ) -> None:
        self.dtype = np.dtype(dtype)
        self._plain_up_to = PLAIN_UP_TO if plain_up_to is None else plain_up_to
        self._bases: NDArray[Any] = np.zeros(0, dtype)
        self._excesses: NDArray[Any] | None = None
        self._num_coded = 0
        self._tail: NDArray[Any] = np.zeros(0, dtype)
        for part in parts:
            self.extend(part)

    @classmethod
    def of(cls, values: NDArray[Any], dtype: DTypeLike | None = None) -> "Column":
        step = max(PLAIN_UP_TO, 1)
        return cls(dtype or values.dtype, (values[at : at + step] for at in range(0, len(values), step)))

    def __len__(self) -> int:
        return self._num_coded + len(self._tail)

    def extend(self, values: NDArray[Any]) -> None:
        if len(self._tail):
            values = np.concatenate([self._tail, values])
        self._tail = np.ascontiguousarray(values, self.dtype).view()
        if len(self) > self._plain_up_to and (count := len(values) // _GROUP * _GROUP):
            self._code(self._tail[:count].reshape(-1, _GROUP))
            self._tail = self._tail[count:].copy()
        self._tail.flags.writeable = False

    def __getitem__(self, index: slice | NDArray[Any]) -> NDArray[Any]:
        """The result may be read-only."""
        if not self._num_coded:
            return self._tail[index] if isinstance(index, slice) else self._tail.take(index)
        assert index.step is None if isinstance(index, slice) else index.dtype != np.bool_
        if isinstance(index, slice):
            return self._between(*index.indices(len(self))[:2])
        if len(index) > _PIECE:
            values = np.empty(len(index), self.dtype)
            for at in range(0, len(index), _PIECE):
                values[at : at + _PIECE] = self[index[at : at + _PIECE]]
            return values
        index = np.where(index < 0, index + len(self), index) if index.min(initial=0) < 0 else index
        values = np.asarray(self._bases.take(index >> _GROUP_BITS, mode="clip"))
        if self._excesses is not None:
            np.add(
                values, self._excesses.take(index, mode="clip"), values, dtype=self.dtype, casting="unsafe"
            )
        in_tail = np.flatnonzero(index >= self._num_coded)
        values[in_tail] = self._tail[index[in_tail] - self._num_coded]
        return values

    def __iter__(self) -> None:
        raise TypeError("read a column by a slice")

    def _between(self, start: int, stop: int) -> NDArray[Any]:
        first, last = start // _GROUP, -(-min(stop, self._num_coded) // _GROUP)
        bases = self._bases[first:last]
        coded = bases.size * _GROUP
        values = np.empty(coded + len(self._tail), self.dtype)
        groups, values[coded:] = values[:coded].reshape(-1, _GROUP), self._tail
        groups[:] = 0 if self._excesses is None else self._excesses.reshape(-1, _GROUP)[first:last]
        groups += bases[:, None]
        offset = min(first * _GROUP, self._num_coded)
        return values[start - offset : max(stop, start) - offset]

    def _code(self, groups: NDArray[Any]) -> None:
        bases = groups.min(axis=1)
        excesses = (groups - bases[:, None]).view(f"u{self.dtype.itemsize}").ravel()
        if (largest := excesses.max()) or self._excesses is not None:
            self._excesses = _written(self._excesses, self._num_coded, excesses, np.min_scalar_type(largest))
        self._bases = _written(self._bases, self._num_coded // _GROUP, bases, self.dtype)
        self._num_coded += groups.size


class Lookup(Column):
    """For wide values of which few are distinct: it keeps each entry's place among them. It cannot grow."""

    def __init__(self, values: NDArray[Any]) -> None:
        self._distinct = np.unique(values)
        places = (
            self._distinct.searchsorted(values[at : at + _PIECE]) for at in range(0, len(values), _PIECE)
        )
        self._places, self.dtype = Column(np.int32, places), values.dtype

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: slice | NDArray[Any]) -> NDArray[Any]:
        return self._distinct.take(self._places[index])


def _written(
    array: NDArray[Any] | None, start: int, values: NDArray[Any], dtype: np.dtype[Any]
) -> NDArray[Any]:
    """The array with these values from `start` on, in a longer or wider copy if need be. None is zeros."""
    stop = start + len(values)
    if array is None or stop > len(array) or dtype.itemsize > array.itemsize:
        dtype = dtype if array is None else np.promote_types(array.dtype, dtype)
        # Pages cost nothing until they are written. On the heap, they would pin the temporaries between them.
        larger = np.frombuffer(mmap.mmap(-1, 4 * stop * dtype.itemsize, access=mmap.ACCESS_COPY), dtype)
        if array is not None:
            larger[:start] = array[:start]
        array = larger
    array[start:stop] = values
    return array
