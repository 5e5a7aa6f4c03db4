"""The service that each class of requests has had, over the run."""

import numpy as np

from simkit.core.analysis.fairness import OUTPUT_WEIGHT
from simkit.experiments.plots.chart import Chart, Legend, label_edges
from simkit.experiments.plots.style import DASHES, POLICY_COLORS, fit, key, plain_axis
from simkit.experiments.plots.view import View, panel_per_run

_INTERVALS = 200
_COLORS = (*POLICY_COLORS[6:], *POLICY_COLORS[:6])
"""Not first those of the runs."""


def draw(view: View) -> Chart | None:
    runs = [shown for shown in view.served if len(shown.run.classes) > 1]
    if not runs:
        return None
    names = list(dict.fromkeys(name for shown in runs for name in shown.run.classes["class"]))
    lines = {
        name: {"color": color, "linestyle": DASHES[index % len(DASHES)]}
        for index, (name, color) in enumerate(zip(names, _COLORS, strict=False))
    }
    figure, grid = panel_per_run(runs, 1.9, sharex=True, sharey=True)
    for axes, shown in zip(grid, runs, strict=True):
        interval_s = shown.run.requests["finish_s"].max() / _INTERVALS or 1.0
        for name, rows in shown.run.service(interval_s).groupby("class"):
            if name in lines:
                served = (rows["prompt_tokens"] + OUTPUT_WEIGHT * rows["output_tokens"]).cumsum()
                times = np.append(rows["start_s"].iloc[0], rows["start_s"] + interval_s)
                axes.plot(times, np.append(0, served), **lines[name])
        if (fairness := shown.run.summary.get("fairness")) is not None:
            axes.set_title(f"fairness {fairness:.2f}", loc="right")
    grid[0].set_ylim(bottom=0)
    plain_axis(grid[0].yaxis, 4, whole=True)
    label_edges(grid, "Time (s)", "Tokens served")
    legend: Legend = [(key(**line), fit(name, 40)) for name, line in lines.items()]
    notes = [
        f"Prompt tokens, and {OUTPUT_WEIGHT} for each output token, so far.",
        "Classes that are served alike rise together, for as long as all have requests waiting.",
        f"Showing the first {len(lines)} of {len(names):,} classes." * (len(lines) < len(names)),
        view.note_on_served,
    ]
    return Chart(figure, "Service by class", notes, legend)
