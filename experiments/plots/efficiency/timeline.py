"""The slot timeline: what the same few requests did, moment by moment, under each policy."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.ticker import MaxNLocator

from simkit.core.clock import GRACE_S
from simkit.core.run import Run
from simkit.experiments.explain.gaps import step_seconds
from simkit.experiments.plots.chart import Chart, Legend, label_edges
from simkit.experiments.plots.efficiency.window import choose_window
from simkit.experiments.plots.style import CAUSE_FILLS, GREY, MUTED, NAVY, SKY, Fill, key, plain_axis
from simkit.experiments.plots.view import View, panel_per_run

_WAITING = ("queued", "skipped", "queued_decode")
_BARS = {
    "prefill": ("prefill", Fill(NAVY)),
    "decode": ("decode", Fill(SKY)),
    "stalled": ("stalled by another's prompt", CAUSE_FILLS["others_prefill"]),
    "halted": ("halted with its batch", Fill(MUTED)),
    "padding": ("padding", CAUSE_FILLS["padding"]),
    "held": ("finished, but held", Fill(CAUSE_FILLS["straggler"].color)),
    "evicted": ("evicted", CAUSE_FILLS["preempted"]),
    "slow_client": ("slow client", CAUSE_FILLS["slow_client"]),
    "tool_call": ("tool call", CAUSE_FILLS["tool_call"]),
    "transfer": ("KV transfer", CAUSE_FILLS["transfer"]),
    "kv_load": ("KV load from host memory", CAUSE_FILLS["kv_load"]),
}
_STALL = 10
"""A step with a prompt in it is a stall from this multiple of the usual decode step."""
_MAX_STRETCH = 6
"""Panels share their time axis unless one is this many times as long as another."""


def draw(view: View) -> Chart | None:
    if not view.served:
        return None
    ids, why = choose_window(view.served)
    bars = {shown.label: _bars(shown.run, ids) for shown in view.served}
    runs = [
        shown for shown in view.served if (bars[shown.label]["end_s"] > bars[shown.label]["start_s"]).any()
    ]
    if not runs:
        return None
    spans = [(bars[shown.label]["start_s"].min(), bars[shown.label]["end_s"].max()) for shown in runs]
    whole = (min(start for start, _ in spans), max(end for _, end in spans))
    is_shared = whole[1] - whole[0] <= _MAX_STRETCH * min(end - start for start, end in spans)
    height = float(np.clip(0.5 + 0.045 * len(ids), 1.3, 2.6))
    figure, grid = panel_per_run(runs, height + 0.2 * (not is_shared), sharex=is_shared, sharey=True)
    for axes, shown, span in zip(grid, runs, spans, strict=True):
        _paint(axes, bars[shown.label])
        start_s, end_s = whole if is_shared else span
        axes.set(xlim=(start_s, end_s + (end_s - start_s) * 0.005), ylim=(ids.stop - 0.2, ids.start - 0.8))
        axes.grid(False, axis="y")
        plain_axis(axes.xaxis, 10 if len(runs) <= 4 else 5)
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
        axes.yaxis.set_major_formatter("{x:.0f}")
    label_edges(grid, "Time (s)", "Request")

    kinds = set(pd.concat(bars.values())["phase"])
    legend: Legend = [(key(GREY, linewidth=0.9), "waiting")]
    legend += [(fill.swatch(), words) for kind, (words, fill) in _BARS.items() if kind in kinds]
    notes = [
        f"One row per request: {ids.start} to {ids.stop - 1}, {why}." if why else "One row per request.",
        "Padding and held slots are computed for nothing." if kinds & {"padding", "held"} else "",
        f"A stall is a step of {_STALL} or more times the usual decode step." if "stalled" in kinds else "",
        "" if is_shared else "The panels' time axes differ.",
        view.note_on_served,
    ]
    return Chart(figure, "Slot timeline", notes, legend)


def _bars(run: Run, ids: range) -> pd.DataFrame:
    """The requests' phases, followed by the padding, stalls and halts that are painted over them."""
    phases = run.phases[run.phases["id"].between(ids.start, ids.stop - 1)]
    phases = phases.assign(phase=phases["phase"].astype(str))
    padded = phases[(phases["phase"] == "prefill") & (phases["padding_tokens"] > 0)]
    real = padded["tokens"] / (padded["tokens"] + padded["padding_tokens"])
    padding = padded.assign(
        phase="padding", start_s=padded["start_s"] + real * (padded["end_s"] - padded["start_s"])
    )
    has_begun = phases["start_s"] >= phases["id"].map(run.requests["first_token_s"]) - GRACE_S
    decoding = phases[(phases["phase"] == "decode") | ((phases["phase"] == "skipped") & has_begun)]
    overlays = [_overlay(decoding, _stalls(run), "stalled"), _overlay(decoding, run.halts, "halted")]
    return pd.concat([phases, *filter(len, [padding, *overlays])])


def _stalls(run: Run) -> pd.DataFrame:
    steps, step_s = run.steps, step_seconds(run.steps)
    has_prompt = steps["prefill_tokens"] > 0
    slow = steps[has_prompt & (step_s >= _STALL * step_s[~has_prompt].median())]
    return slow.assign(end_s=slow["start_s"] + slow["duration_s"])


def _overlay(phases: pd.DataFrame, spans: pd.DataFrame, kind: str) -> pd.DataFrame:
    """A bar for each of its replica's spans that a phase lasts through."""
    spans = spans[spans["start_s"].between(phases["start_s"].min() - GRACE_S, phases["end_s"].max())]
    middle_s, replicas = (spans["start_s"] + spans["end_s"]).to_numpy() / 2, spans["replica"].to_numpy()
    met = [
        np.flatnonzero((start_s <= middle_s) & (middle_s <= end_s) & (replicas == replica))
        for start_s, end_s, replica in zip(phases["start_s"], phases["end_s"], phases["replica"], strict=True)
    ]
    bars = spans[["start_s", "end_s"]].iloc[np.concatenate([np.empty(0, int), *met])]
    return bars.assign(id=phases["id"].to_numpy().repeat([len(rows) for rows in met]), phase=kind)


def _paint(axes: Axes, bars: pd.DataFrame) -> None:
    waits = bars[bars["phase"].isin(_WAITING)]
    axes.hlines(waits["id"], waits["start_s"], waits["end_s"], GREY, linewidth=0.6, zorder=1)
    by_kind = dict(list(bars.groupby("phase")))
    for kind, (_, fill) in _BARS.items():
        if (rows := by_kind.get(kind)) is None:
            continue
        boxes = [
            [(start, row - 0.4), (end, row - 0.4), (end, row + 0.4), (start, row + 0.4)]
            for row, start, end in zip(rows["id"], rows["start_s"], rows["end_s"], strict=True)
        ]
        axes.add_collection(PolyCollection(boxes, zorder=2, **fill.paint), autolim=False)
