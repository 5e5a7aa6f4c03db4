"""The load on each replica of a fleet."""

import numpy as np
from matplotlib.ticker import FuncFormatter

from simkit.experiments.plots.chart import Chart, Legend, panels
from simkit.experiments.plots.style import MUTED, Fill, percent_axis, plain_axis, short_number
from simkit.experiments.plots.view import View

_COLUMNS = {
    "requests": "Requests",
    "prefill_tokens": "Prompt tokens computed",
    "output_tokens": "Output tokens",
    "busy_share": "Time busy",
    "cached_tokens": "Tokens from the prefix cache",
    "preemptions": "Preemptions",
}
_PREFILL_HATCH = "/////"
_MAX_BARS = 40
"""Beyond this many in a panel, points take the place of bars."""


def draw(view: View) -> Chart | None:
    runs = [shown for shown in view.served if len(shown.run.replicas) > 1]
    if not runs:
        return None
    names = [name for name in _COLUMNS if any(shown.run.replicas[name].any() for shown in runs)]
    size = max(len(shown.run.replicas) for shown in runs)
    has_bars = size * len(runs) <= _MAX_BARS
    figure, grid = panels(len(names), 2, 1.9, sharex=True)
    width = 0.8 / len(runs)
    for axes, name in zip(grid, names, strict=True):
        for index, shown in enumerate(runs):
            replicas, (color, marker) = shown.run.replicas, shown.look
            is_prefill = replicas["role"] == "prefill"
            places = replicas["replica"] + (index + 0.5) * width - 0.4
            if has_bars:
                hatches = list(np.where(is_prefill, _PREFILL_HATCH, ""))
                axes.bar(
                    places,
                    replicas[name],
                    width,
                    color=color,
                    hatch=hatches,
                    edgecolor="white",
                    linewidth=0.3,
                )
            else:
                axes.scatter(
                    places,
                    replicas[name],
                    12,
                    np.where(is_prefill, "white", color),
                    marker=marker,
                    edgecolors=color,
                )
        axes.set(title=_COLUMNS[name], ylim=(0, 1.05 if name == "busy_share" else axes.dataLim.y1 * 1.08))
        axes.grid(False, axis="x")
        plain_axis(axes.xaxis, 10, whole=True)
        plain_axis(axes.yaxis, 4, whole=name != "busy_share")
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: short_number(value)))
        if name == "busy_share":
            percent_axis(axes.yaxis)
    for axes in grid[-2:]:
        axes.set(xlabel="Replica", xlim=(-0.6, size - 0.4))
    legend: Legend = [(Fill(shown.look.color).swatch(), shown.name()) for shown in runs]
    if any((shown.run.replicas["role"] == "prefill").any() for shown in runs):
        legend.append((Fill(MUTED, _PREFILL_HATCH).swatch(), "prefill pool (hatched or hollow)"))
    return Chart(
        figure,
        "Load per replica",
        ["Totals over the run, for runs with more than one replica.", view.note_on_served],
        legend,
    )
