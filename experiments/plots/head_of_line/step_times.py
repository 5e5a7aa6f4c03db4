"""Step time over the run, with the prompts behind the longest steps."""

import pandas as pd

from simkit.core.run import Run
from simkit.experiments.explain.gaps import step_seconds
from simkit.experiments.explain.wording import duration
from simkit.experiments.plots.chart import Chart, Legend, label_edges
from simkit.experiments.plots.head_of_line.culprits import Mark, frame, worst_points
from simkit.experiments.plots.series import thin
from simkit.experiments.plots.style import GREY, INK, key
from simkit.experiments.plots.view import View, panel_per_run


def draw(view: View) -> Chart | None:
    tables = {shown.label: _steps(shown.run) for shown in view.served}
    runs = [shown for shown in view.served if len(tables[shown.label])]
    if not runs:
        return None
    figure, grid = panel_per_run(runs, 1.55, sharex=True, sharey=True)
    for axes, shown in zip(grid, runs, strict=True):
        steps = tables[shown.label]
        size = 1.8 if len(steps) > 300 else 3.5
        for has_prompt, rows in steps.groupby(steps["prefill_tokens"] > 0):
            color = shown.look.color if has_prompt else GREY
            # A stretch of like steps is one row, and shows as a line where it lasts.
            long = rows[(rows["num_steps"] > 1) & (rows["duration_s"] > steps["start_s"].max() / 500)]
            axes.hlines(
                long["step_s"], long["start_s"], long["start_s"] + long["duration_s"], color, linewidth=size
            )
            dots = rows[thin(rows["start_s"], rows["step_s"])]
            axes.plot(
                dots["start_s"], dots["step_s"], "o", color=color, markersize=size, mew=0, rasterized=True
            )
    low_s = min(tables[shown.label]["step_s"].min() for shown in runs)
    high_s = max(tables[shown.label]["step_s"].max() for shown in runs)
    frame(grid, low_s, high_s, [_marks(shown.run, tables[shown.label]) for shown in runs])
    label_edges(grid, "Time (s)", "Step time")
    legend: Legend = [
        (key(GREY, marker="o", linestyle="", markeredgewidth=0), "grey: decode only"),
        (
            key(runs[0].look.color, marker="o", linestyle="", markeredgewidth=0),
            "policy's colour: with prompt tokens",
        ),
        (
            key(INK, marker="o", linestyle="", markerfacecolor="none", markersize=6),
            "longest, with their culprits",
        ),
    ]
    notes = ["Every request in a step waits for all of it.", view.note_on_served]
    return Chart(figure, "Step time over the run", notes, legend)


def _steps(run: Run) -> pd.DataFrame:
    steps = run.steps.assign(step_s=step_seconds(run.steps))
    return steps[steps["step_s"] > 0]


def _marks(run: Run, steps: pd.DataFrame) -> list[Mark]:
    marks = []
    usual_s = steps["step_s"].quantile(0.25)
    for step in worst_points(steps, "step_s", 2 * usual_s).to_dict("records"):
        culprit = step["culprit_id"]
        if step["prefill_tokens"] and pd.notna(culprit):
            text = f"request {culprit}, {run.requests['prompt_tokens'].iloc[int(culprit)]:,}-token prompt"
        else:
            text = f"{step['decode_seqs']:,} decoding, no prompt"
        marks.append(Mark(step["start_s"], step["step_s"], f"{duration(step['step_s'])}: {text}"))
    return marks
