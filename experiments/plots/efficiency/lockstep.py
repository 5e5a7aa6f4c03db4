"""Slot efficiency against output variance and batch size, with sum(L) / (B x max L) drawn over it."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from simkit.core.workload import Floats
from simkit.experiments.explain.kinds import is_lockstep
from simkit.experiments.explain.selection import spread_evenly
from simkit.experiments.explain.wording import number
from simkit.experiments.plots.chart import Chart, Legend, panels
from simkit.experiments.plots.style import INK, MARKERS, MUTED, fit, key, log_axis, percent_axis, plain_axis
from simkit.experiments.plots.view import View

_MAX_RUNS = 48
_MAX_CURVES = 6
_MAX_LENGTHS = 100_000
"""The formula is steady long before this many requests."""


def formula(lengths: Floats, batch_size: int) -> float:
    """sum(L) / (B x max L), summed over batches of consecutive requests. The last may be smaller."""
    starts = np.arange(0, len(lengths), batch_size)
    sizes = np.diff(starts, append=len(lengths))
    return float(lengths.sum() / (sizes * np.maximum.reduceat(lengths, starts)).sum())


def draw(view: View) -> Chart | None:
    rows = [row for row in view.summary.to_dict("records") if row["completed"] > 1 and is_lockstep(row)]
    if not rows:
        return None
    points = pd.DataFrame([_point(view, rows[index]) for index in spread_evenly(len(rows), _MAX_RUNS)])
    if not points["spread"].any():
        return None
    figure, (by_spread, by_size) = panels(2, 2, 3.1, sharey=True)
    _against_spread(by_spread, points)
    _against_size(by_size, points)
    legend: Legend = [(key(linewidth=1), "sum(L) / (B \N{MULTIPLICATION SIGN} max L)")]
    for policy, own in points.groupby("policy", sort=False):
        color, marker = view.looks[str(policy)]
        for axes, x in ((by_spread, "spread"), (by_size, "batch_size")):
            faces = np.where(own["overloaded"], "white", color)
            axes.scatter(own[x], own["efficiency"], 34, faces, marker=marker, edgecolors=color, clip_on=False)
        legend.append((key(color, marker=marker, linestyle=""), f"{fit(policy, 40)}, simulated"))
    if points["overloaded"].any():
        legend.append(
            (key(MUTED, marker=MARKERS[0], linestyle="", markerfacecolor="white"), "hollow: overloaded")
        )
    by_spread.set(ylim=(0, 1.03), ylabel="Slot efficiency (output tokens / slots computed)")
    percent_axis(by_spread.yaxis)
    notes = [
        "A lockstep batch of B requests runs until its longest output L ends.",
        "Lines apply the formula to the output lengths in order of arrival, in batches of one size,",
        "so a policy whose batches vary can lie off them.",
        "On the left they are stretched to other spreads." if points["spread"].nunique() < 3 else "",
        f"Showing {_MAX_RUNS} of {len(rows):,} lockstep runs, evenly spaced."
        if len(rows) > _MAX_RUNS
        else "",
    ]
    return Chart(figure, "Lockstep batches lose slots to output variance and to size", notes, legend)


def _point(view: View, row: dict[Any, Any]) -> dict[str, Any]:
    run = view.results.runs[row["run"]]
    lengths = run.requests.loc[run.requests["status"] == "completed", "generated_tokens"].to_numpy(float)
    # The size of the batch that a request is in, which is above the mean over batches.
    members = run.phases[run.phases["phase"] == "prefill"].groupby(["replica", "start_s"]).size()
    return {
        "policy": row["policy"],
        "overloaded": row["overloaded"],
        "efficiency": row["slot_efficiency"],
        "batch_size": (members**2).sum() / members.sum(),
        "spread": round(_spread(lengths), 2),
        "lengths": lengths[:_MAX_LENGTHS],
    }


def _spread(lengths: Floats) -> float:
    return float(lengths.std() / lengths.mean())


def _some(values: "pd.Series[Any]") -> list[Any]:
    distinct = sorted(values.unique())
    return [distinct[index] for index in spread_evenly(len(distinct), _MAX_CURVES)]


def _against_spread(axes: Axes, points: pd.DataFrame) -> None:
    samples = list(points.drop_duplicates("spread").sort_values("spread")["lengths"])
    if len(samples) < 3:
        samples = [samples[-1] ** power for power in np.linspace(0, 1.4, 15)]
    spreads = [_spread(lengths) for lengths in samples]
    ends = {}
    for size in _some(points["batch_size"].round().astype(int)):
        efficiencies = [formula(lengths, size) for lengths in samples]
        axes.plot(spreads, efficiencies, color=INK, linewidth=1, zorder=3)
        ends[f"B = {size}"] = efficiencies[-1]
    _name_ends(axes, spreads[-1], ends)
    axes.set(
        xlim=(0, max(spreads[-1], 0.1) * 1.22),
        xlabel="Spread of output lengths (CV: standard deviation / mean)",
    )
    plain_axis(axes.xaxis)


def _against_size(axes: Axes, points: pd.DataFrame) -> None:
    largest = max(2 * points["batch_size"].max(), 8)
    sizes = np.unique(np.geomspace(1, largest, 40).round().astype(int))
    ends = {}
    for spread in _some(points["spread"]):
        lengths = points.loc[points["spread"] == spread, "lengths"].iloc[0]
        efficiencies = [formula(lengths, size) for size in sizes]
        axes.plot(sizes, efficiencies, color=INK, linewidth=1, zorder=3)
        ends[f"CV = {number(spread)}"] = efficiencies[-1]
    _name_ends(axes, sizes[-1], ends)
    log_axis(axes.xaxis, 1, largest**1.2)
    ticks = [2**power for power in range(int(np.log2(largest)) + 1)]
    axes.set(xticks=ticks[:: 1 + len(ticks) // 11], xlabel="Batch size B (requests)")


def _name_ends(axes: Axes, x: float, ends: dict[str, float]) -> None:
    """Name each curve beside its end, moved up where two names would touch."""
    floor = 0.0
    for name, y in sorted(ends.items(), key=lambda end: end[1]):
        y = max(y, floor)
        axes.annotate(
            name, (x, y), (7, 0), textcoords="offset points", va="center", size=7.5, annotation_clip=False
        )
        floor = y + 0.045
