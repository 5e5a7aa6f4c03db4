"""Throughput beside the latencies, run by run."""

from simkit.experiments.plots.bars import bar_panels
from simkit.experiments.plots.chart import Chart
from simkit.experiments.plots.figures import is_less_better, telling, throughput_of
from simkit.experiments.plots.view import View

_LATENCIES = ("p99_ttft_ms", "median_tpot_ms", "p99_max_itl_ms", "median_e2el_ms")


def draw(view: View) -> Chart | None:
    if not view.served:
        return None
    rows = view.shown_rows
    names = telling(view, rows, [throughput_of(rows), *_LATENCIES], 4)
    is_mixed = len({is_less_better(name) for name in names}) > 1
    note = "A shorter bar is better for a latency, and a longer one for the rest." * is_mixed
    return bar_panels(view, dict.fromkeys(names, ""), "The runs side by side", note)
