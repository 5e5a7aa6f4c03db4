"""Several files as one table."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from simkit.core.errors import InputError
from simkit.workloads.traces.tables.table import Chunk, Table, Wanted


class SeveralTables(Table):
    """Has the first's columns. Each of the rest is opened in its turn, by a function that checks it."""

    def __init__(
        self, first: Table, rest: Sequence[Path], open_next: Callable[[Path], AbstractContextManager[Table]]
    ) -> None:
        self.title = f"{first.title} and {len(rest):,} more"
        self.names, self.delimiter = first.names, first.delimiter
        self._current, self._rest, self._open_next = first, rest, open_next

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        yield from self._read(self._current, wanted)
        for path in self._rest:
            with self._open_next(path) as table:
                yield from self._read(table, wanted)

    def error(self, message: str, position: int, column: str) -> InputError:
        return self._current.error(message, position, column)

    def _read(self, table: Table, wanted: Wanted) -> Iterator[Chunk]:
        self._current = table
        yield from table.chunks(wanted)
        self.notes += table.notes
