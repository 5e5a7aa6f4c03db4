"""The ledger of KV memory."""

from simkit.experiments.plots.chart import Chart
from simkit.experiments.plots.stacks import ledger_chart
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
    note = "Averaged over the run."
    if view.summary["kv_capacity_tokens"].isna().any():
        note += " Where the pool has no limit, the whole is the memory allocated."
    return ledger_chart(view, "kv_memory", _ITEMS, "Where KV memory goes", "KV memory", note)
