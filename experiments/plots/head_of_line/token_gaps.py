"""Each request's worst gap between tokens, where it fell in the run, and who caused it."""

import pandas as pd
from matplotlib.axes import Axes

from simkit.core.causes import CAUSES, PAUSES
from simkit.core.run import Run
from simkit.experiments.explain.findings import STALL, median_gap_s
from simkit.experiments.explain.gaps import worst_gaps
from simkit.experiments.explain.selection import spread_evenly
from simkit.experiments.plots.chart import Chart, Legend, label_edges
from simkit.experiments.plots.head_of_line.culprits import Mark, frame, prompt_of, worst_points
from simkit.experiments.plots.style import CAUSE_FILLS, GUIDE, key
from simkit.experiments.plots.view import Shown, View, panel_per_run

_MAX_REQUESTS = 4000
_WORST = 500
_AREA = 7
_MAX_SHARED = 30
"""A point grows no further once this many requests share it."""
_MARKERS = {
    "others_prefill": "o",
    "others_decode": "s",
    "preempted": "D",
    "slow_client": "v",
    "tool_call": "^",
    "memory_stall": "X",
    "queue_decode": "<",
    "transfer": ">",
    "other_ranks": "P",
    "kv_load": "p",
}
_WORDS = {**CAUSES, "others_decode": "a decode step"}


def draw(view: View) -> Chart | None:
    runs = [
        shown for shown in view.served if median_gap_s(shown.run) and (shown.measured["max_itl_ms"] > 0).any()
    ]
    if not runs:
        return None
    tables = [worst_gaps(shown.run, _sample(shown)) for shown in runs]
    figure, grid = panel_per_run(runs, 1.55, sharex=True, sharey=True)
    everything = pd.concat(tables)
    for axes, shown, gaps in zip(grid, runs, tables, strict=True):
        _scatter(axes, gaps)
        axes.axhline(median_gap_s(shown.run), **GUIDE)
    low_s = min(everything["gap_s"].min(), *(median_gap_s(shown.run) for shown in runs))
    marks = [_marks(shown.run, gaps) for shown, gaps in zip(runs, tables, strict=True)]
    frame(grid, runs, low_s, everything["gap_s"].max(), marks)
    label_edges(grid, "Time (s)", "Worst gap")

    legend: Legend = [
        (key(CAUSE_FILLS[cause].color, marker=marker, linestyle=""), _WORDS[cause])
        for cause, marker in _MARKERS.items()
        if (everything["cause"] == cause).any()
    ]
    is_sampled = any(len(shown.measured) > _MAX_REQUESTS for shown in runs)
    notes = [
        "Each request's longest wait between two tokens, and what filled it.",
        "A larger point is shared by more requests.",
        f"Drawn for the worst {_WORST} and {_MAX_REQUESTS:,} evenly spaced requests." if is_sampled else "",
        "Runs that stream no tokens have no gaps." if len(runs) < len(view.served) else "",
        view.note_on_served,
    ]
    return Chart(figure, "Token gaps over the run", notes, [*legend, (key(**GUIDE), "median of all gaps")])


def _sample(shown: Shown) -> pd.DataFrame:
    gaps_ms = shown.measured["max_itl_ms"]
    gaps_ms = gaps_ms[gaps_ms > 0]
    spaced = gaps_ms.index[spread_evenly(len(gaps_ms), _MAX_REQUESTS)]
    return shown.measured.loc[spaced.union(gaps_ms.nlargest(_WORST).index)]


def _scatter(axes: Axes, gaps: pd.DataFrame) -> None:
    for cause, rows in gaps.groupby("cause"):
        points = rows.groupby("start_s")["gap_s"].agg(["max", "size"])
        areas = _AREA * points["size"].clip(upper=_MAX_SHARED) ** 0.7
        color, marker = CAUSE_FILLS[str(cause)].color, _MARKERS[str(cause)]
        axes.scatter(points.index, points["max"], areas, color, marker=marker, alpha=0.65, linewidths=0)


def _marks(run: Run, gaps: pd.DataFrame) -> list[Mark]:
    marks = []
    for gap in worst_points(gaps.reset_index(), "gap_s", STALL * median_gap_s(run)):
        cause, culprit = gap["cause"], gap["culprit_id"]
        if cause in ("others_prefill", "other_ranks") and pd.notna(culprit):
            text = prompt_of(run, int(culprit), gap["from_s"], gap["to_s"])
        elif cause in PAUSES:
            text = f"{cause.replace('_', ' ')} of request {culprit if pd.notna(culprit) else gap['id']:.0f}"
        else:
            text = "preemption" if cause == "preempted" else _WORDS[cause]
        marks.append(Mark(gap["start_s"], gap["gap_s"], text))
    return marks
