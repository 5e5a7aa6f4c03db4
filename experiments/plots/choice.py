"""Which plots an experiment gets, if it names none."""

from simkit.experiments.explain.comparison import LOAD_KEYS
from simkit.experiments.explain.kinds import is_lockstep
from simkit.experiments.explain.tail import NOTABLE
from simkit.experiments.plots.sweeps.grid import Sweep
from simkit.experiments.plots.view import View

_MOST = 4
_MAX_SWEEPS = 2
_WASTE = ("recomputation", "swapping", "faults", "drafting", "rejected_drafts", "rank_wait", "bubbles")
_STALL = 5
"""Gaps are worth a plot if the worst are this many times the median."""


def telling_plots(view: View) -> list[str]:
    """The deciding plot first, and then those that explain something in these results."""
    rows = [shown.run.summary for shown in view.served]
    ledgers = [shown.run.ledgers for shown in view.served]
    reasons = {
        "causes": True,
        "service": any(len(shown.run.classes) > 1 for shown in view.served),
        "timeline": any(map(is_lockstep, rows)),
        "queue-kv": any(row["overloaded"] or row["preemptions"] for row in rows),
        "gpu-time": any(own.loc[own["item"].isin(_WASTE), "share"].sum() > NOTABLE for own in ledgers),
        "token-gaps": any(
            (row["p99_max_itl_ms"] or 0) > _STALL * (row["median_itl_ms"] or 0) for row in rows
        ),
        "replicas": any(len(shown.run.replicas) > 1 for shown in view.served),
    }
    return [*_deciding(view), *(name for name, is_telling in reasons.items() if is_telling)][:_MOST]


def _deciding(view: View) -> list[str]:
    keys = Sweep(view).keys if view.results.swept else []
    if not keys:
        return ["overview" if len(view.labels) > 1 else "latency"]
    sweeps = [f"sweep-{number}" for number in range(1, min(len(keys), _MAX_SWEEPS) + 1)]
    return ["throughput-latency"] * any(key.name.endswith(LOAD_KEYS) for key in keys) + sweeps
