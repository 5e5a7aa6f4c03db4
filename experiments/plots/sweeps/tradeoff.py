"""Throughput against latency over a sweep."""

import pandas as pd

from simkit.experiments.explain.comparison import LOAD_KEYS
from simkit.experiments.plots.chart import Chart, name_points, panels
from simkit.experiments.plots.style import fit, plain_axis
from simkit.experiments.plots.sweeps.grid import METRICS, Sweep, drawable, figures, frame_metrics
from simkit.experiments.plots.view import View

_LATENCIES = ("p99_ttft_ms", "p99_max_itl_ms", "p99_e2el_ms")
_MAX_NAMED_LINES = 2


def draw(view: View) -> Chart | None:
    sweep = Sweep(view)
    if not sweep.keys:
        return None
    # The load if it is swept, else an option that the user can tune.
    along = min(
        sweep.keys, key=lambda swept: (not swept.name.endswith(LOAD_KEYS), not swept.name.startswith("polic"))
    )
    lines, legend, held = sweep.lines_along(along)
    rows = pd.concat([line.rows for line in lines])
    names = list(drawable(rows, _LATENCIES))
    if not names:
        return None
    figure, grid = panels(len(names), 3, 2.6, sharex=True)
    for axes, name in zip(grid, names, strict=True):
        for line in lines:
            (x, x_half), (y, y_half) = figures(line.rows, "output_throughput"), figures(line.rows, name)
            if view.results.repeats > 1:
                axes.errorbar(x, y, y_half, x_half, "none", ecolor=line.look.color, elinewidth=0.7, alpha=0.6)
            line.trace(axes, x, y)
        axes.set_xlabel(METRICS["output_throughput"])
    legend += frame_metrics(view, grid, names, rows)
    grid[0].set_xlim(0, rows["output_throughput"].max() * 1.08)
    plain_axis(grid[0].xaxis, 5)
    swept = rows[rows[along.name].notna()]
    for axes, name in zip(grid, names if len(lines) <= _MAX_NAMED_LINES else (), strict=False):
        texts = [fit(text, 12) for text in swept[along.name]]
        name_points(axes, list(zip(swept["output_throughput"], figures(swept, name)[0], texts, strict=True)))
    notes = [
        f"Down and to the right is better. Each line follows {along.title}.",
        "Whiskers are 95% confidence intervals." if view.results.repeats > 1 else "",
        held,
    ]
    return Chart(figure, "Throughput against latency", notes, legend)
