"""Stacked bars, one per run."""

from collections.abc import Mapping, Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from simkit.experiments.plots.chart import Chart, Legend, panels
from simkit.experiments.plots.style import INK, Fill, percent_axis
from simkit.experiments.plots.view import Shown, View, name_rows, rows_height

BAR_HEIGHT = 0.7
VISIBLE = 0.002
"""A part below this share of every bar gets no place in the legend."""


def stack(axes: Axes, shares: pd.DataFrame, fills: Mapping[str, Fill], least_labelled: float) -> None:
    """`shares` has a row per bar and a column per part."""
    lefts = shares.cumsum(axis="columns") - shares
    for part in shares.columns[shares.max() > 0]:
        fill = fills[part]
        axes.barh(range(len(shares)), shares[part], BAR_HEIGHT, lefts[part], **fill.paint)
        red, green, blue = to_rgb(fill.color)
        ink = INK if 0.3 * red + 0.59 * green + 0.11 * blue > 0.52 else "white"
        backing = {"facecolor": fill.color, "linewidth": 0, "pad": 1.2} if fill.hatch else None
        for row, (left, share) in enumerate(zip(lefts[part], shares[part], strict=True)):
            if share >= least_labelled:
                place = (left + share / 2, row)
                axes.text(*place, f"{share:.0%}", ha="center", va="center", size=7.5, color=ink, bbox=backing)
    axes.set_xlim(0, 1)
    axes.grid(False)
    percent_axis(axes.xaxis)


def ledger_chart(
    view: View, ledger: str, items: Mapping[str, tuple[str, Fill]], title: str, whole: str, note: str
) -> Chart | None:
    """`items` gives each item of the ledger its words and its fill."""
    runs: Sequence[Shown] = [shown for shown in view.served if _shares(shown, ledger).sum() > 0]
    if not runs:
        return None
    shares = pd.DataFrame([_shares(shown, ledger) for shown in runs]).reindex(columns=list(items)).fillna(0)
    figure, [axes] = panels(1, 1, rows_height(runs))
    stack(axes, shares, {item: fill for item, (_, fill) in items.items()}, least_labelled=0.04)
    name_rows(axes, runs)
    axes.set_xlabel(f"Share of {whole}")
    legend: Legend = [
        (fill.swatch(), words) for item, (words, fill) in items.items() if shares[item].max() >= VISIBLE
    ]
    return Chart(figure, title, [note, view.note_on_served], legend)


def _shares(shown: Shown, ledger: str) -> "pd.Series[float]":
    rows = shown.run.ledgers[shown.run.ledgers["ledger"] == ledger]
    return rows["share"].set_axis(rows["item"].astype(str))
