"""Tables and lists that fit the terminal. Nothing is ever cut: a wide table continues below."""

import shutil
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import typer
from rich.cells import cell_len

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
        first = " " * indent + _pad(name if cell_len(name) <= size else "", size) + _GAP
        lines.append(wrap(text, first, indent + size + len(_GAP)))
    return lines


def table(heading: str, labels: Sequence[str], columns: Sequence[Column]) -> list[str]:
    """One row per label, in as many blocks of columns as the width needs."""
    labels = [printable(label) for label in labels]
    limit = width() * 3 // 5
    size = max(cell_len(label) for label in [heading, *labels] if cell_len(label) <= limit)
    lines: list[str] = []
    groups = [_group(name, list(alike)) for name, alike in groupby(columns, lambda column: column.group)]
    for block in _blocks(groups, width() - size):
        top, second, *rows = ("".join(_GAP + group[row] for group in block) for row in range(len(labels) + 2))
        lines += [""] if lines else []
        lines += [bold((" " * size + top).rstrip())] if top.strip() else []
        lines.append(bold(_pad(heading, size) + second))
        for label, row in zip(labels, rows, strict=True):
            lines += [label, " " * size + row] if cell_len(label) > size else [_pad(label, size) + row]
    return lines


def _group(name: str, columns: list[Column]) -> list[str]:
    """The lines of neighbouring columns, all of one width, under their shared heading."""
    texts = [[column.heading, *map(printable, column.cells)] for column in columns]
    sizes = [max(map(len, text)) for text in texts]
    lines = [_GAP.join(map(str.rjust, row, sizes)) for row in zip(*texts, strict=True)]
    size = max(len(name), len(lines[0]))
    return [line.rjust(size) for line in (name, *lines)]


def _blocks(groups: list[list[str]], room: int) -> Iterator[list[list[str]]]:
    block: list[list[str]] = []
    for group in groups:
        if block and sum(len(_GAP) + len(each[0]) for each in (*block, group)) > room:
            yield block
            block = []
        block.append(group)
    yield block


def _pad(text: str, size: int) -> str:
    return text + " " * (size - cell_len(text))
