"""The main figures against one swept key, with confidence bands."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from simkit.experiments.plots.chart import Chart, panels
from simkit.experiments.plots.figures import figures, is_latency, telling, throughput_of
from simkit.experiments.plots.sweeps.grid import Line, Sweep, frame_metrics
from simkit.experiments.plots.view import View

_CANDIDATES = (
    "request_goodput", "median_ttft_ms", "p99_ttft_ms", "median_tpot_ms", "p99_max_itl_ms", "p99_e2el_ms",
    "slot_efficiency", "kv_efficiency", "preemptions",
)  # fmt: skip


def draw(view: View, position: int) -> Chart | None:
    """Against the key at this position among those that take more than one value."""
    sweep = Sweep(view)
    if position >= len(sweep.keys):
        return None
    along = sweep.keys[position]
    lines, legend, held = sweep.lines_along(along)
    rows = pd.concat([line.rows for line in lines])
    names = telling(view, rows, [throughput_of(rows), *_CANDIDATES], 6)
    if not names:
        return None
    columns = 2 if len(names) == 4 else 3
    figure, grid = panels(len(names), columns, 1.95 if len(names) > 3 else 2.5, sharex=True)
    for axes, name in zip(grid, names, strict=True):
        for line in lines:
            _draw_line(axes, line, name)
    legend += frame_metrics(view, grid, names, rows)
    for axes in grid[-columns:]:
        along.mark(axes)
    notes = [
        f"Bands are 95% confidence intervals over {view.results.repeats} repeats."
        if view.results.repeats > 1
        else "",
        "Latency axes are logarithmic." * any(map(is_latency, names)),
        "A level line without points is a policy that the key does not sweep."
        if rows["place"].isna().any()
        else "",
        held,
    ]
    return Chart(figure, f"Sweep of {along.title}", notes, legend)


def _draw_line(axes: Axes, line: Line, name: str) -> None:
    values, half = figures(line.rows, name)
    places = line.rows["place"]
    band: dict[str, Any] = {"color": line.look.color, "alpha": 0.18, "linewidth": 0}
    if places.notna().any():
        line.trace(axes, places, values)
        if half.any():
            axes.fill_between(places, values - half, values + half, **band)
    elif pd.notna(value := values.iloc[0]):
        axes.axhline(value, color=line.look.color, linestyle=line.dashes, linewidth=1.3)
        axes.axhspan(value - half.iloc[0], value + half.iloc[0], **band)
        if line.rows["overloaded"].iloc[0]:
            at_edge: dict[str, Any] = {
                "transform": axes.get_yaxis_transform(),
                "markerfacecolor": "white",
                "clip_on": False,
            }
            axes.plot(1, value, line.look.marker, color=line.look.color, **at_edge)
