"""Decides which rows are requests to replay, and keeps count of the rest."""

import re
from collections import Counter
from collections.abc import Callable, Mapping

import numpy as np

from simkit.core.errors import InputError
from simkit.workloads.rows import Column
from simkit.workloads.traces.cells.labels import distinct_labels, label
from simkit.workloads.traces.options import ReadOptions
from simkit.workloads.traces.tables.table import Chunk, Table, plain

_NO = ("", "0", "false", "no", "none", "null", "nan", "n/a", "na", "-", "{}", "[]")
_FINE = re.compile(r"ok|success(ful)?|no.?error|2\d\d( ok)?")
_BAD_STATUS = re.compile(r"(fail|error|cancel|abort|time(d.?)?out).*|[45]\d\d")


def _is_set(text: str) -> bool:
    return text not in _NO and not _FINE.fullmatch(text)


def _is_bad_status(text: str) -> bool:
    return bool(_BAD_STATUS.fullmatch(text))


_FAILURE_MARKS: Mapping[str, Callable[[str], bool]] = {
    **dict.fromkeys(map(plain, ("error", "errors", "error.message", "error_code")), _is_set),
    plain("metadata.was_cancelled"): _is_set,
    **dict.fromkeys(map(plain, ("status", "status_code")), _is_bad_status),
    "success": lambda text: text in ("false", "0", "no"),
}
"""Columns that tell of a failed or cancelled request, in any format."""
_PHASES = tuple(plain(f"metadata.{name}") for name in ("benchmark_phase", "credit_phase", "phase_kind"))
_MAX_SHOWN = 12


class Screen:
    def __init__(self, table: Table, options: ReadOptions, mixed_by: str | None) -> None:
        self._table = table
        self._where = options.where or {}
        self._mixed_by = (
            plain(mixed_by) if mixed_by and plain(mixed_by) not in map(plain, self._where) else ""
        )
        self._seen: dict[str, dict[str, None]] = {}
        self._skipped: Counter[str] = Counter()
        self._num_selected = 0
        self.columns = {*_FAILURE_MARKS, *_PHASES, *map(plain, self._where), self._mixed_by} - {""}

    def apply(self, chunk: Chunk) -> Chunk:
        """The rows that `where` selects and that did not fail."""
        for name, values in self._where.items():
            wanted = {label(value).casefold() for value in (values if isinstance(values, list) else [values])}
            chunk = chunk.take(self._test(chunk, plain(name), wanted.__contains__))
        self._num_selected += len(chunk.positions)
        for name in (name for name in _PHASES if name in chunk.cells and name not in map(plain, self._where)):
            chunk = self.skip(chunk, self._test(chunk, name, "warmup".__eq__), "were AIPerf's warm-up")
        for name, has_failed in _FAILURE_MARKS.items():
            if name in chunk.cells:
                reason = f"failed or were cancelled (by the column {self._table.spelling(name)})"
                chunk = self.skip(chunk, self._test(chunk, name, has_failed), reason)
        if self._mixed_by in chunk.cells:
            self._test(chunk, self._mixed_by, bool)
        return chunk

    def skip(self, chunk: Chunk, mask: Column, reason: str) -> Chunk:
        self.count(int(mask.sum()), reason)
        return chunk.take(~mask)

    def count(self, num_skipped: int, reason: str) -> None:
        self._skipped[reason] += num_skipped

    def notes(self) -> list[str]:
        notes = []
        if self._skipped.total():
            counts = f"{self._skipped.total():,} of {self._num_selected:,} rows"
            notes.append(f"Skipped {counts} of {self._table.title}: {self._reasons()}.")
        if len(self._seen.get(self._mixed_by, ())) > 1:
            name = self._table.spelling(self._mixed_by)
            notes.append(
                f"The trace mixes several values of {name} ({self._values(self._mixed_by)}), and all are "
                f"replayed. To keep one, set `where: {{{name}: VALUE}}`."
            )
        return notes

    def nothing_left(self) -> InputError:
        title = self._table.title
        if self._skipped.total():
            return InputError(
                f"{title} has no usable rows: {self._reasons()}. Check that it is the right file."
            )
        if self._where and any(self._seen.values()):
            found = "; ".join(
                f"{name} holds {self._values(plain(name)) or 'nothing'}" for name in self._where
            )
            return InputError(f"no row of {title} matches. Choose other values: {found}.", ("where",))
        return InputError(f"{title} has a header but no rows. Export it again.")

    def _test(self, chunk: Chunk, name: str, test: Callable[[str], bool]) -> Column:
        if name not in chunk.cells:
            return np.full(len(chunk.positions), test(""))
        codes, labels = distinct_labels(chunk.cells[name])
        self._seen.setdefault(name, {}).update(dict.fromkeys(filter(None, labels[: _MAX_SHOWN + 1])))
        return np.array([test(text.casefold()) for text in labels])[codes]

    def _reasons(self) -> str:
        return ", and ".join(
            f"{count:,} {reason}" for reason, count in sorted(self._skipped.items()) if count
        )

    def _values(self, name: str) -> str:
        values = [f"{value!r:.40}" for value in self._seen.get(name, ())]
        return ", ".join(values[:_MAX_SHOWN]) + (" and more" if len(values) > _MAX_SHOWN else "")
