"""Slowdown of short against long requests."""

import numpy as np
import pandas as pd

from simkit.core.causes import column
from simkit.experiments.plots.chart import Chart, panels
from simkit.experiments.plots.style import MUTED, key, log_axis
from simkit.experiments.plots.view import View

_LENGTHS = {"prompt_tokens": "Prompt length (tokens)", "generated_tokens": "Output length (tokens)"}
_QUANTILES = {"p95": 0.95, "Median": 0.5}
_GROUPS = 8
_END_GROUP = 20
"""The first and last groups reach inwards until they hold this many requests, where there are plenty."""


def draw(view: View) -> Chart | None:
    runs = [shown for shown in view.served if (shown.measured[column("own")] > 0).any()]
    lengths = [name for name in _LENGTHS if any(shown.measured[name].nunique() > 1 for shown in runs)]
    if not lengths:
        return None
    figure, grid = panels(2 * len(lengths), len(lengths), 1.8, sharex="col", sharey="row")
    curves = {name: [_by_length(shown.measured, name) for shown in runs] for name in lengths}
    for row, rank in enumerate(_QUANTILES):
        panel_row = grid[row * len(lengths) : (row + 1) * len(lengths)]
        for axes, name in zip(panel_row, lengths, strict=True):
            for shown, curve in zip(runs, curves[name], strict=True):
                axes.plot(curve["tokens"], curve[rank], marker=shown.look.marker, **shown.line)
            axes.axhline(1, color=MUTED, linewidth=0.6, zorder=1)
        highest = max(curve[rank].max() for own in curves.values() for curve in own)
        log_axis(panel_row[0].yaxis, 1, max(highest, 2.4))
        panel_row[0].set_ylabel(f"{rank} slowdown")
    for axes, name in zip(grid[-len(lengths) :], lengths, strict=True):
        tokens = pd.concat(curves[name])["tokens"]
        log_axis(axes.xaxis, tokens.min(), tokens.max(), ticks=7)
        axes.set_xlabel(_LENGTHS[name])
    notes = [
        "Slowdown is end-to-end latency over what the request's own steps would take alone.",
        "Each point is a group of requests of like length.",
        "Where a line is higher on the left, short requests pay for long ones.",
        view.note_on_served,
    ]
    legend = [(key(marker=shown.look.marker, **shown.line), shown.name()) for shown in runs]
    return Chart(figure, "Slowdown of short and long requests", notes, legend)


def _by_length(requests: pd.DataFrame, name: str) -> pd.DataFrame:
    timed = requests[column("own")] > 0
    slowdown = requests.loc[timed, "e2el_ms"] / 1e3 / requests.loc[timed, column("own")]
    tokens = requests.loc[timed, name]
    # Equal steps of the logarithm, since quantiles would lose the rare long requests among the rest.
    end = min(_END_GROUP, len(tokens) // 50)
    low, high = np.sort(tokens)[[end, -1 - end]]
    bounded = tokens.clip(low, high) if low < high else tokens
    group = pd.cut(np.log(bounded), _GROUPS, labels=False)
    ranks = {rank: slowdown.groupby(group).quantile(share) for rank, share in _QUANTILES.items()}
    return pd.DataFrame({"tokens": tokens.groupby(group).median(), **ranks})
