"""What a sweep trades: latency against throughput or, if that hardly moves, one latency against another."""

import pandas as pd

from simkit.experiments.plots.chart import Chart, name_points, panels
from simkit.experiments.plots.figures import (
    drawable,
    figures,
    is_latency,
    telling,
    throughput_of,
    title,
    varies,
)
from simkit.experiments.plots.style import fit
from simkit.experiments.plots.sweeps.grid import Sweep, frame_metrics, scale_metric
from simkit.experiments.plots.view import View

_LATENCIES = ("p99_ttft_ms", "median_tpot_ms", "p99_max_itl_ms", "p99_e2el_ms")
_MAX_NAMED_LINES = 2
_WIDE_ENOUGH = 1.25
"""Throughput that varies by less would draw an upright line."""


def draw(view: View) -> Chart | None:
    sweep = Sweep(view)
    if not sweep.keys:
        return None
    along = sweep.main_key
    lines, legend, held = sweep.lines_along(along)
    rows = pd.concat([line.rows for line in lines])
    names = [name for name in telling(view, rows, _LATENCIES, 3) if is_latency(name)]
    names = names or drawable(rows, _LATENCIES)[:3]
    if not names:
        return None
    across = throughput_of(rows)
    if len(names) > 1 and not varies(rows, across, _WIDE_ENOUGH):
        across = names.pop()
    figure, grid = panels(len(names), 3, 2.6 if len(names) > 1 else 3.4, sharex=True)
    for axes, name in zip(grid, names, strict=True):
        for line in lines:
            (x, x_half), (y, y_half) = figures(line.rows, across), figures(line.rows, name)
            if view.results.repeats > 1:
                axes.errorbar(x, y, y_half, x_half, "none", ecolor=line.look.color, elinewidth=0.7, alpha=0.6)
            line.trace(axes, x, y)
        axes.set_xlabel(title(across))
    bounds = frame_metrics(view, grid, names, rows)
    for axes in grid:
        bounds = scale_metric(view, axes.xaxis, across, rows) or bounds
    swept = rows[rows[along.name].notna()]
    texts = [fit(text, 12) for text in swept[along.name]]
    for axes, name in zip(grid, names if len(lines) <= _MAX_NAMED_LINES else (), strict=False):
        name_points(axes, list(zip(figures(swept, across)[0], figures(swept, name)[0], texts, strict=True)))
    notes = [
        f"Down and to the {'left' if is_latency(across) else 'right'} is better.",
        f"Each line follows {along.title}.",
        "Throughput is nearly the same in all runs." * is_latency(across),
        "Whiskers are 95% confidence intervals." * (view.results.repeats > 1),
        held,
    ]
    heading = "One latency against another" if is_latency(across) else "Throughput against latency"
    return Chart(figure, heading, notes, legend + bounds)
