"""Heat maps of the main figures over two swept keys."""

from itertools import combinations

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm, Normalize
from matplotlib.ticker import NullLocator

from simkit.experiments.plots.chart import Chart, Legend, panels
from simkit.experiments.plots.figures import (
    figures,
    is_latency,
    is_less_better,
    telling,
    throughput_of,
    title,
    words,
)
from simkit.experiments.plots.style import INK, fit, key
from simkit.experiments.plots.sweeps.grid import Sweep, SweptKey, value_text
from simkit.experiments.plots.view import View

_CANDIDATES = ("median_ttft_ms", "p99_ttft_ms", "p99_max_itl_ms", "p99_e2el_ms")
_MAX_POLICIES = 4
_MAX_NUMBERED = (6, 8)
"""Columns and rows of cells up to which each has room for its figure."""


def draw(view: View) -> Chart | None:
    sweep = Sweep(view)
    for pair in combinations(sweep.keys, 2):
        rows, held = sweep.hold(pair)
        rows = rows.dropna(subset=[swept.name for swept in pair])
        if len(rows):
            across, up = sorted(pair, key=lambda swept: len(swept.values))
            return _draw(view, rows, across, up, held)
    return None


def _draw(view: View, rows: pd.DataFrame, across: SweptKey, up: SweptKey, held: str) -> Chart | None:
    everyone = list(rows["policy"].unique())
    policies = everyone[:_MAX_POLICIES]
    rows = rows[rows["policy"].isin(policies)]
    names = telling(view, rows, [throughput_of(rows), *_CANDIDATES], 3)[:3]
    if not names:
        return None
    height = float(np.clip(0.75 + 0.24 * len(up.values), 1.6, 2.7))
    figure, grid = panels(len(policies) * len(names), len(names), height)
    for column, name in enumerate(names):
        colors = _colors(rows, name)
        for row, policy in enumerate(policies):
            axes = grid[row * len(names) + column]
            _paint(axes, rows[rows["policy"] == policy], name, across, up, colors)
            axes.set_title(f"{fit(policy, 30)}\n{title(name)}")
            axes.set(xlabel=across.title, ylabel=fit(up.title, int(height * 12), 2) if column == 0 else "")
    legend: Legend = [(key(marker="x", linestyle="", markersize=4), "overloaded")] * rows[
        "overloaded"
    ].any().item()
    notes = [
        "Lighter is better.",
        "Each column of panels has one colour scale." if len(policies) > 1 else "",
        held,
        f"Showing the first {_MAX_POLICIES} of {len(everyone)} policies."
        if len(everyone) > _MAX_POLICIES
        else "",
    ]
    return Chart(
        figure, f"Heat maps of {fit(across.short_name, 32)} and {fit(up.short_name, 32)}", notes, legend
    )


def _colors(rows: pd.DataFrame, name: str) -> ScalarMappable:
    values = figures(rows, name)[0]
    # Wide enough that a difference of no account does not span the whole scale.
    low = values[values > 0].min()
    high = max(values.max(), low * 1.1)
    norm = (LogNorm if is_latency(name) else Normalize)(low, high)
    return ScalarMappable(norm, colormaps["cividis_r" if is_less_better(name) else "cividis"])


def _paint(
    axes: Axes, rows: pd.DataFrame, name: str, across: SweptKey, up: SweptKey, colors: ScalarMappable
) -> None:
    places = []
    for axis, swept, most, width in ((axes.xaxis, across, 6, 7), (axes.yaxis, up, 9, 14)):
        texts = [value_text(value) for value in (sorted(swept.values) if swept.is_numeric else swept.values)]
        places.append(rows[swept.name].map(texts.index).to_numpy(int))
        chosen = range(0, len(texts), 1 + (len(texts) - 1) // most)
        axis.set_ticks(chosen, [fit(texts[at], max(width, 30 // len(chosen)), 2) for at in chosen])
    values = figures(rows, name)[0].to_numpy()
    cells = np.full((len(up.values), len(across.values)), np.nan)
    cells[places[1], places[0]] = values
    axes.imshow(colors.to_rgba(cells), aspect="auto", interpolation="nearest", origin="lower")
    axes.grid(False)
    is_numbered = len(across.values) <= _MAX_NUMBERED[0] and len(up.values) <= _MAX_NUMBERED[1]
    is_light = colors.to_rgba(np.ma.masked_invalid(values))[:, 1] > 0.5
    inks = np.where(is_light | np.isnan(values), INK, "white")
    if is_numbered:
        for x, y, value, ink in zip(*places, values, inks, strict=True):
            if not np.isnan(value):
                axes.text(
                    x,
                    y,
                    words(name, value),
                    ha="center",
                    va="center",
                    size=7 if len(across.values) < 6 else 6,
                    color=ink,
                )
    else:
        bar = axes.figure.colorbar(colors, ax=axes, pad=0.03, aspect=14)
        ends = (colors.norm.vmin or 0, colors.norm.vmax or 0)
        ticks = (np.geomspace if is_latency(name) else np.linspace)(*ends, 4)
        bar.set_ticks(list(ticks), labels=[words(name, tick) for tick in ticks])
        bar.ax.yaxis.set_minor_locator(NullLocator())
    overloaded = rows["overloaded"].to_numpy()
    corner = 0.4 if is_numbered else 0
    x, y = places[0][overloaded] + corner, places[1][overloaded] + 0.65 * corner
    axes.scatter(x, y, 10, list(inks[overloaded]), marker="x", linewidths=0.8)
