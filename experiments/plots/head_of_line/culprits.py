"""Marks the worst points of a panel and names their culprits in a strip above the data."""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd
from matplotlib.axes import Axes

from simkit.experiments.plots.style import INK, MUTED, log_axis, plain_axis

_CANDIDATES = 200


class Mark(NamedTuple):
    time_s: float
    seconds: float
    text: str


def worst_points(points: pd.DataFrame, by: str, least: float, most: int = 3) -> pd.DataFrame:
    """The highest points above `least`, one per culprit."""
    return points[points[by] >= least].nlargest(_CANDIDATES, by).drop_duplicates("culprit_id").head(most)


def frame(grid: Sequence[Axes], low_s: float, high_s: float, marks: Sequence[Sequence[Mark]]) -> None:
    """Scale the panels' shared axes with room at the top, and name each panel's marks there."""
    headroom = max(high_s / low_s, 2) ** 0.3 if any(marks) else 1
    log_axis(grid[0].yaxis, low_s, high_s * headroom, ticks=5, seconds=True)
    is_wide = grid[0].get_gridspec().ncols == 1  # type: ignore[union-attr]
    plain_axis(grid[0].xaxis, 10 if is_wide else 5)
    for axes, own in zip(grid, marks, strict=True):
        _name(axes, sorted(own if is_wide else own[:1]), width=0.3 if is_wide else 0.64)


def _name(axes: Axes, marks: Sequence[Mark], width: float) -> None:
    """Each name takes `width` of the panel, as near above its point as its neighbours allow."""
    left_s, right_s = axes.get_xlim()
    place = -width / 2
    for index, mark in enumerate(marks):
        above = (mark.time_s - left_s) / (right_s - left_s)
        place = min(max(above, place + width), 1 - width * (len(marks) - index - 0.5))
        point = (mark.time_s, mark.seconds)
        axes.plot(*point, "o", markersize=6, markerfacecolor="none", markeredgecolor=INK, markeredgewidth=0.8)
        leader = {
            "arrowstyle": "-",
            "color": MUTED,
            "linewidth": 0.5,
            "shrinkA": 0,
            "shrinkB": 3,
            "relpos": (0.5, 0),
        }
        name = axes.annotate(
            mark.text,
            point,
            (place, 0.99),
            textcoords="axes fraction",
            ha="center",
            va="top",
            size=7,
            arrowprops=leader,
        )
        name.set_in_layout(False)
