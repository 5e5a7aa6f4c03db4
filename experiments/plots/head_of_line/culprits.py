"""Marks the worst points of a panel and names their culprits in a strip above the data."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from simkit.core.run import Run
from simkit.experiments.explain.gaps import other_prompts
from simkit.experiments.explain.wording import count, duration
from simkit.experiments.plots.series import time_bins
from simkit.experiments.plots.style import INK, MUTED, log_axis, plain_axis
from simkit.experiments.plots.view import Shown

_LEADER = {
    "arrowstyle": "-",
    "color": MUTED,
    "linewidth": 0.5,
    "shrinkA": 0,
    "shrinkB": 2,
    "relpos": (0.5, 0),
}


class Mark(NamedTuple):
    time_s: float
    seconds: float
    culprit: str


def worst_points(points: pd.DataFrame, by: str, least: float) -> list[dict[Any, Any]]:
    """The highest point above `least` in each third of the run, worst first, and one per culprit."""
    third = (points["start_s"] - points["start_s"].min()) * 2.999 // (np.ptp(points["start_s"]) or 1)
    worst = points.loc[points[by].groupby(third).idxmax()].sort_values(by, ascending=False)
    is_repeat = worst["culprit_id"].duplicated() & worst["culprit_id"].notna()
    return worst[(worst[by] >= least) & ~is_repeat].to_dict("records")


def prompt_of(run: Run, culprit: int, start_s: float, end_s: float) -> str:
    tokens = run.requests["prompt_tokens"].iloc[culprit]
    if others := other_prompts(run, culprit, start_s, end_s):
        return f"request {culprit} ({tokens:,} tokens) +{count(len(others), 'other')}"
    return f"request {culprit}, {tokens:,}-token prompt"


def frame(
    grid: Sequence[Axes], runs: Sequence[Shown], low_s: float, high_s: float, marks: Sequence[Sequence[Mark]]
) -> None:
    """Scale the panels' shared axes with room at the top, and name each panel's marks there."""
    headroom = max(high_s / low_s, 2) ** 0.3 if any(marks) else 1
    log_axis(grid[0].yaxis, low_s / max(high_s / low_s, 1) ** 0.03, high_s * headroom, ticks=5, seconds=True)
    ends = np.concatenate([time_bins(shown.run, 1) for shown in runs])
    grid[0].set_xlim(ends.min() - np.ptp(ends) / 100, ends.max() + np.ptp(ends) / 100)
    is_wide = grid[0].get_gridspec().ncols == 1  # type: ignore[union-attr]
    plain_axis(grid[0].xaxis, 10 if is_wide else 5)
    for axes, own in zip(grid, marks, strict=True):
        _name(axes, sorted(own if is_wide else own[:1]), width=0.33 if is_wide else 0.72)


def _name(axes: Axes, marks: Sequence[Mark], width: float) -> None:
    """Each name takes `width` of the panel, as near above its point as its neighbours allow."""
    left_s, right_s = axes.get_xlim()
    place = -width / 2
    for index, mark in enumerate(marks):
        above = (mark.time_s - left_s) / (right_s - left_s)
        place = min(max(above, place + width), 1 - width * (len(marks) - index - 0.5))
        point = (mark.time_s, mark.seconds)
        axes.plot(*point, "o", markersize=4.5, markerfacecolor="none", markeredgecolor=INK, mew=0.8)
        text = f"{duration(mark.seconds)}: {mark.culprit}"
        name = axes.annotate(text, point, (place, 0.99), textcoords="axes fraction", arrowprops=_LEADER)
        name.set(ha="center", va="top", size=7, in_layout=False)
