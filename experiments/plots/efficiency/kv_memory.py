"""The ledger of KV memory."""

from simkit.experiments.plots.chart import Chart
from simkit.experiments.plots.stacks import ledger_chart, ledger_shares
from simkit.experiments.plots.style import BROWN, CAUSE_FILLS, FAINT, NAVY, SAND, TEAL, Fill
from simkit.experiments.plots.view import View

_ITEMS = {
    "live": ("live tokens", Fill(NAVY)),
    "reserved_unused": ("reserved but unused", Fill(SAND)),
    "held_by_finished": ("held by finished requests", CAUSE_FILLS["straggler"]),
    "fragmented": ("fragmented", Fill(BROWN, "xxx")),
    "cached": ("cached prefixes", Fill(TEAL)),
    "free": ("free", Fill(FAINT)),
}


def draw(view: View) -> Chart | None:
    if not view.served:
        return None
    shares = ledger_shares(view, "kv_memory")[list(_ITEMS)]
    used = shares.drop(columns="free")
    wholes = {"Share of the KV pool": shares} if shares["free"].any() else {}
    # A mostly free pool would leave the other items too thin to see.
    if not wholes or shares["free"].max() > 0.5:
        wholes["Share of the memory that is not free"] = used.div(
            used.sum(axis="columns"), axis="index"
        ).fillna(0)
    return ledger_chart(view, wholes, _ITEMS, "Where KV memory goes", "Averaged over the run.")
