"""Finds when each request's worst gap between tokens came, and what filled it."""

import numpy as np
import pandas as pd

from simkit.core.causes import column
from simkit.core.run import Run
from simkit.experiments.explain.tail import phases_of

GAP_CAUSES = {
    "prefill": "others_prefill",
    "decode": "others_decode",
    "memory_stall": "memory_stall",
    "skipped": "others_prefill",
    "evicted": "preempted",
    "slow_client": "slow_client",
    "tool_call": "tool_call",
    "handoff": "queue_decode",
    "queued_decode": "queue_decode",
    "transfer": "transfer",
}
"""The cause behind a long step of each kind, or behind a pause in each phase."""


def step_seconds(steps: pd.DataFrame) -> "pd.Series[float]":
    """The mean time of one step of each stretch."""
    return steps["duration_s"] / steps["num_steps"]


def worst_gaps(run: Run, requests: pd.DataFrame) -> pd.DataFrame:
    """By request id: `gap_s`, `start_s`, `cause` and `culprit_id`. Requests with no gap are left out.

    The gap's length is exact. Its place is the request's longest step, or its longest pause between steps.
    """
    requests = requests[requests["max_itl_ms"].notna()]
    by_id = requests.set_index("id")
    phases = phases_of(run, requests).astype({"phase": str})
    # A microsecond's grace, since saved times are rounded.
    is_later = phases["end_s"] > phases["id"].map(by_id["first_token_s"]) + 1e-6
    phases = phases[is_later & (phases["phase"] != "held")]
    phases = phases.join(_longest_steps(run.steps, phases))
    step = _top(phases[phases["phase"] == "decode"], "step_s").reindex(by_id.index)
    pause = _longest_pauses(phases).reindex(by_id.index)

    gap_s = by_id["max_itl_ms"] / 1e3
    is_pause = (pause["pause_s"] >= gap_s / 2) & ~(step["step_s"] >= gap_s * 0.999)
    is_pause |= step["step_s"].isna()
    stalled_s = by_id[column("memory_stall")]
    has_prompt = step["prefill_tokens"] > 0
    is_stall = (stalled_s >= gap_s / 2) & ~(has_prompt & (by_id[column("others_prefill")] >= gap_s / 2))
    kind = pd.Series(np.select([is_stall, has_prompt], ["memory_stall", "prefill"], "decode"), by_id.index)
    kind = kind.mask(is_pause, pause["phase"].replace("prefill", "evicted"))
    culprit = step["culprit_id"].mask(is_pause, pause["culprit_id"])
    gaps = pd.DataFrame(
        {
            "gap_s": gap_s,
            "start_s": step["step_start_s"].mask(is_pause, pause["start_s"]),
            "cause": kind.map(GAP_CAUSES),
            "culprit_id": culprit.where(
                kind.isin(["prefill", "decode", "skipped"]) & (culprit != by_id.index)
            ),
        }
    )
    return gaps.dropna(subset="cause")


def _top(phases: pd.DataFrame, by: str) -> pd.DataFrame:
    return (
        phases.sort_values(by, na_position="first", kind="stable")
        .drop_duplicates("id", keep="last")
        .set_index("id")
    )


def _longest_pauses(phases: pd.DataFrame) -> pd.DataFrame:
    """For each request, the longest phase of its longest time out of decoding."""
    is_decode = phases["phase"] == "decode"
    number = (is_decode | (phases["id"] != phases["id"].shift())).cumsum()[~is_decode]
    paused = phases[~is_decode].assign(phase_s=lambda rows: rows["end_s"] - rows["start_s"])
    paused["pause_s"] = paused["phase_s"].groupby(number).transform("sum")
    return _top(paused.sort_values("phase_s"), "pause_s")


def _longest_steps(steps: pd.DataFrame, phases: pd.DataFrame) -> pd.DataFrame:
    """For each phase, the longest step that its replica ran meanwhile."""
    step_s = step_seconds(steps).to_numpy()
    middle_s = (steps["start_s"] + steps["duration_s"] / 2).to_numpy()
    start_s, end_s = phases["start_s"].to_numpy(), phases["end_s"].to_numpy()
    rows_of = steps.groupby("replica").indices
    longest = np.full(len(phases), -1)
    for replica, positions in phases.groupby("replica").indices.items():
        positions = np.asarray(positions)
        rows = rows_of.get(replica)
        if rows is None:
            continue
        times, lengths = middle_s[rows], step_s[rows]
        firsts, lasts = np.searchsorted(times, start_s[positions]), np.searchsorted(times, end_s[positions])
        for position, first, last in zip(positions, firsts, lasts, strict=True):
            if first < last:
                longest[position] = rows[first + lengths[first:last].argmax()]
    found = steps.iloc[longest[longest >= 0]]
    return pd.DataFrame(
        {
            "step_s": step_seconds(found),
            "step_start_s": found["start_s"],
            "prefill_tokens": found["prefill_tokens"],
            "culprit_id": found["culprit_id"].astype(float),
        }
    ).set_axis(phases.index[longest >= 0])
