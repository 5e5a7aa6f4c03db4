"""Slowdown of short against long requests."""

import numpy as np
import pandas as pd

from simkit.core.causes import column
from simkit.experiments.plots.chart import Chart, panels
from simkit.experiments.plots.style import MUTED, log_axis
from simkit.experiments.plots.view import View, line_legend

_LENGTHS = {"prompt_tokens": "Prompt length (tokens)", "generated_tokens": "Output length (tokens)"}
_GROUPS = 10
_MAX_BANDS = 4
"""More bands than this hide one another."""


def draw(view: View) -> Chart | None:
    runs = [shown for shown in view.served if (shown.measured[column("own")] > 0).any()]
    lengths = [name for name in _LENGTHS if any(shown.measured[name].nunique() > 1 for shown in runs)]
    if not lengths:
        return None
    has_bands = len(runs) <= _MAX_BANDS
    figure, grid = panels(len(lengths), 2, 3.0, sharey=True)
    drawn = []
    for axes, name in zip(grid, lengths, strict=True):
        curves = [_by_length(shown.measured, name) for shown in runs]
        for shown, curve in zip(runs, curves, strict=True):
            axes.plot(curve["tokens"], curve["median"], marker=shown.look.marker, **shown.line)
            if has_bands:
                axes.fill_between(
                    curve["tokens"], curve["median"], curve["p90"], color=shown.look.color, alpha=0.13, lw=0
                )
        drawn.append(pd.concat(curves))
        log_axis(axes.xaxis, drawn[-1]["tokens"].min(), drawn[-1]["tokens"].max(), ticks=7)
        axes.axhline(1, color=MUTED, linewidth=0.6)
        axes.set_xlabel(_LENGTHS[name])
    points = pd.concat(drawn)
    log_axis(
        grid[0].yaxis, min(1, points["median"].min()), points["p90" if has_bands else "median"].max(), ticks=8
    )
    grid[0].set_ylabel("Slowdown (end-to-end time / time alone)")
    notes = [
        "1 is as fast as with the engine to itself.",
        "A line that is higher on the left means that short requests pay most.",
        "Lines are medians of requests of like length"
        + ("; bands reach the 90th percentile." if has_bands else "."),
        view.note_on_served,
    ]
    return Chart(figure, "Slowdown of short and long requests", notes, line_legend(runs))


def _by_length(requests: pd.DataFrame, name: str) -> pd.DataFrame:
    timed = requests[column("own")] > 0
    slowdown = requests.loc[timed, "e2el_ms"] / 1e3 / requests.loc[timed, column("own")]
    tokens = requests.loc[timed, name]
    # Equal steps of the logarithm, since quantiles would lose the rare long requests among the rest.
    group = pd.cut(np.log(tokens), _GROUPS, labels=False)
    slowdowns = slowdown.groupby(group)
    return pd.DataFrame(
        {
            "tokens": tokens.groupby(group).median(),
            "median": slowdowns.median(),
            "p90": slowdowns.quantile(0.9),
        }
    )
