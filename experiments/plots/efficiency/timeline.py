"""The slot timeline: what the same few requests did, moment by moment, under each policy."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from simkit.core.run import Run
from simkit.experiments.explain.gaps import step_seconds
from simkit.experiments.plots.chart import Chart, Legend, label_edges
from simkit.experiments.plots.efficiency.window import choose_window
from simkit.experiments.plots.style import CAUSE_FILLS, GREY, NAVY, SKY, Fill, key, plain_axis
from simkit.experiments.plots.view import View, panel_per_run

_WAITING = ("queued", "skipped", "handoff", "queued_decode")
_BARS = {
    "prefill": ("prefill", Fill(NAVY)),
    "decode": ("decode", Fill(SKY)),
    "stalled": ("stalled by another's prompt", CAUSE_FILLS["others_prefill"]),
    "padding": ("padding", CAUSE_FILLS["padding"]),
    "held": ("finished, but held", Fill(CAUSE_FILLS["straggler"].color)),
    "evicted": ("evicted", CAUSE_FILLS["preempted"]),
    "slow_client": ("slow client", CAUSE_FILLS["slow_client"]),
    "tool_call": ("tool call", CAUSE_FILLS["tool_call"]),
    "transfer": ("KV transfer", CAUSE_FILLS["transfer"]),
}
_STALL = 5
"""A step with a prompt in it is a stall from this multiple of the usual decode step."""
_MAX_STRETCH = 6
"""Panels share their time axis unless one is this many times as long as another."""


def draw(view: View) -> Chart | None:
    if not view.served:
        return None
    ids, why = choose_window(view.served)
    bars = {shown.label: _bars(shown.run, ids) for shown in view.served}
    runs = [shown for shown in view.served if len(bars[shown.label])]
    if not runs:
        return None
    spans = [(bars[shown.label]["start_s"].min(), bars[shown.label]["end_s"].max()) for shown in runs]
    whole = (min(start for start, _ in spans), max(end for _, end in spans))
    is_shared = whole[1] - whole[0] <= _MAX_STRETCH * min(end - start for start, end in spans)
    height = float(np.clip(0.5 + 0.042 * len(ids), 1.3, 2.6))
    figure, grid = panel_per_run(runs, height + 0.2 * (not is_shared), sharex=is_shared, sharey=True)
    for axes, shown, span in zip(grid, runs, spans, strict=True):
        _paint(axes, bars[shown.label])
        start_s, end_s = whole if is_shared else span
        axes.set(xlim=(start_s, end_s + (end_s - start_s) * 0.005), ylim=(ids.stop - 0.2, ids.start - 0.8))
        axes.grid(False, axis="y")
        plain_axis(axes.xaxis, 10 if len(runs) <= 4 else 5)
        plain_axis(axes.yaxis, 4, whole=True)
    label_edges(grid, "Time (s)", "Request")

    kinds = set(pd.concat(bars.values())["phase"])
    legend: Legend = [(key(GREY, linewidth=0.9), "waiting")]
    legend += [(fill.swatch(), words) for kind, (words, fill) in _BARS.items() if kind in kinds]
    notes = [
        f"One row per request: {ids.start:,} to {ids.stop - 1:,}, {why}." if why else "One row per request.",
        "Padding and held slots are computed for nothing." if kinds & {"padding", "held"} else "",
        f"A stall is a step of {_STALL} or more times the usual decode step." if "stalled" in kinds else "",
        "" if is_shared else "The panels' time axes differ.",
        view.note_on_served,
    ]
    return Chart(figure, "Slot timeline", notes, legend)


def _bars(run: Run, ids: range) -> pd.DataFrame:
    """The requests' phases, followed by the padding and the stalls that are painted over them."""
    phases = run.phases[run.phases["id"].between(ids.start, ids.stop - 1)].astype({"phase": str})
    padded = phases[(phases["phase"] == "prefill") & (phases["padding_tokens"] > 0)]
    real = padded["tokens"] / (padded["tokens"] + padded["padding_tokens"])
    padding = padded.assign(
        phase="padding", start_s=padded["start_s"] + real * (padded["end_s"] - padded["start_s"])
    )
    return pd.concat([phases, padding, *_stalls(run, phases)])


def _stalls(run: Run, phases: pd.DataFrame) -> list[pd.DataFrame]:
    steps = run.steps
    step_s = step_seconds(steps)
    usual_s = step_s[steps["prefill_tokens"] == 0].median()
    slow = steps[(steps["prefill_tokens"] > 0) & (step_s >= _STALL * usual_s)]
    slow = slow[slow["start_s"].between(phases["start_s"].min(), phases["end_s"].max())]
    middle_s = slow["start_s"] + slow["duration_s"] / 2
    has_begun = phases["start_s"] >= phases["id"].map(run.requests["first_token_s"]) - 1e-6
    decoding = phases[(phases["phase"] == "decode") | ((phases["phase"] == "skipped") & has_begun)]
    stalls = []
    for phase in decoding.to_dict("records"):
        met = slow[middle_s.between(phase["start_s"], phase["end_s"]) & (slow["replica"] == phase["replica"])]
        if len(met):
            end_s = met["start_s"] + met["duration_s"]
            stalls.append(met[["start_s"]].assign(end_s=end_s, id=phase["id"], phase="stalled"))
    return stalls


def _paint(axes: Axes, bars: pd.DataFrame) -> None:
    waits = bars[bars["phase"].isin(_WAITING)]
    axes.hlines(waits["id"], waits["start_s"], waits["end_s"], GREY, linewidth=0.6, zorder=1)
    for kind, (_, fill) in _BARS.items():
        rows = bars[bars["phase"] == kind]
        boxes = [
            [(start, row - 0.4), (end, row - 0.4), (end, row + 0.4), (start, row + 0.4)]
            for row, start, end in zip(rows["id"], rows["start_s"], rows["end_s"], strict=True)
        ]
        axes.add_collection(PolyCollection(boxes, zorder=2, **fill.paint), autolim=False)
