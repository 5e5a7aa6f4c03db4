"""Gives runs that were stored in format version 1 the table and the columns that they lack."""

from typing import Any

import pandas as pd

from simkit.core.causes import CAUSES, PAUSES, column
from simkit.core.clock import GRACE_S
from simkit.core.run import Run

_ZERO_COLUMNS: dict[str, dict[str, Any]] = {
    "requests": {"rank": 0},
    "steps": {"rank": 0, "draft_tokens": 0, "accepted_tokens": 0, "pipeline_s": 0.0},
    "phases": {"rank": 0},
}


def with_all_columns(name: str, table: pd.DataFrame) -> pd.DataFrame:
    """What could not be simulated yet did not happen."""
    columns = dict(_ZERO_COLUMNS.get(name, {}))
    if name == "requests":
        columns |= dict.fromkeys(map(column, CAUSES), table[column("own")] * 0)
    return table.assign(**{key: value for key, value in columns.items() if key not in table})


def halts_between_steps(run: Run) -> pd.DataFrame:
    """The holes between steps in which somebody ran. Nothing stored tells a swap from a memory stall."""
    steps, phases = run.steps, run.phases
    holes = steps[["replica", "rank", "kv_used_tokens"]].assign(
        start_s=steps["start_s"] + steps["duration_s"], end_s=steps.groupby("replica")["start_s"].shift(-1)
    )
    holes = holes[holes["end_s"] > holes["start_s"] + GRACE_S].sort_values("start_s", ignore_index=True)
    running = _last_to_end(holes, phases[phases["phase"].isin(["decode", "held", "skipped"])])
    is_lockstep = run.summary["kind"] in ("static", "dynamic") or steps["padding_tokens"].any()
    paused = _last_to_end(holes, phases[phases["phase"].isin(PAUSES if is_lockstep else ())])
    unpaused = "memory_stall" if run.requests[column("memory_stall")].any() else "preempted"
    holes = holes.assign(
        cause=paused["phase"].astype(object).fillna(unpaused), culprit_id=paused["id"].astype("Int64")
    )
    return holes[running["id"].notna() | paused["id"].notna()]


def _last_to_end(holes: pd.DataFrame, phases: pd.DataFrame) -> pd.DataFrame:
    """For each hole, the phase that ends last of those under way in its middle; empty if there is none."""
    phases = phases[["id", "replica", "phase", "start_s", "end_s"]].sort_values("start_s")
    leaders = phases[phases["end_s"] == phases.groupby("replica")["end_s"].cummax()]
    asked = holes[["replica"]].assign(start_s=(holes["start_s"] + holes["end_s"]) / 2).sort_values("start_s")
    found = pd.merge_asof(asked, leaders, on="start_s", by="replica").set_axis(asked.index)
    return found[found["end_s"] > found["start_s"]].reindex(holes.index)
