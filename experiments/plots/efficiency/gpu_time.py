"""The ledger of GPU time."""

from simkit.experiments.plots.chart import Chart
from simkit.experiments.plots.stacks import ledger_chart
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
    note = "Finished slots are those that a lockstep batch still decodes for requests that have ended."
    return ledger_chart(view, "gpu_time", _ITEMS, "Where GPU time goes", "the run's GPU time", note)
