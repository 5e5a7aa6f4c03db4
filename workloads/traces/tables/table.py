"""What every container offers."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import lru_cache

from simkit.core.errors import InputError
from simkit.core.workload import Ints
from simkit.workloads.rows import Column

IsHeader = Callable[[Sequence[str]], bool]
"""Tells the column names of a trace from a title, or from the keys of what wraps it."""


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A column's name without case, spaces or punctuation, unless that is all that it has."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold()) or name.strip()


class CellError(ValueError):
    """A bad value, by its index in the chunk. The reader adds the file, line and column."""

    def __init__(self, message: str, index: int) -> None:
        super().__init__(message)
        self.index = int(index)


@dataclass(frozen=True)
class Wanted:
    """The columns to read, by plain name. Knowing what two kinds hold lets a table read them faster."""

    columns: Set[str]
    counts: Set[str]
    times: str


@dataclass(frozen=True)
class Chunk:
    """Some rows of a table. Large files are read in chunks, so that their text is never all in memory."""

    cells: Mapping[str, Column]
    """By plain name: typed arrays, or objects as the file has them. An empty cell is None or blank text."""
    positions: Ints
    """What `Table.error` needs to find each row again."""

    def take(self, mask: Column) -> "Chunk":
        if mask.all():
            return self
        return Chunk({name: cells[mask] for name, cells in self.cells.items()}, self.positions[mask])


class Table(ABC):
    title: str
    names: list[str]
    """The column names, as spelled."""
    delimiter = ""
    notes: tuple[str, ...] = ()

    @abstractmethod
    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        """The rows, with at least those of the wanted columns that they have."""

    @abstractmethod
    def error(self, message: str, position: int, column: str) -> InputError:
        """An error that says where this cell is."""

    def spelling(self, column: str) -> str:
        return next((name.strip() for name in self.names if plain(name) == column), column)
