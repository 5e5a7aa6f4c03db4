"""The ledger of GPU time."""

from simkit.experiments.plots.chart import Chart
from simkit.experiments.plots.stacks import ledger_chart, ledger_shares
from simkit.experiments.plots.style import CAUSE_FILLS, FAINT, GREY, NAVY, PLUM, SKY, TEAL, Fill
from simkit.experiments.plots.view import View

_ITEMS = {
    "useful_prefill": ("useful prefill", Fill(NAVY)),
    "useful_decode": ("useful decode", Fill(SKY)),
    "drafting": ("drafting", Fill(TEAL)),
    "rejected_drafts": ("rejected drafts", Fill(PLUM, "////")),
    "rank_wait": ("waiting for other ranks", CAUSE_FILLS["other_ranks"]),
    "bubbles": ("pipeline bubbles", CAUSE_FILLS["pipeline"]),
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
