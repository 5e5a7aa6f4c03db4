"""Tables and lists that fit the terminal. Nothing is ever cut: a wide table continues below."""

import shutil
import textwrap
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

import typer
from rich.cells import cell_len, set_cell_size

from simkit.experiments.explain.wording import printable

_GAP = "  "
_DEFAULT_WIDTH = 100
_MAX_TEXT_WIDTH = 110


class Column(NamedTuple):
    group: str
    """A heading above its own, shared with its neighbours."""
    heading: str
    cells: Sequence[str]


def width() -> int:
    return max(shutil.get_terminal_size((_DEFAULT_WIDTH, 0)).columns, 40)


def bold(text: str) -> str:
    return typer.style(printable(text), bold=True)


def wrap(text: str, first: str = "", indent: int | None = None) -> str:
    """A paragraph that starts with `first` and hangs beside it."""
    first = printable(first)
    return textwrap.fill(
        printable(text) or "-",
        min(width(), _MAX_TEXT_WIDTH),
        initial_indent=first,
        subsequent_indent=" " * (len(first) if indent is None else indent),
        break_long_words=False,
        break_on_hyphens=False,
    )


def pairs(items: Iterable[tuple[str, str]], indent: int = 0) -> list[str]:
    """Names in a column, each beside its text. A very long name gets a line of its own."""
    items = [(printable(name), text) for name, text in items]
    size = max((cell_len(name) for name, _ in items if cell_len(name) <= width() // 3), default=2)
    lines = []
    for name, text in items:
        if cell_len(name) > size:
            lines.append(" " * indent + name)
        first = " " * indent + set_cell_size(name if cell_len(name) <= size else "", size) + _GAP
        lines.append(wrap(text, first, indent + size + len(_GAP)))
    return lines


def table(heading: str, labels: Sequence[str], columns: Sequence[Column]) -> list[str]:
    """One row per label, in as many blocks of columns as the width needs."""
    labels = [printable(label) for label in labels]
    limit = width() * 3 // 5
    size = max(cell_len(label) for label in [heading, *labels] if cell_len(label) <= limit)
    stub = [
        set_cell_size(label, size) if cell_len(label) <= size else f"{label}\n{' ' * size}"
        for label in ["", heading, *labels]
    ]
    blocks: list[list[str]] = []
    for name, alike in groupby(columns, lambda column: column.group):
        group = _render(name, alike)
        left = blocks.pop() if blocks and cell_len(blocks[-1][1] + group[1]) <= width() else stub
        blocks.append([line + more for line, more in zip(left, group, strict=True)])
    lines = []
    for top, second, *rows in blocks:
        lines += ["", bold(top.rstrip()), bold(second), *rows] if top.strip() else ["", bold(second), *rows]
    return lines[1:]


def _render(name: str, columns: Iterable[Column]) -> list[str]:
    """The lines of neighbouring columns, all of one width, under their shared heading."""
    texts = [_right_aligned([column.heading, *map(printable, column.cells)]) for column in columns]
    return _right_aligned([_GAP + name, *(_GAP + _GAP.join(row) for row in zip(*texts, strict=True))])


def _right_aligned(texts: Sequence[str]) -> list[str]:
    size = max(map(cell_len, texts))
    return [" " * (size - cell_len(text)) + text for text in texts]
