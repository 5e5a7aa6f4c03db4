"""Step time over the run, with the prompts behind the longest steps."""

import pandas as pd
from matplotlib.axes import Axes

from simkit.core.run import Run
from simkit.experiments.explain.findings import STALL
from simkit.experiments.explain.gaps import step_seconds
from simkit.experiments.plots.chart import Chart, Legend, label_edges
from simkit.experiments.plots.head_of_line.culprits import Mark, frame, prompt_of, worst_points
from simkit.experiments.plots.series import thin
from simkit.experiments.plots.style import GREY, INK, key
from simkit.experiments.plots.view import View, panel_per_run


def draw(view: View) -> Chart | None:
    runs = [shown for shown in view.served if shown.run.steps["duration_s"].any()]
    if not runs:
        return None
    tables = [_steps(shown.run) for shown in runs]
    figure, grid = panel_per_run(runs, 1.55, sharex=True, sharey=True)
    for axes, shown, steps in zip(grid, runs, tables, strict=True):
        for has_prompt, rows in reversed(list(steps.groupby(steps["prefill_tokens"] > 0))):
            _scatter(axes, rows, shown.look.color if has_prompt else GREY, 2 if len(steps) > 300 else 3.5)
    low_s, high_s = (
        min(steps["step_s"].min() for steps in tables),
        max(steps["step_s"].max() for steps in tables),
    )
    frame(
        grid,
        runs,
        low_s,
        high_s,
        [_marks(shown.run, steps) for shown, steps in zip(runs, tables, strict=True)],
    )
    label_edges(grid, "Time (s)", "Step time")
    colors = list(dict.fromkeys(shown.look.color for shown in runs))[:4]
    legend: Legend = [
        (key(GREY, marker="o", linestyle="", mew=0), "decode only"),
        (tuple(key(color, marker="o", linestyle="", mew=0) for color in colors), "with prompt tokens"),
        (key(INK, marker="o", linestyle="", markerfacecolor="none"), "longest in each part of the run"),
    ]
    notes = ["Every request in a step waits for all of it.", view.note_on_served]
    return Chart(figure, "Step time over the run", notes, legend)


def _steps(run: Run) -> pd.DataFrame:
    steps = run.steps[["start_s", "duration_s", "num_steps", "prefill_tokens", "decode_seqs", "culprit_id"]]
    steps = steps.assign(step_s=step_seconds(run.steps), replica=run.steps["replica"])[
        steps["duration_s"] > 0
    ]
    # Ranks step together, and the one with the most prompt tokens answers for the step.
    return steps.sort_values("prefill_tokens", kind="stable").drop_duplicates(
        ["replica", "start_s"], keep="last"
    )


def _scatter(axes: Axes, steps: pd.DataFrame, color: str, size: float) -> None:
    # A stretch of like steps is one row, and shows as a line where it lasts.
    long = steps[(steps["num_steps"] > 1) & (steps["duration_s"] > steps["start_s"].max() / 500)]
    end_s = long["start_s"] + long["duration_s"]
    axes.hlines(long["step_s"], long["start_s"], end_s, color, linewidth=size * 0.8, zorder=1.5)
    dots = steps[thin(steps["start_s"], steps["step_s"])]
    axes.plot(
        dots["start_s"], dots["step_s"], "o", color=color, markersize=size, mew=0, rasterized=len(dots) > 2000
    )


def _marks(run: Run, steps: pd.DataFrame) -> list[Mark]:
    marks = []
    for step in worst_points(steps, "step_s", STALL * steps["step_s"].quantile(0.25)):
        culprit, tokens = step["culprit_id"], step["prefill_tokens"]
        if not tokens or pd.isna(culprit):
            text = f"{step['decode_seqs']:,} decoding, no prompt"
        elif tokens > 2 * run.requests["prompt_tokens"].iloc[int(culprit)]:
            text = f"{tokens:,} tokens, led by request {culprit}"
        else:
            text = prompt_of(run, int(culprit), step["start_s"], step["start_s"] + step["duration_s"])
        marks.append(Mark(step["start_s"], step["step_s"], text))
    return marks
