"""The causes of latency, stacked for the median and for the tail."""

import pandas as pd

from simkit.core.causes import CAUSES
from simkit.experiments.explain.tail import mean_causes, slowest, typical
from simkit.experiments.explain.wording import duration
from simkit.experiments.plots.chart import Chart, Legend, panels
from simkit.experiments.plots.stacks import VISIBLE, stack
from simkit.experiments.plots.style import CAUSE_FILLS
from simkit.experiments.plots.view import View, name_rows, rows_height

_GROUPS = {"Median requests (middle tenth)": typical, "Tail (slowest 1%)": slowest}


def draw(view: View) -> Chart | None:
    runs = view.served
    if not runs:
        return None
    figure, grid = panels(2, 2, rows_height(runs) + 0.2)
    visible: set[str] = set()
    for axes, (title, choose) in zip(grid, _GROUPS.items(), strict=True):
        seconds = pd.DataFrame([mean_causes(choose(shown.measured, "e2el_ms")) for shown in runs])
        totals = seconds.sum(axis="columns")
        shares = seconds.div(totals, axis="index").fillna(0)
        # Shares, since one overloaded run would flatten all others on an axis of seconds.
        stack(axes, shares, CAUSE_FILLS, least_labelled=0.095)
        for row, total in enumerate(totals):
            axes.text(1.02, row, duration(total), va="center", size=8, weight="bold")
        axes.set(title=title, xlabel="Share of end-to-end latency")
        visible |= set(shares.columns[shares.max() >= VISIBLE])
    name_rows(grid[0], runs)
    legend: Legend = [
        (CAUSE_FILLS[cause].swatch(), words) for cause, words in CAUSES.items() if cause in visible
    ]
    notes = [
        "The parts add up to the mean end-to-end latency, which stands beside each bar.",
        view.note_on_served,
    ]
    return Chart(figure, "What requests spend their time on", notes, legend)
