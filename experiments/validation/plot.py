"""A picture of a comparison."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import PercentFormatter

from simkit.core.files import replacing
from simkit.core.version import SIGNATURE
from simkit.experiments.plots.style import (
    FAINT,
    INK,
    MARKERS,
    MUTED,
    POLICY_COLORS,
    fit,
    key,
    log_axis,
    plain_axis,
    styled,
)
from simkit.experiments.validation.errors import LATENCIES, Comparison

_NAMED_CASES = 6
"""With more cases than this, each metric gets a panel of simulated against measured instead."""


def plot_comparison(comparison: Comparison, path: Path) -> None:
    """Signed errors by metric, and the distributions of latency where single requests are known."""
    is_sweep = len(comparison.cases) > _NAMED_CASES
    heights = [3.6 if is_sweep else 1.2 + 0.25 * len(comparison.metrics)]
    heights += [2.6] * bool(comparison.requests and not is_sweep)
    with styled():
        figure = Figure(figsize=(9, sum(heights) + 0.4), layout="constrained")
        figure.suptitle(fit(comparison.title, 100, 2), x=0.01, horizontalalignment="left", fontsize=11)
        grid = figure.add_gridspec(len(heights), height_ratios=heights)
        top = figure.add_subfigure(grid[0])
        if is_sweep:
            _draw_parity(top, comparison)
        else:
            _draw_errors(top.add_subplot(), comparison)
        if len(heights) > 1:
            _draw_distributions(figure.add_subfigure(grid[1]), comparison)
        with replacing(path) as draft:
            figure.savefig(draft, format=path.suffix[1:], dpi=130, metadata={"Software": SIGNATURE})


def _draw_errors(axes: Axes, comparison: Comparison) -> None:
    metrics, cases = comparison.metrics, comparison.cases
    axes.axvspan(-0.1, 0.1, color=FAINT, alpha=0.4, linewidth=0)
    axes.axvline(0, color=MUTED, linewidth=0.8)
    lines = []
    for index, case in enumerate(cases):
        errors = [error for error in comparison.errors if error.case == case]
        rows = [metrics.index(error.metric) + 0.1 * (index - (len(cases) - 1) / 2) for error in errors]
        lines += axes.plot(
            [error.relative for error in errors], rows, MARKERS[index], color=POLICY_COLORS[index]
        )
    limit = 1.1 * max(0.12, *(abs(error.relative) for error in comparison.errors))
    axes.set_yticks(range(len(metrics)), metrics)
    axes.set(xlim=(-min(limit, 1.05), limit), ylim=(len(metrics) - 0.5, -0.5))
    axes.set_xlabel("Simulated ÷ measured - 1; the band is ±10%")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.legend(lines, [fit(case, 28, 2) for case in cases], loc="upper left", bbox_to_anchor=(1, 1))


def _draw_parity(figure: SubFigure, comparison: Comparison) -> None:
    metrics = [metric for metric in comparison.metrics if not metric.startswith(("median", "p99"))]
    metrics = (metrics or comparison.metrics)[:4]
    for index, metric in enumerate(metrics, 1):
        axes = figure.add_subplot(1, len(metrics), index)
        pairs = np.array([error[2:] for error in comparison.errors if error.metric == metric])
        span = np.array([pairs[pairs > 0].min(), pairs.max()])
        axes.fill_between(span, 0.9 * span, 1.1 * span, color=FAINT, linewidth=0)
        axes.plot(span, span, color=MUTED, linewidth=0.8)
        axes.plot(*pairs.T, "o", color=POLICY_COLORS[2], markersize=3.5)
        for axis in (axes.xaxis, axes.yaxis):
            log_axis(axis, *span)
        title = f"{metric}\nmean absolute error {comparison.mean_absolute(metric):.1%}"
        axes.set(title=title, xlabel="Measured; the band is ±10%", ylabel="Simulated")


def _draw_distributions(figure: SubFigure, comparison: Comparison) -> None:
    for index, latency in enumerate(LATENCIES, 1):
        axes = figure.add_subplot(1, len(LATENCIES), index)
        for case, tables in comparison.requests.items():
            color = POLICY_COLORS[comparison.cases.index(case)]
            for table, dashes in zip(tables, ("-", "--"), strict=True):
                values = table[f"{latency}_ms"].dropna().to_numpy(float)
                if len(values):
                    axes.ecdf(values, color=color, linestyle=dashes, linewidth=1.2)
        axes.set(xlabel=f"{latency.upper()} (ms)", ylabel="Share of requests" if index == 1 else "")
        plain_axis(axes.xaxis, 4)
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    handles = [key(INK), key(INK, linestyle="--")]
    figure.legend(handles, ["Measured", "Simulated"], loc="outside upper right", ncols=2)
