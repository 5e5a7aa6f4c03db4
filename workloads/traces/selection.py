"""Cuts and repeats recorded rows: the window first, then the repeats, then the first N."""

from typing import Self

import numpy as np
from pydantic import Field, model_validator

from simkit.core.errors import InputError
from simkit.core.options import Options
from simkit.workloads.limits import check_size
from simkit.workloads.rows import Rows, objects


class Window(Options):
    """A stretch of the trace's own time. Its start becomes time 0."""

    start_s: float = Field(0.0, ge=0, description="Keep arrivals from this time on.")
    end_s: float | None = Field(None, gt=0, description="Keep arrivals before this time. Default: all.")

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.end_s is not None and self.end_s <= self.start_s:
            raise InputError(f"{self.end_s:g} is not after start_s, {self.start_s:g}. Raise it.", ("end_s",))
        return self


def select(rows: Rows, window: Window | None, repeat: int | None, num_requests: int | None) -> Rows:
    if window:
        rows = _cut(rows, window)
    available = len(rows) * (repeat or 1)
    count = min(available, num_requests or available)
    if count > len(rows):
        num_ids = sum(len(ids or ()) for ids in rows.columns.get("hash_ids", ()))
        check_size(count, ("repeat",), num_ids / len(rows))
    if num_requests and count < num_requests:
        rows = rows.with_notes(
            f"num_requests is {num_requests:,}, but there are only {count:,} rows. Set `repeat` for more."
        )
    return _repeat(rows, count) if count > len(rows) else rows.take(slice(count))


def _cut(rows: Rows, window: Window) -> Rows:
    if "arrival_s" not in rows.columns:
        raise InputError("the rows have no times to select by. Use `num_requests`.", ("window",))
    arrival_s = rows.columns["arrival_s"]
    start_s = arrival_s[rows.chains()[0]] if "follows" in rows.columns else arrival_s
    kept = np.flatnonzero((window.start_s <= start_s) & (start_s < (window.end_s or np.inf)))
    if not len(kept):
        span = f"{start_s[0]:,.10g} to {start_s.max():,.10g} s"
        raise InputError(f"no request arrives in this window. Choose one within {span}.", ("window",))
    return rows.pick(kept).with_columns(arrival_s=arrival_s[kept] - window.start_s)


def _repeat(rows: Rows, count: int) -> Rows:
    """Copies follow a mean gap apart. Each has its own sessions and prefixes, or reuse would be inflated."""
    copy, index = np.divmod(np.arange(count), len(rows))
    copies = rows.take(index)
    columns = {}
    if (arrival_s := rows.columns.get("arrival_s")) is not None:
        starts = arrival_s[rows.get("follows") < 0]
        period_s = (starts[-1] - starts[0]) * len(starts) / max(len(starts) - 1, 1)
        columns["arrival_s"] = arrival_s[index] + copy * period_s
    if (follows := copies.columns.get("follows")) is not None:
        columns["follows"] = np.where(follows < 0, -1, follows + copy * len(rows))
    if (session_id := copies.columns.get("session_id")) is not None:
        columns["session_id"] = np.where(session_id < 0, -1, session_id + copy * (session_id.max() + 1))
    if (hash_ids := rows.columns.get("hash_ids")) is not None:
        offsets = copy * (max((max(ids) for ids in hash_ids if ids), default=0) + 1)
        pairs = zip(hash_ids[index], offsets.tolist(), strict=True)
        columns["hash_ids"] = objects([ids and [each + offset for each in ids] for ids, offset in pairs])
    return copies.with_columns(**columns)
