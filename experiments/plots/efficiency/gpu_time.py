"""The ledger of GPU time."""

from simkit.experiments.plots.chart import Chart
from simkit.experiments.plots.stacks import ledger_chart, ledger_shares
from simkit.experiments.plots.style import CAUSE_FILLS, FAINT, GREY, NAVY, SKY, TEAL, Fill
from simkit.experiments.plots.view import View

_ITEMS = {
    "useful_prefill": ("useful prefill", Fill(NAVY)),
    "useful_decode": ("useful decode", Fill(SKY)),
    "padding": ("padding", CAUSE_FILLS["padding"]),
    "finished_slots": ("finished slots", CAUSE_FILLS["straggler"]),
    "recomputation": ("recomputation", CAUSE_FILLS["preempted"]),
    "swapping": ("swapping", Fill(TEAL, "xxx")),
    "faults": ("faults", CAUSE_FILLS["memory_stall"]),
    "overhead": ("overhead", Fill(GREY)),
    "idle": ("idle", Fill(FAINT)),
}


def draw(view: View) -> Chart | None:
    if not view.served:
        return None
    wholes = {"Share of the run's GPU time": ledger_shares(view, "gpu_time")[list(_ITEMS)]}
    note = (
        "Each step's time is shared among the tokens that it computed. Overhead is the host's time per step."
    )
    return ledger_chart(view, wholes, _ITEMS, "Where GPU time goes", note)
