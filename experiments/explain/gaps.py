"""Finds when each request's worst gap between tokens came, and what filled it."""

from typing import Any

import numpy as np
import pandas as pd

from simkit.core.causes import CAUSES, PAUSES, column
from simkit.core.clock import GRACE_S
from simkit.core.run import Run
from simkit.experiments.explain.tail import phases_of
from simkit.experiments.explain.wording import count

_PHASE_CAUSES = {
    "skipped": "others_prefill",
    "evicted": "preempted",
    "prefill": "preempted",
    "slow_client": "slow_client",
    "tool_call": "tool_call",
    "queued_decode": "queue_decode",
    "transfer": "transfer",
    "kv_load": "kv_load",
}
"""The cause behind each phase that can come between two tokens. A handoff only runs beside these."""
_OF_ONE_RANK = ("others_prefill", "preempted")


def step_seconds(steps: pd.DataFrame) -> "pd.Series[float]":
    """The mean time of one step of each stretch, through all stages of a pipeline."""
    return (steps["duration_s"] + steps["pipeline_s"]) / steps["num_steps"]


def worst_gaps(run: Run, requests: pd.DataFrame) -> pd.DataFrame:
    """By request id: `gap_s`, `start_s`, `cause` and `culprit_id`. Requests with no gap are left out.

    A gap's length is exact. Its place is the longest step or halt that the request decoded through, or its
    longest time out of decoding. `from_s` and `to_s` span that and any other steps in the gap.
    """
    requests = requests[requests["max_itl_ms"].notna()]
    by_id = requests.set_index("id")
    phases = phases_of(run, requests).assign(phase=lambda rows: rows["phase"].astype(str))
    is_later = phases["end_s"] > phases["id"].map(by_id["first_token_s"]) + GRACE_S
    phases = phases[is_later & phases["phase"].isin(["decode", *_PHASE_CAUSES])]
    phases = phases.join(_longest_intervals(_intervals(run), phases))
    is_elsewhere = (phases["interval_rank"] != phases["rank"]) & phases["cause"].isin(_OF_ONE_RANK)
    phases["cause"] = phases["cause"].mask(is_elsewhere, "other_ranks")
    within = _top(phases[phases["phase"] == "decode"], "interval_s").reindex(by_id.index)
    away = _longest_absences(phases).reindex(by_id.index)

    gap_s = by_id["max_itl_ms"] / 1e3
    is_away = (away["away_s"] >= gap_s / 2) & ~(within["interval_s"] >= gap_s * 0.999)
    is_away |= within["interval_s"].isna()
    culprit = away["culprit_id"].where(away["phase"] == "skipped").where(is_away, within["culprit_id"])
    absence = away["phase"].map(_PHASE_CAUSES).astype(object)
    # The phase of a transfer lasts until a decode step takes the request, which may be the longer wait.
    handover = np.where(
        by_id[column("transfer")] >= by_id[column("queue_decode")], "transfer", "queue_decode"
    )
    absence = absence.mask(absence.isin(["transfer", "queue_decode"]), pd.Series(handover, by_id.index))
    gaps = pd.DataFrame(
        {
            "gap_s": gap_s,
            "start_s": away["start_s"].where(is_away, within["interval_start_s"]),
            "from_s": away["start_s"].where(is_away, within["from_s"]),
            "to_s": away["end_s"].where(is_away, within["to_s"]),
            "cause": absence.where(is_away, within["cause"]),
            "culprit_id": culprit.where(culprit != by_id.index),
        }
    )
    return gaps.dropna(subset="cause")


def describe_gap(run: Run, gap: Any) -> str:
    """A row of `worst_gaps` as a clause."""
    cause = "a slow decode step" if gap["cause"] == "others_decode" else CAUSES[gap["cause"]]
    if pd.notna(gap["culprit_id"]):
        culprit = int(gap["culprit_id"])
        if gap["cause"] in ("others_prefill", "other_ranks"):
            cause = f"the {run.requests['prompt_tokens'].iloc[culprit]:,}-token prompt of request {culprit}"
            if others := other_prompts(run, culprit, gap["from_s"], gap["to_s"]):
                total = count(sum(others), "token") + " in all" * (len(others) > 1)
                cause += f" and {count(len(others), 'other prompt')} ({total})"
            cause += ", on another rank" * (gap["cause"] == "other_ranks")
        elif gap["cause"] in PAUSES:
            cause = f"the {gap['cause'].replace('_', ' ')} of request {culprit}, in the same batch"
    return f"at {gap['start_s']:,.3f} s it was held up by {cause.replace('waiting for', 'the wait for')}"


