"""Slot, padding and KV efficiency, and the GPU's utilisation, run by run."""

from typing import Any

import pandas as pd

from simkit.experiments.explain.wording import percent
from simkit.experiments.plots.chart import Chart, panels
from simkit.experiments.plots.stacks import BAR_HEIGHT
from simkit.experiments.plots.style import INK, percent_axis
from simkit.experiments.plots.view import View, name_rows, rows_height

_FIGURES = {
    "slot_efficiency": ("Slot efficiency", "of output slots"),
    "padding_efficiency": ("Padding efficiency", "of prompt slots"),
    "kv_efficiency": ("KV efficiency", "of allocated KV"),
    "flop_utilization": ("FLOP use", "of peak FLOP/s"),
    "bandwidth_utilization": ("Bandwidth use", "of peak bytes/s"),
}


def draw(view: View) -> Chart | None:
    runs = view.shown
    rows = view.summary.set_index("run").loc[[shown.label for shown in runs]]
    names = [name for name in _FIGURES if rows[name].notna().any()]
    if not names or not view.served:
        return None
    figure, grid = panels(len(names), len(names), rows_height(runs) + 0.2, sharex=True)
    for axes, name in zip(grid, names, strict=True):
        shares = rows[name].astype(float)
        errors = rows.get(f"{name}_ci95", pd.Series(0.0, rows.index)).astype(float).fillna(0)
        colors = [shown.look.color for shown in runs]
        whiskers: dict[str, Any] = (
            {"xerr": errors, "ecolor": INK, "error_kw": {"linewidth": 0.8}} if errors.any() else {}
        )
        axes.barh(range(len(runs)), shares, BAR_HEIGHT, color=colors, **whiskers)
        for row, (share, error) in enumerate(zip(shares, errors, strict=True)):
            if pd.notna(share):
                axes.text(share + error + 0.03, row, percent(share), va="center", size=7.5)
        axes.set(
            title=_FIGURES[name][0], xlabel=_FIGURES[name][1], xlim=(0, 1.35), xticks=(0, 0.5, 1), yticks=[]
        )
        axes.set_ylim(len(runs) - 0.5, -0.5)
        axes.spines["bottom"].set_bounds(0, 1)
        percent_axis(axes.xaxis)
    name_rows(grid[0], runs)
    grid[0].grid(False, axis="y")
    notes = [
        "An efficiency is the share that held real tokens.",
        "Whiskers are 95% confidence intervals." if view.results.repeats > 1 else "",
        view.note,
    ]
    return Chart(figure, "Efficiency by policy", notes)
