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
    first, why = _telling_start(runs, total)
    ids = range(first, first + _ROWS)
    return Window(_whole_batches(lockstep[0], ids, total) if lockstep else ids, why)


def _telling_start(runs: Sequence[Shown], total: int) -> tuple[int, str]:
    """Where requests come close enough together to share batches, and take neither long nor short."""
    tables = [shown.run.requests.iloc[: total - total % _ROWS] for shown in runs]
    windows = [requests.groupby(requests["id"] // _ROWS) for requests in tables]
    spans = [window["finish_s"].max() - window["arrival_s"].min() for window in windows]
    longest = pd.concat(spans, axis="columns").max(axis="columns").dropna()
    if longest.empty:
        return total - _ROWS, "the last of the run"
    arriving = (windows[0]["arrival_s"].max() - windows[0]["arrival_s"].min())[longest.index]
    if any(shown.is_overloaded for shown in runs) or not arriving.any():
        # Later on, the rows would be all queue.
        chosen, why = longest.head(5 if arriving.any() else 1), "an early stretch"
    else:
        chosen, why = longest[arriving <= arriving.quantile(0.1)], "a busy stretch"
    return int(chosen.sort_values(kind="stable").index[(len(chosen) - 1) // 2]) * _ROWS, why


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
