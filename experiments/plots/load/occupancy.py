"""The queue, the running requests and KV memory over time."""

import numpy as np

from simkit.core.run import Run
from simkit.core.workload import Floats
from simkit.experiments.plots.chart import Chart, panels
from simkit.experiments.plots.series import mean_level, time_bins
from simkit.experiments.plots.style import INK, key, percent_axis, plain_axis
from simkit.experiments.plots.view import View, line_legend

_BINS = 120
_WAITING = ("queued", "evicted", "queued_decode", "kv_load")
_RUNNING = ("prefill", "decode", "skipped", "held")
_LABELS = ("Waiting (requests)", "Running (requests)", "KV allocated (tokens)")


def draw(view: View) -> Chart | None:
    runs = [shown for shown in view.served if shown.run.steps["duration_s"].sum() > 0]
    if not runs:
        return None
    figure, grid = panels(3, 1, 1.6, sharex=True)
    pools = {shown.pool_tokens for shown in runs}
    as_shares = len(pools) > 1 and all(pools)
    peaks = []
    for shown in runs:
        edges = time_bins(shown.run, _BINS)
        levels = _levels(shown.run, edges)
        levels[-1] /= shown.pool_tokens if as_shares else 1
        peaks.append([level.max() for level in levels])
        for axes, level in zip(grid, levels, strict=True):
            axes.plot(
                (edges[:-1] + edges[1:]) / 2,
                level,
                color=shown.look.color,
                linestyle=shown.dashes,
                linewidth=1.1,
            )
    for axes, label, highest in zip(grid, _LABELS, map(max, zip(*peaks, strict=True)), strict=True):
        axes.set(ylabel=label, ylim=(0, max(highest, 1) * 1.08))
        plain_axis(axes.yaxis, 4, whole=True)
    queues = [peak[0] for peak in peaks]
    is_log = max(queues) > max(100, 30 * min(queues))
    if is_log:
        grid[0].set_yscale("symlog", linthresh=1, linscale=0.5)
        grid[0].set_yticks(ticks := [0, *(10**power for power in range(8))], [f"{tick:,}" for tick in ticks])
        grid[0].set_ylim(0, max(queues) * 1.5)
        grid[0].minorticks_off()
    grid[-1].set_xlabel("Time (s)")
    grid[-1].margins(x=0)
    plain_axis(grid[-1].xaxis, 10)
    figure.align_ylabels()

    legend = line_legend(runs)
    for pool in {1} if as_shares else pools - {0}:
        grid[-1].axhline(pool, color=INK, linewidth=0.9)
        grid[-1].set_ylim(0, max(pool * 1.08, grid[-1].get_ylim()[1]))
    legend += [(key(linewidth=0.9), "KV pool")] * any(pools)
    if as_shares:
        grid[-1].set(ylabel="KV allocated (of the pool)", yticks=(0, 0.5, 1))
        percent_axis(grid[-1].yaxis)
    notes = [
        f"Means over each of {_BINS} equal stretches of a run",
        "summed over replicas." if any(len(shown.run.replicas) > 1 for shown in runs) else "",
        "The queue's axis is logarithmic above 1." if is_log else "",
        view.note_on_served,
    ]
    notes[0] += "," if notes[1] else "."
    return Chart(figure, "Queue and KV memory over the run", notes, legend)


def _levels(run: Run, edges: Floats) -> list[Floats]:
    # From phases, since steps miss the requests that wait while the engine is idle.
    waits = run.phases[run.phases["phase"].isin(_WAITING)]
    running = run.phases[run.phases["phase"].isin(_RUNNING)]
    steps = run.steps.assign(end_s=run.steps["start_s"] + run.steps["duration_s"])
    return [
        mean_level(waits["start_s"], waits["end_s"], 1, edges),
        mean_level(running["start_s"], running["end_s"], 1, edges),
        np.sum(
            [
                mean_level(rows["start_s"], rows["end_s"], rows["kv_used_tokens"], edges)
                for rows in (steps, run.halts)
            ],
            axis=0,
        ),
    ]
