"""Each request's worst gap between tokens, where it fell in the run, and who caused it."""

from typing import Any

import pandas as pd

from simkit.core.causes import CAUSES
from simkit.core.run import Run
from simkit.experiments.explain.gaps import worst_gaps
from simkit.experiments.explain.selection import spread_evenly
from simkit.experiments.explain.tail import figure as summary_figure
from simkit.experiments.explain.wording import duration
from simkit.experiments.plots.chart import Chart, Legend, label_edges
from simkit.experiments.plots.head_of_line.culprits import Mark, frame, worst_points
from simkit.experiments.plots.style import INK, MARKERS, MUTED, key
from simkit.experiments.plots.view import Shown, View, panel_per_run

_MAX_REQUESTS = 4000
_WORST = 500
_ORDINARY = "others_decode"


def draw(view: View) -> Chart | None:
    runs = [shown for shown in view.served if (shown.measured["max_itl_ms"] > 0).any()]
    if not runs:
        return None
    tables = [worst_gaps(shown.run, _sample(shown)) for shown in runs]
    everything = pd.concat(tables)
    causes = [cause for cause in CAUSES if cause in set(everything["cause"])]
    markers = dict(zip(causes, MARKERS, strict=False))
    medians_s = [summary_figure(shown.run, "median_itl_ms") / 1e3 for shown in runs]
    figure, grid = panel_per_run(runs, 1.55, sharex=True, sharey=True)
    for axes, shown, gaps, median_s in zip(grid, runs, tables, medians_s, strict=True):
        dots: dict[str, Any] = {
            "markersize": 2.4 if len(gaps) > 300 else 4.5,
            "mew": 0,
            "alpha": 0.7,
            "rasterized": True,
        }
        for cause, rows in gaps.groupby("cause"):
            color = MUTED if cause == _ORDINARY else shown.look.color
            axes.plot(rows["start_s"], rows["gap_s"], markers[str(cause)], color=color, **dots)
        axes.axhline(median_s, color=INK, linewidth=0.7, linestyle=(0, (4, 3)))
    marks = [
        _marks(shown.run, gaps, median_s)
        for shown, gaps, median_s in zip(runs, tables, medians_s, strict=True)
    ]
    frame(
        grid,
        min(s for s in [*medians_s, everything["gap_s"].min()] if s > 0),
        everything["gap_s"].max(),
        marks,
    )
    label_edges(grid, "Time (s)", "Worst gap")

    legend: Legend = [(key(linewidth=0.7, linestyle=(0, (4, 3))), "median of all gaps")]
    for cause in causes:
        color, words = (MUTED, "a decode step") if cause == _ORDINARY else (runs[0].look.color, CAUSES[cause])
        legend.append((key(color, marker=markers[cause], linestyle="", markeredgewidth=0), words))
    is_sampled = any(len(shown.measured) > _MAX_REQUESTS for shown in runs)
    notes = [
        "One point per request, at its longest wait between two tokens. The shape says what filled the wait.",
        f"Drawn for the worst {_WORST} and {_MAX_REQUESTS:,} evenly spaced requests." if is_sampled else "",
        "Runs that stream no tokens have no gaps." if len(runs) < len(view.served) else "",
        view.note_on_served,
    ]
    return Chart(figure, "Token gaps over the run", notes, legend)


def _sample(shown: Shown) -> pd.DataFrame:
    gaps_ms = shown.measured["max_itl_ms"]
    gaps_ms = gaps_ms[gaps_ms > 0]
    spaced = gaps_ms.index[spread_evenly(len(gaps_ms), _MAX_REQUESTS)]
    return shown.measured.loc[spaced.union(gaps_ms.nlargest(_WORST).index)]


def _marks(run: Run, gaps: pd.DataFrame, median_s: float) -> list[Mark]:
    marks = []
    for request_id, gap in worst_points(gaps, "gap_s", 2 * median_s).iterrows():
        if gap["cause"] == _ORDINARY:
            continue
        if pd.notna(gap["culprit_id"]):
            culprit = int(gap["culprit_id"])
            text = f"request {culprit}, {run.requests['prompt_tokens'].iloc[culprit]:,}-token prompt"
        else:
            text = f"request {request_id}, {gap['cause'].replace('_', ' ')}"
        marks.append(Mark(gap["start_s"], gap["gap_s"], f"{duration(gap['gap_s'])}: {text}"))
    return marks
