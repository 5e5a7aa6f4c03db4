"""Every plot, in the order of the report, and the drawing of them all."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from simkit.experiments.plots.chart import Chart
from simkit.experiments.plots.efficiency import by_policy, gpu_time, kv_memory, lockstep, timeline
from simkit.experiments.plots.head_of_line import causes, slowdown, step_times, token_gaps
from simkit.experiments.plots.load import latency, occupancy, replicas
from simkit.experiments.plots.style import styled
from simkit.experiments.plots.sweeps import heat_maps, metrics, tradeoff
from simkit.experiments.plots.view import View

_MAX_KEYS = 6


class Plot(NamedTuple):
    section: str
    draw: Callable[[View], Chart | None]


PLOTS = {
    **{
        f"sweep-{position + 1}": Plot("Sweep", partial(metrics.draw, position=position))
        for position in range(_MAX_KEYS)
    },
    "throughput-latency": Plot("Sweep", tradeoff.draw),
    "heat-maps": Plot("Sweep", heat_maps.draw),
    "timeline": Plot("Efficiency", timeline.draw),
    "efficiency": Plot("Efficiency", by_policy.draw),
    "efficiency-variance": Plot("Efficiency", lockstep.draw),
    "gpu-time": Plot("Efficiency", gpu_time.draw),
    "kv-memory": Plot("Efficiency", kv_memory.draw),
    "causes": Plot("Head of line", causes.draw),
    "step-times": Plot("Head of line", step_times.draw),
    "token-gaps": Plot("Head of line", token_gaps.draw),
    "slowdown": Plot("Head of line", slowdown.draw),
    "latency": Plot("Latency and load", latency.draw),
    "queue-kv": Plot("Latency and load", occupancy.draw),
    "replicas": Plot("Latency and load", replicas.draw),
}
"""By file name. No user's text goes into one."""


class Picture(NamedTuple):
    title: str
    caption: str
    images: dict[str, bytes]
    """By file format."""


def draw_plot(name: str, view: View, formats: Sequence[str]) -> Picture | None:
    """None if the plot does not apply to these results."""
    with styled():
        chart = PLOTS[name].draw(view)
        if chart is None:
            return None
        chart.lay_out()
        return Picture(chart.title, chart.caption, {suffix: chart.render(suffix) for suffix in formats})
