"""Latency distributions, on an axis that gives the tail its room."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullLocator

from simkit.experiments.plots.chart import Chart, panels
from simkit.experiments.plots.style import INK, key, log_axis
from simkit.experiments.plots.view import Shown, View, line_legend

_METRICS = {
    "ttft_ms": "Time to first token (TTFT)",
    "tpot_ms": "Time per output token (TPOT)",
    "max_itl_ms": "Worst gap between tokens (max ITL)",
    "e2el_ms": "End-to-end latency (E2EL)",
}
_BOUND: dict[str, Any] = {
    "marker": "*",
    "linestyle": "",
    "markersize": 10,
    "color": INK,
    "mfc": "none",
    "mew": 0.8,
}
_TICKS = {1.0: "min", 0.5: "p50", 0.1: "p90", 0.01: "p99", 0.001: "p99.9", 0.0001: "p99.99"}
"""By the share of requests that are slower."""


def draw(view: View) -> Chart | None:
    runs = view.served
    metrics = [name for name in _METRICS if any((shown.measured[name] > 0).any() for shown in runs)]
    if not metrics:
        return None
    figure, grid = panels(len(metrics), 2, 2.3, sharey=True)
    rarest = float(np.clip(1 / max(len(shown.measured) for shown in runs), min(_TICKS), 0.1))
    has_bounds = False
    for axes, name in zip(grid, metrics, strict=True):
        ends = [end for shown in runs for end in _curve(axes, shown, name)]
        bounds = _bounds(view, name)
        axes.plot(list(bounds.values()), list(bounds), **_BOUND)
        has_bounds |= bool(bounds)
        log_axis(axes.xaxis, min([*ends, *bounds.values()]), max([*ends, *bounds.values()]), seconds=True)
        axes.set_xlabel(_METRICS[name])
        rarest = min([rarest, *bounds])
    ticks = {share: text for share, text in _TICKS.items() if share >= rarest}
    grid[0].set(yscale="log", ylim=(1, rarest * 0.75))
    grid[0].set_yticks(list(ticks), list(ticks.values()))
    grid[0].yaxis.set_minor_locator(NullLocator())
    for axes in grid[::2]:
        axes.set_ylabel("Percentile of requests")
    legend = line_legend(runs) + [(key(**_BOUND), "SLO")] * has_bounds
    is_unstreamed = any(shown.measured["max_itl_ms"].isna().all() for shown in runs)
    notes = [
        "Further left is faster. Both axes are logarithmic.",
        "Runs that stream no tokens have no TPOT and no gaps." if is_unstreamed else "",
        view.note_on_served,
    ]
    return Chart(figure, "Latency distributions", notes, legend)


def _curve(axes: Axes, shown: Shown, name: str) -> list[float]:
    """Draws one distribution and gives its least and greatest values."""
    seconds = shown.measured[name].dropna().to_numpy(float) / 1e3
    if not (seconds > 0).any():
        return []
    slower = np.geomspace(1, max(1 / len(seconds), min(_TICKS)), 300)
    values = np.maximum(np.quantile(seconds, 1 - slower), seconds[seconds > 0].min())
    axes.plot(values, slower, marker=shown.look.marker, markevery=[-1], clip_on=False, **shown.line)
    return [values[0], values[-1]]


def _bounds(view: View, name: str) -> dict[float, float]:
    """The SLO's bounds on a metric's percentiles: seconds by the share that may be slower."""
    slo = view.results.experiment.get("slo") or {}
    shares = {"median": 0.5, "p90": 0.1, "p99": 0.01, "p999": 0.001}
    return {share: slo[f"{rank}_{name}"] / 1e3 for rank, share in shares.items() if slo.get(f"{rank}_{name}")}
