"""Times when a replica ran no step although requests were decoding. The steps table has no row for them."""

import numpy as np
import pandas as pd

from simkit.core.run import Run
from simkit.experiments.explain.kinds import is_lockstep

GRACE_S = 1e-6
"""Times that are this close are one instant."""
PAUSES = ("slow_client", "tool_call")


def halts(run: Run) -> pd.DataFrame:
    """`replica`, `start_s`, `end_s`, `kv_used_tokens`, and for a lockstep batch's `pause`, its `culprit_id`.

    A halt without a pause is a memory stall or a swap.
    """
    steps = run.steps
    holes = pd.DataFrame(
        {
            "replica": steps["replica"],
            "start_s": steps["start_s"] + steps["duration_s"],
            "end_s": steps.groupby("replica")["start_s"].shift(-1),
            "kv_used_tokens": steps["kv_used_tokens"],
        }
    )
    holes = holes[holes["end_s"] > holes["start_s"] + GRACE_S].sort_values("start_s", ignore_index=True)
    phases = run.phases
    running = _last_to_end(holes, phases[phases["phase"].isin(["decode", "held", "skipped"])])
    paused = _last_to_end(holes, phases[phases["phase"].isin(PAUSES if is_lockstep(run.summary) else ())])
    holes = holes.assign(pause=paused["phase"].astype(object), culprit_id=paused["id"])
    return holes[running["id"].notna() | paused["id"].notna()]


def _last_to_end(holes: pd.DataFrame, phases: pd.DataFrame) -> pd.DataFrame:
    """For each hole, the phase that ends last of those under way in its middle; empty if there is none."""
    phases = phases[["id", "replica", "phase", "start_s", "end_s"]].sort_values("start_s")
    leaders = phases[phases["end_s"] == phases.groupby("replica")["end_s"].cummax()]
    middle_s = (holes["start_s"] + holes["end_s"]) / 2
    asked = pd.DataFrame({"replica": holes["replica"].astype(np.int64), "start_s": middle_s}).sort_values(
        "start_s"
    )
    found = pd.merge_asof(asked, leaders.astype({"replica": np.int64}), on="start_s", by="replica")
    found = found.set_axis(asked.index)
    return found[found["end_s"] > found["start_s"]].reindex(holes.index)
