"""Joins the ranks' logs, and merges the rows of like steps."""

from collections.abc import Sequence

import numpy as np

from simkit.core.analysis.arrays import Array, sum_by
from simkit.core.state import plan
from simkit.core.state import record as log
from simkit.core.state.column import Column
from simkit.core.state.record import Columns, Log

_ALIKE = ("kind", "growth", "host", "decode_seqs", "waiting", "running", "stop", "condition")
_NARROW = {"kind": np.int8, "stop": np.int8}
_OF_LAST_STEP = ("kv_free", "kv_spare")


def joined(parts: Sequence[Columns], name: str) -> Array:
    """Take this column out of every part."""
    arrays = [part.pop(name)[:] for part in parts]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def merged_rows(
    logs: Sequence[Log], bounds: Array, has_news: Array
) -> tuple[Columns, dict[int, Column], Array | None]:
    """The rows' columns, those of their terms, and each row's new number if any were merged.

    `has_news` says which rows start with a mark or follow a chunk.
    """
    parts = [part.rows for part in logs]
    rows = {name: Column.of(joined(parts, name), _NARROW.get(name)) for name in list(parts[0])}
    # A step's reason to stop counts only if somebody waits, and by default they wait for the step.
    stop, is_step = rows["stop"][:], rows["kind"][:] == log.STEP
    reason = np.where(stop, stop, np.int8(plan.BUSY)) * (rows["waiting"][:] > 0)
    rows["stop"] = Column.of(np.where(is_step, reason, stop))

    is_continued = ~has_news
    is_continued[bounds[:-1]] = False
    terms = _terms(logs, bounds, is_continued)
    later = np.flatnonzero(is_continued)
    is_continued[later] = _is_like_last(rows, terms, later)
    if not is_continued.any():
        return rows, terms, None
    firsts = np.flatnonzero(~is_continued)
    for name, column in rows.items():
        if name == "num_steps":
            rows[name] = Column.of(np.add.reduceat(column[:], firsts), column.dtype)
        elif name in _OF_LAST_STEP:
            rows[name] = Column.of(column[np.append(firsts[1:], len(column)) - 1])
        else:
            rows[name] = Column.of(column[firsts])
    terms = {name: Column.of(np.add.reduceat(column[:], firsts)) for name, column in terms.items()}
    renumbered = np.zeros(len(is_continued) + 1, np.int32)
    np.cumsum(~is_continued, out=renumbered[1:])
    return rows, terms, renumbered


def _terms(logs: Sequence[Log], bounds: Array, is_continued: Array) -> dict[int, Column]:
    """Each term that occurs, by row. Under speculation, and in a pipeline, no step continues the last."""
    parts = [part.terms for part in logs]
    counts = [len(part["row"]) for part in parts]
    rows = joined(parts, "row") + np.repeat(bounds[:-1].astype(np.int32), counts)
    names, amounts = joined(parts, "term"), joined(parts, "amount")
    terms = {}
    for name in np.unique(names).tolist():
        is_own = names == name
        terms[name] = Column.of(sum_by(rows[is_own], amounts[is_own], len(is_continued)))
        if name in (log.DRAFTING, log.COHORT):
            is_continued[rows[is_own]] = False
    return terms


def _is_like_last(rows: Columns, terms: dict[int, Column], later: Array) -> Array:
    earlier, kind, steps = later - 1, rows["kind"][later], rows["num_steps"]
    is_like: Array = rows["first"][later] == rows["first"][earlier] + rows["growth"][earlier] * steps[earlier]
    is_like &= (kind == log.STEP) | (kind == log.OTHER_RANKS)
    if (slowest := terms.get(log.SLOWEST_RANK)) is not None:
        is_like &= slowest[later] // steps[later] == slowest[earlier] // steps[earlier]
    for name in _ALIKE:
        is_like &= rows[name][later] == rows[name][earlier]
    return is_like
