"""Cells that name something: sessions, classes, and the blocks of a prompt."""

import re
from collections import defaultdict
from contextlib import suppress
from decimal import Decimal
from itertools import count
from unicodedata import normalize

import numpy as np
import pandas as pd

from simkit.core.workload import Ints
from simkit.workloads.rows import Column, objects
from simkit.workloads.traces.cells.numbers import bad_cell, is_empty
from simkit.workloads.traces.tables.table import CellError

_LIST_ITEM = re.compile(r"np\.\w+\(|([^\s,;|\[\](){}'\"]+)")
_EXACT_FLOAT = 2**53


def label(cell: object) -> str:
    """The same text for 7, 7.0 and " 7", and for an accent however it is stored; blank for an empty cell."""
    text = "" if cell is None else normalize("NFC", str(cell).strip())
    return text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdigit() else text


def distinct_labels(cells: Column) -> tuple[Ints, list[str]]:
    """Each cell's index among the distinct cells, and their labels. Most columns have few."""
    try:
        codes, distinct = pd.factorize(cells)
    except TypeError:
        codes, distinct = pd.factorize(objects([str(cell) if cell else "" for cell in cells]))
    return codes.astype(np.int64), [*map(label, distinct), ""]  # A missing cell's code is -1.


class Numbering:
    """Numbers labels from 0, in order of first appearance."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}

    def read(self, cells: Column) -> Ints:
        """Each cell's number, or -1 for an empty one."""
        codes, labels = distinct_labels(cells)
        numbers = [self.numbers.setdefault(text, len(self.numbers)) if text else -1 for text in labels]
        return np.array(numbers, np.int64)[codes]


class HashReader:
    """Renumbers hash ids from 0, so that ids of any size or spelling stay distinct downstream."""

    def __init__(self, block_size: int) -> None:
        self._block_size = block_size
        self._next = count().__next__
        self._shared: dict[int | str, int] = defaultdict(self._next)
        self._scope: object = None
        self._own: dict[int | str, int] = {}

    def read(self, cells: Column, prompt_tokens: Ints, scopes: Column | None = None) -> Column:
        """With `scopes`, ids name whole blocks only, and hold only within a run of rows with one scope."""
        lists = []
        for index, cell in enumerate(cells.tolist()):
            if scopes is not None and scopes[index] != self._scope:
                self._scope, self._own = scopes[index], defaultdict(self._next)
            numbers = self._own if self._scope else self._shared
            lists.append([numbers[each] for each in _ids(cell, index)] or None)
        counts = np.array([len(ids or ()) for ids in lists])
        num_blocks = -(-prompt_tokens // self._block_size)
        is_wrong = (counts > 0) & (counts != num_blocks) if scopes is None else counts > num_blocks
        if is_wrong.any():
            raise self._contradiction(counts, prompt_tokens, int(is_wrong.argmax()))
        return objects(lists)

    def _contradiction(self, counts: Ints, prompt_tokens: Ints, index: int) -> CellError:
        has_ids = counts > 0
        sizes = (1 << bits for bits in range(21))
        fit = next(
            (s for s in sizes if np.array_equal(-(-prompt_tokens[has_ids] // s), counts[has_ids])), None
        )
        tokens = prompt_tokens[index]
        return CellError(
            f"{counts[index]:,} hash ids contradict a hash_block_size of {self._block_size:,}: a prompt of "
            f"{tokens:,} tokens needs {-(-tokens // self._block_size):,}, counting a partial last block. "
            + (
                f"Set `hash_block_size: {fit}`, which fits the rows."
                if fit
                else "Mend the row or that option."
            ),
            index,
        )


def read_counts(cells: Column) -> Column:
    """Lists of whole numbers, written as hash ids are."""
    lists = [_items(cell) for cell in cells.tolist()]
    for index, items in enumerate(lists):
        if not all(label(item).isdecimal() for item in items):
            raise bad_cell(cells[index], index, "is not a list of counts. Write it as [2, 0, 3].")
    return objects([[int(label(item)) for item in items] or None for items in lists])


def _items(cell: object) -> list[object]:
    if isinstance(cell, list):
        return cell
    if is_empty(cell):
        return []
    return [item for item in _LIST_ITEM.findall(cell) if item] if isinstance(cell, str) else [cell]


def _ids(cell: object, index: int) -> list[int | str]:
    if isinstance(cell, list) and set(map(type, cell)) <= {int}:
        return cell
    return [_id(item, index) for item in _items(cell)]


def _id(item: object, index: int) -> int | str:
    if isinstance(item, str | Decimal):
        item = str(item)
        with suppress(ValueError):
            return int(item)
        if item != "..." and not re.fullmatch(r"-?\d+\.\d+([eE][+-]?\d+)?|nan|NaN", item):
            return item
        with suppress(ValueError):
            item = float(item)
    if type(item) is int or (isinstance(item, float) and item.is_integer() and abs(item) < _EXACT_FLOAT):
        return int(item)
    raise bad_cell(
        item, index, "is not an exact hash id. Write every id in full, as a whole number or as text."
    )
