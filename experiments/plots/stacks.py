"""Stacked bars, one per run."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from simkit.experiments.explain.wording import percent
from simkit.experiments.plots.chart import Chart, Legend, panels
from simkit.experiments.plots.style import INK, Fill, percent_axis
from simkit.experiments.plots.view import View, name_rows, rows_height

BAR_HEIGHT = 0.7
VISIBLE = 0.002
"""A part below this share of every bar gets no place in the legend."""


def stack(axes: Axes, shares: pd.DataFrame, fills: Mapping[str, Fill], least_labelled: float) -> None:
    """`shares` has a row per bar and a column per part."""
    lefts = shares.cumsum(axis="columns") - shares
    for part in shares.columns[shares.max() > 0]:
        fill = fills[part]
        rows = np.flatnonzero(shares[part] > 0)
        widths, starts = shares[part].to_numpy()[rows], lefts[part].to_numpy()[rows]
        axes.barh(rows, widths, BAR_HEIGHT, starts, **fill.paint)
        red, green, blue = to_rgb(fill.color)
        ink = INK if 0.3 * red + 0.59 * green + 0.11 * blue > 0.52 else "white"
        backing = {"facecolor": fill.color, "linewidth": 0, "pad": 2} if fill.hatch else None
        for row, left, share in zip(rows.tolist(), starts, widths, strict=True):
            if share >= least_labelled:
                place = (left + share / 2, row)
                axes.text(*place, percent(share), ha="center", va="center", size=7.5, color=ink, bbox=backing)
    axes.set(xlim=(0, 1), ylim=(len(shares) - 0.5, -0.5), yticks=[])
    axes.grid(False)
    percent_axis(axes.xaxis)


def ledger_shares(view: View, ledger: str) -> pd.DataFrame:
    """A row per served run, and a column per item."""
    tables = [shown.run.ledgers for shown in view.served]
    return pd.DataFrame([rows[rows["ledger"] == ledger].set_index("item")["share"] for rows in tables])


def ledger_chart(
    view: View,
    wholes: Mapping[str, pd.DataFrame],
    items: Mapping[str, tuple[str, Fill]],
    title: str,
    note: str,
) -> Chart:
    """A panel for each table of shares, by its axis label. `items` gives each item its words and its fill."""
    figure, grid = panels(len(wholes), 2, rows_height(view.served))
    for axes, (label, shares) in zip(grid, wholes.items(), strict=True):
        stack(axes, shares, {item: fill for item, (_, fill) in items.items()}, 0.045 * len(wholes))
        axes.set_xlabel(label)
    name_rows(grid[0], view.served)
    largest = pd.concat(wholes.values()).max()
    legend: Legend = [
        (fill.swatch(), words) for item, (words, fill) in items.items() if largest.get(item, 0) >= VISIBLE
    ]
    return Chart(figure, title, [note, view.note_on_served], legend)
