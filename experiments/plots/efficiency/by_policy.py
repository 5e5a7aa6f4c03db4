"""Slot, padding and KV efficiency, and the GPU's utilisation, run by run."""

from simkit.experiments.plots.bars import bar_panels
from simkit.experiments.plots.chart import Chart
from simkit.experiments.plots.figures import drawable
from simkit.experiments.plots.view import View

_FIGURES = {
    "slot_efficiency": "Output slots in use",
    "padding_efficiency": "Prompt slots in use",
    "kv_efficiency": "Allocated KV in use",
    "flop_utilization": "Useful FLOPs, of the peak",
    "bandwidth_utilization": "Bytes moved, of the peak",
}


def draw(view: View) -> Chart | None:
    names = drawable(view.shown_rows, list(_FIGURES))
    if not names or not view.served:
        return None
    note = (
        "In use means holding a real token. Useful FLOPs leave out padding, finished slots, recomputation "
        "and rejected drafts. Bytes moved include them."
    )
    return bar_panels(view, {name: _FIGURES[name] for name in names}, "Efficiency by policy", note)
