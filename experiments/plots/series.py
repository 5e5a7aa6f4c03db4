"""Reduces a run's rows to a bounded number of points, so that a long run draws quickly."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from simkit.core.run import Run
from simkit.core.workload import Floats


def time_bins(run: Run, count: int) -> Floats:
    """Edges of equal bins, from the first arrival to the end of the last step."""
    end_s = (run.steps["start_s"] + run.steps["duration_s"]).max()
    return np.linspace(run.requests["arrival_s"].min(), end_s, count + 1)


def mean_level(start_s: ArrayLike, end_s: ArrayLike, height: ArrayLike, edges: Floats) -> Floats:
    """The time-weighted mean, in each bin, of a sum of intervals that each have a height."""
    heights = np.broadcast_to(np.asarray(height, float), np.shape(start_s))
    times = np.concatenate([np.asarray(start_s, float), np.asarray(end_s, float)])
    if not len(times):
        return np.zeros(len(edges) - 1)
    order = np.argsort(times, kind="stable")
    level = np.cumsum(np.concatenate([heights, -heights])[order])
    area = np.concatenate([[0], np.cumsum(level[:-1] * np.diff(times[order]))])
    means: Floats = np.diff(np.interp(edges, times[order], area)) / np.diff(edges)
    return means


def thin(
    x: "pd.Series[float]", y: "pd.Series[float]", columns: int = 500, rows: int = 70
) -> "pd.Series[bool]":
    """Which points to draw: one per cell of a grid that is finer than a marker, with y on a log scale."""
    cells = pd.DataFrame({"x": _cell(x, columns), "y": _cell(pd.Series(np.log(y), y.index), rows)})
    return ~cells.duplicated() | (y == y.max())


def _cell(values: "pd.Series[float]", count: int) -> "pd.Series[float]":
    return ((values - values.min()) * count / ((values.max() - values.min()) or 1)).round()
