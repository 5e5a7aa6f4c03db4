"""The ledger of KV memory."""

from simkit.experiments.plots.chart import Chart
from simkit.experiments.plots.stacks import ledger_chart, ledger_shares
from simkit.experiments.plots.style import BROWN, CAUSE_FILLS, FAINT, NAVY, SAND, TEAL, Fill, short_number
from simkit.experiments.plots.view import View

_OF_POOL = "Share of the KV pool"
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
    wholes = {_OF_POOL: shares} if shares["free"].any() else {}
    # A mostly free pool would leave the other items too thin to see.
    if not wholes or shares["free"].max() > 0.5:
        wholes["Share of the memory that is not free"] = used.div(
            used.sum(axis="columns"), axis="index"
        ).fillna(0)
    chart = ledger_chart(view, wholes, _ITEMS, "Where KV memory goes", "Averaged over the run.")
    if _OF_POOL in wholes:
        axes = chart.figure.axes[0]
        for row, shown in enumerate(view.served):
            pool = f"of {short_number(shown.pool_tokens)} tokens" if shown.pool_tokens else "no limit"
            axes.text(1.02, row, pool, va="center", size=8)
    return chart
