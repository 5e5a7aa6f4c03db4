"""Typed columns of a table of measurements, in any container that a trace may come in."""

from collections.abc import Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

import numpy as np

from simkit.core.errors import InputError
from simkit.workloads.rows import Column
from simkit.workloads.traces.cells.numbers import NumberReader, refuse
from simkit.workloads.traces.tables.opening import open_table
from simkit.workloads.traces.tables.table import CellError, IsHeader, Wanted, plain


class Positive(float):
    """As a column's type: a number above 0."""


def column_names(path: Path, known: Set[str]) -> set[str]:
    """Which of the known columns a table has, however it spells them."""
    with open_table(path, _names_any(known)) as table:
        present = set(map(plain, table.names))
    return {name for name in known if plain(name) in present}


def read_table(
    path: Path, defaults: Mapping[str, object] | None = None, /, **columns: type
) -> Iterator[tuple[Any, ...]]:
    """Rows of the named columns, each a `str`, an `int` from 0, a `float` or a `Positive`."""
    defaults = defaults or {}
    with open_table(path, _names_any(columns.keys())) as table:
        present = set(map(plain, table.names))
        for name in columns:
            if plain(name) not in present and name not in defaults:
                found = ", ".join(f"{name!r:.40}" for name in table.names[:20])
                mend = "Add it, or rename one of them."
                raise InputError(f"{path} lacks the column {name!r}. Its columns are {found}. {mend}")
        kinds = {plain(name): kind for name, kind in columns.items() if plain(name) in present}
        whole = {name for name, kind in kinds.items() if kind is int}
        numbers = NumberReader(None, table.delimiter)
        for chunk in table.chunks(Wanted(kinds.keys(), whole, "")):
            size = len(chunk.positions)
            cells = {name: chunk.cells.get(name, np.full(size, None)) for name in kinds}
            counts = [cells[name] for name in whole]
            numbers.look_at([cells[name] for name, kind in kinds.items() if kind is not str], counts)
            values = []
            for name, kind in columns.items():
                try:
                    found_cells = cells.get(plain(name))
                    values.append(
                        [defaults[name]] * size if found_cells is None else _read(found_cells, kind, numbers)
                    )
                except CellError as error:
                    raise table.error(str(error), chunk.positions[error.index], plain(name)) from None
            yield from zip(*values, strict=True)


def _names_any(known: Set[str]) -> IsHeader:
    wanted = set(map(plain, known))
    return lambda names: len(wanted.intersection(map(plain, names))) >= 2


def _read(cells: Column, kind: type, numbers: NumberReader) -> Sequence[object]:
    if kind is str:
        return [str(cell).strip() for cell in cells]
    values = numbers.read_whole(cells, 0, 2**62) if kind is int else numbers.read(cells).astype(float)
    if kind is Positive:
        refuse(values <= 0, cells, "is not above 0. Mend it, or remove the row.")
    return list(values.tolist())
