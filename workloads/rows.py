"""Requests on their way to becoming a workload."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Column = NDArray[Any]

UNSET: Mapping[str, float | None] = {
    "max_tokens": 0,
    "priority": np.nan,
    "deadline_ms": np.nan,
    "timeout_s": np.nan,
    "session_id": -1,
    "class_index": 0,
    "hash_ids": None,
    "accepted": None,
    "hashed_tokens": 0,
    "follows": -1,
    "think_s": np.nan,
    "system_tokens": 0,
    "system_id": 0,
    "class_name": -1,
    "request_id": -1,
    "parent_id": -1,
    "turn_id": -1,
    "waits_for": -1,
    "span_id": -1,
    "turn_index": 0,
    "latency_s": np.nan,
}
"""What an optional column holds for a request that has no value of its own."""
EXTRA = "extra."
"""Starts the name of each of the user's own columns."""


@dataclass(frozen=True)
class Rows:
    """Columns under the names of `Workload`'s fields. Traces are cached, so none is changed in place."""

    columns: Mapping[str, Column]
    hash_block_size: int = 0
    class_names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.columns["prompt_tokens"])

    def get(self, name: str) -> Column:
        """An optional column, all unset if it is absent."""
        return self.columns[name] if name in self.columns else np.full(len(self), UNSET.get(name))

    def with_columns(self, **columns: Column) -> "Rows":
        return replace(self, columns={**self.columns, **columns})

    def with_notes(self, *notes: str) -> "Rows":
        return replace(self, notes=(*self.notes, *notes))

    def take(self, index: Column | slice) -> "Rows":
        return replace(self, columns={name: column[index] for name, column in self.columns.items()})

    def pick(self, index: Column) -> "Rows":
        """These rows, each once, with `follows` renumbered. One whose forerunner is left out follows none."""
        rows = self.take(index)
        if "follows" not in rows.columns:
            return rows
        place = np.full(len(self) + 1, -1)
        place[index] = np.arange(len(index))
        return rows.with_columns(follows=place[rows.columns["follows"]])

    def chains(self) -> tuple[Column, Column]:
        """For each row, the first of those that it follows from, and the sum of the pauses since that one."""
        follows = self.get("follows")
        root = np.where(follows < 0, np.arange(len(self)), follows)
        thought_s = np.where(follows < 0, 0, np.nan_to_num(self.get("think_s")))
        while (root != (above := root[root])).any():
            root, thought_s = above, thought_s + thought_s[root]
        return root, thought_s

    def sorted_by(self, key: Column) -> "Rows":
        """The rows in a stable order."""
        return self if np.all(key[1:] >= key[:-1]) else self.pick(np.argsort(key, kind="stable"))


def join(parts: Sequence[Rows]) -> Rows:
    """One part after another. An optional column that a part lacks is unset there."""
    names = dict.fromkeys(name for part in parts for name in part.columns)
    return replace(parts[0], columns={name: np.concatenate([p.get(name) for p in parts]) for name in names})


def objects(values: Sequence[object]) -> Column:
    """A column of Python objects. `np.array` would turn equally long lists into a matrix."""
    return np.fromiter(values, dtype=object, count=len(values))