def other_prompts(run: Run, culprit: int, start_s: float, end_s: float) -> list[int]:
    """The lengths of the other prompts that the culprit's rank worked on between these times."""
    phases = run.phases
    is_meanwhile = (phases["start_s"] < end_s - GRACE_S) & (phases["end_s"] > start_s + GRACE_S)
    prompts = phases[is_meanwhile & (phases["phase"] == "prefill")]
    is_own = prompts["id"] == culprit
    beside = prompts[~is_own].merge(prompts.loc[is_own, ["replica", "rank"]])
    return list(run.requests["prompt_tokens"].iloc[beside["id"].unique()])


def _intervals(run: Run) -> pd.DataFrame:
    """Steps and halts in order of time, each with how long it kept a token waiting."""
    steps, halted = run.steps, run.halts
    # A gap runs through all the steps without decodes, and the next one.
    turn = (steps["decode_seqs"] > 0).iloc[::-1].groupby([steps["replica"], steps["rank"]]).cumsum()
    turns = steps.assign(turn=turn, end_s=steps["start_s"] + steps["duration_s"]).groupby(
        ["replica", "rank", "turn"]
    )
    stepping = {
        "from_s": turns["start_s"].transform("min"),
        "to_s": turns["end_s"].transform("max"),
        "replica": steps["replica"],
        "interval_start_s": steps["start_s"],
        "interval_rank": steps["rank"],
        # Batches leave a pipeline in order, so one delays those that leave after it.
        "middle_s": steps["start_s"] + steps["duration_s"] / 2 + steps["pipeline_s"],
        "interval_s": step_seconds(steps),
        "work_s": steps["duration_s"] / steps["num_steps"],
        "prefill_tokens": steps["prefill_tokens"],
        "cause": (steps["prefill_tokens"] > 0).map({True: "others_prefill", False: "others_decode"}),
        "culprit_id": steps["culprit_id"].astype(float),
    }
    halting = {
        "replica": halted["replica"],
        "interval_start_s": halted["start_s"],
        "interval_rank": halted["rank"],
        "middle_s": (halted["start_s"] + halted["end_s"]) / 2,
        **dict.fromkeys(("interval_s", "work_s"), halted["end_s"] - halted["start_s"]),
        "prefill_tokens": 0,
        "cause": halted["cause"],
        "culprit_id": halted["culprit_id"].astype(float),
    }
    # Ranks step together, and the one with the most prompt tokens answers for the step.
    every = pd.concat([pd.DataFrame(stepping), pd.DataFrame(halting)])
    return every.sort_values(["middle_s", "prefill_tokens"], ascending=[True, False], kind="stable")


def _top(phases: pd.DataFrame, by: str) -> pd.DataFrame:
    ranked = phases.sort_values(by, na_position="first", kind="stable")
    return ranked.drop_duplicates("id", keep="last").set_index("id")


def _longest_absences(phases: pd.DataFrame) -> pd.DataFrame:
    """For each request, the longest phase of its longest time out of decoding."""
    is_decode = phases["phase"] == "decode"
    number = (is_decode | (phases["id"] != phases["id"].shift())).cumsum()[~is_decode]
    away = phases[~is_decode].assign(phase_s=lambda rows: rows["end_s"] - rows["start_s"])
    away["away_s"] = away["phase_s"].groupby(number).transform("sum")
    return _top(away.sort_values("phase_s"), "away_s")


def _longest_intervals(intervals: pd.DataFrame, phases: pd.DataFrame) -> pd.DataFrame:
    """For each phase, its replica's longest interval meanwhile."""
    longest = np.full(len(phases), -1)
    start_s, end_s = phases["start_s"].to_numpy(), phases["end_s"].to_numpy()
    rows_of = intervals.groupby("replica").indices
    for replica in set(phases["replica"]).intersection(rows_of):
        rows, positions = np.asarray(rows_of[replica]), np.flatnonzero(phases["replica"] == replica)
        times, lengths = intervals["middle_s"].to_numpy()[rows], intervals["work_s"].to_numpy()[rows]
        firsts, lasts = np.searchsorted(times, start_s[positions]), np.searchsorted(times, end_s[positions])
        for position, first, last in zip(positions, firsts, lasts, strict=True):
            if first < last:
                longest[position] = rows[first + lengths[first:last].argmax()]
    return intervals.iloc[longest[longest >= 0]].drop(columns="replica").set_axis(phases.index[longest >= 0])
