"""A panel for each figure, with a bar for each run."""

from collections.abc import Mapping

import pandas as pd

from simkit.experiments.plots.chart import Chart, Legend, panels
from simkit.experiments.plots.figures import bound_on, figures, is_share, title, words
from simkit.experiments.plots.stacks import BAR_HEIGHT
from simkit.experiments.plots.style import GUIDE, INK, fit, key
from simkit.experiments.plots.view import View, name_rows, rows_height

_MAX_COLUMNS = 5
_ROOM_FOR_LABEL = 1.5


def bar_panels(view: View, headings: Mapping[str, str], heading: str, note: str) -> Chart:
    """`headings` has each figure's title, or nothing for its usual one."""
    runs, rows = view.shown, view.shown_rows
    columns = len(headings) if len(headings) <= _MAX_COLUMNS else 3
    figure, grid = panels(len(headings), columns, rows_height(runs) - 0.1)
    legend: Legend = []
    backing = {"facecolor": "white", "linewidth": 0, "pad": 0.8}
    for axes, (name, own_title) in zip(grid, headings.items(), strict=True):
        (values, halves), bound = figures(rows, name), bound_on(view, name)
        axes.barh(range(len(runs)), values.fillna(0), BAR_HEIGHT, color=[shown.look.color for shown in runs])
        if halves.any():
            axes.errorbar(values, range(len(runs)), xerr=halves, fmt="none", ecolor=INK, elinewidth=0.8)
        longest = 1 if is_share(name) else max((values + halves).max(), bound)
        for row, (value, half) in enumerate(zip(values, halves, strict=True)):
            place, text = (0, "none") if pd.isna(value) else (value + half, words(name, value))
            axes.text(place + 0.04 * longest, row, text, va="center", size=8, bbox=backing)
        if bound:
            axes.axvline(bound, **GUIDE)
            legend = [(key(**GUIDE), "SLO")]
        axes.set_title(fit(own_title or title(name), 100 // columns - 4, 2))
        # Every bar has its figure, so an axis would add nothing.
        axes.set(xlim=(0, longest * _ROOM_FOR_LABEL), ylim=(len(runs) - 0.5, -0.5), xticks=[], yticks=[])
        axes.spines["bottom"].set_visible(False)
    for axes in grid[::columns]:
        name_rows(axes, runs)
        axes.tick_params(axis="y", length=0)  # the bars have the colours
        axes.grid(False)
    whiskers = "Whiskers are 95% confidence intervals." * (view.results.repeats > 1)
    return Chart(figure, heading, [note, whiskers, view.note], legend)
