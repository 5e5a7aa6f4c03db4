"""Chooses the few consecutive requests that the timeline shows of a long run."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from simkit.experiments.explain.blockers import worst_blockers
from simkit.experiments.explain.kinds import is_lockstep
from simkit.experiments.plots.view import Shown

_ROWS = 32
_MAX_ROWS = 64


class Window(NamedTuple):
    ids: range
    why: str


def choose_window(runs: Sequence[Shown]) -> Window:
    total = min(len(shown.run.requests) for shown in runs)
    if total <= _MAX_ROWS:
        return Window(range(total), "")
    lockstep = [shown for shown in runs if is_lockstep(shown.run.summary)]
    if not lockstep and not any(shown.is_overloaded for shown in runs):
        blockers = [blocker for shown in runs for blocker in worst_blockers(shown.run, 1)]
        worst = max(blockers, key=lambda blocker: blocker.lost_s, default=None)
        if worst and worst.id < total:
            first = int(np.clip(worst.id - _ROWS // 2, 0, total - _ROWS))
            return Window(range(first, first + _ROWS), f"around request {worst.id}, the worst blocker")
    first, why = _typical_start(runs, total)
    ids = range(first, first + _ROWS)
    return Window(_whole_batches(lockstep[0], ids, total) if lockstep else ids, why)


def _typical_start(runs: Sequence[Shown], total: int) -> tuple[int, str]:
    """The window that takes the median time from its first arrival to its last finish."""
    starts = np.arange(0, total - _ROWS + 1, _ROWS)
    why = "a typical stretch"
    if any(shown.is_overloaded for shown in runs):
        # Later on, an overloaded run's rows would be all queue.
        starts, why = starts[1:6], "an early stretch"
    spans = []
    for shown in runs:
        requests = shown.run.requests.iloc[starts[0] : starts[-1] + _ROWS]
        windows = requests.groupby(requests["id"] // _ROWS)
        spans.append(windows["finish_s"].max() - windows["arrival_s"].min())
    longest = pd.concat(spans, axis="columns").max(axis="columns").dropna().sort_values(kind="stable")
    if longest.empty:
        return min(int(runs[0].measured["id"].iloc[0]), total - _ROWS), "the first that were served"
    return int(longest.index[(len(longest) - 1) // 2]) * _ROWS, why


def _whole_batches(shown: Shown, ids: range, total: int) -> range:
    """The window moved to start and end with a batch, where that keeps it short."""
    phases = shown.run.phases
    near = phases[
        phases["id"].between(ids.start - _MAX_ROWS, ids.stop + _MAX_ROWS) & (phases["phase"] == "prefill")
    ]
    edges = np.sort(near.groupby(["replica", "start_s"])["id"].min().to_numpy())
    earlier = edges[edges <= ids.start]
    first = int(earlier[-1]) if len(earlier) else ids.start
    later = edges[(edges >= first + _ROWS * 3 // 4) & (edges <= first + _MAX_ROWS)]
    last = int(later[np.abs(later - first - _ROWS).argmin()]) if len(later) else first + _ROWS
    return range(first, min(last, total))
