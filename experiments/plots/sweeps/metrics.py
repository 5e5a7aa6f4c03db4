"""The main figures against one swept key, with confidence bands."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from simkit.experiments.plots.chart import Chart, panels
from simkit.experiments.plots.sweeps.grid import METRICS, Line, Sweep, drawable, figures, frame_metrics
from simkit.experiments.plots.view import View


def draw(view: View, position: int) -> Chart | None:
    """Against the key at this position among those that take more than one value."""
    sweep = Sweep(view)
    if position >= len(sweep.keys):
        return None
    along = sweep.keys[position]
    lines, legend, held = sweep.lines_along(along)
    rows = pd.concat([line.rows for line in lines])
    names = _telling(rows)
    if not names:
        return None
    figure, grid = panels(len(names), 3, 1.95, sharex=True)
    for axes, name in zip(grid, names, strict=True):
        for line in lines:
            _draw_line(axes, line, name)
    legend += frame_metrics(view, grid, names, rows)
    for axes in grid[-3:]:
        along.mark(axes)
    notes = [
        f"Bands are 95% confidence intervals over {view.results.repeats} repeats."
        if view.results.repeats > 1
        else "",
        "Latency axes are logarithmic.",
        "A level line without points is a policy that the key does not sweep."
        if rows["place"].isna().any()
        else "",
        held,
    ]
    return Chart(figure, f"Sweep of {along.title}", notes, legend)


def _telling(rows: pd.DataFrame) -> list[str]:
    """The metrics that say something here, less one if that saves a row of panels."""
    names = list(drawable(rows, list(METRICS)))
    if "request_goodput" in names and rows["request_goodput"].equals(rows["request_throughput"]):
        names.remove("request_goodput")
    names = [
        name
        for name in names
        if not name.endswith("efficiency") or rows[name].max() - rows[name].min() > 0.01
    ]
    if len(names) > 3 and len(names) % 3 == 1 and "median_e2el_ms" in names:
        names.remove("median_e2el_ms")
    return names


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
