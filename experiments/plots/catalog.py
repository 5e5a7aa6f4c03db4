"""Every plot by name. Imports no plot until it is drawn, so that names can be checked cheaply."""

from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from simkit.core.errors import InputError, suggest

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from simkit.experiments.plots.chart import Chart
    from simkit.experiments.plots.view import View

ALL = "all"
FORMATS = ("png", "svg", "pdf")
CHROME_TRACE = "plots/chrome-trace.json"
_MAX_KEYS = 6


class Plot(NamedTuple):
    shows: str
    draw: "Callable[[View], Chart | None]"
    needs: str = "a completed request"


def _in(module: str, **arguments: int) -> "Callable[[View], Chart | None]":
    return lambda view: import_module(f"{__package__}.{module}").draw(view, **arguments)


PLOTS = {
    "overview": Plot("Throughput and latencies, run by run", _in("load.overview")),
    **{
        f"sweep-{number}": Plot(
            f"The figures that change along swept key {number}",
            _in("sweeps.metrics", position=number - 1),
            "a sweep" + f" of {number} keys" * (number > 1),
        )
        for number in range(1, _MAX_KEYS + 1)
    },
    "gain": Plot(
        "Each policy's gain over the first, along a sweep", _in("sweeps.gain"), "two swept policies"
    ),
    "throughput-latency": Plot(
        "Latency against throughput, or one latency against another", _in("sweeps.tradeoff"), "a sweep"
    ),
    "heat-maps": Plot("The figures over two swept keys", _in("sweeps.heat_maps"), "a sweep of two keys"),
    "timeline": Plot("The same few requests under each policy", _in("efficiency.timeline")),
    "efficiency": Plot(
        "Slot, padding and KV efficiency; FLOP and bandwidth use", _in("efficiency.by_policy")
    ),
    "efficiency-variance": Plot(
        "Slot efficiency against output spread and batch size",
        _in("efficiency.lockstep"),
        "a lockstep policy, and outputs that vary",
    ),
    "gpu-time": Plot("The ledger of GPU time", _in("efficiency.gpu_time")),
    "kv-memory": Plot("The ledger of KV memory", _in("efficiency.kv_memory")),
    "causes": Plot("The causes of latency, for the median and the tail", _in("head_of_line.causes")),
    "step-times": Plot("Step time over the run, with culprits", _in("head_of_line.step_times")),
    "token-gaps": Plot(
        "Each request's worst gap, with culprits", _in("head_of_line.token_gaps"), "streamed tokens"
    ),
    "slowdown": Plot(
        "Latency over time alone, against length", _in("head_of_line.slowdown"), "lengths that vary"
    ),
    "latency": Plot("Distributions of TTFT, TPOT, worst gap and E2EL", _in("load.latency")),
    "queue-kv": Plot("The queue, the running requests and KV memory over the run", _in("load.occupancy")),
    "service": Plot("The tokens served to each class over the run", _in("load.service"), "several classes"),
    "replicas": Plot("The load on each replica", _in("load.replicas"), "several replicas"),
}
"""By file name. No user's text goes into one."""


class Picture(NamedTuple):
    title: str
    caption: str
    images: dict[str, bytes]
    """By file format."""


def check_names(names: Iterable[str]) -> None:
    for name in names:
        if name != ALL and name not in PLOTS:
            raise InputError(f"unknown plot {name!r}. {suggest(name, [*PLOTS, ALL])}")


def why_not(name: str) -> str:
    return f"plot {name} does not apply to these results: it needs {PLOTS[name].needs}."


def draw_plot(name: str, view: "View", formats: Sequence[str]) -> Picture | None:
    """None if the plot does not apply to these results."""
    from simkit.experiments.plots.style import styled

    with styled():
        chart = PLOTS[name].draw(view)
        if chart is None:
            return None
        chart.finish()
        return Picture(chart.title, chart.caption, {suffix: chart.render(suffix) for suffix in formats})


def figure_of(name: str, view: "View") -> "Figure":
    """Raises `InputError` if there is no such plot of these results."""
    from simkit.experiments.plots.style import styled

    if name not in PLOTS:
        raise InputError(f"unknown plot {name!r}. {suggest(name, PLOTS)}")
    with styled():
        if (chart := PLOTS[name].draw(view)) is None:
            raise InputError(why_not(name))
        chart.lay_out()
        # Ticks take their style when they are first drawn.
        chart.figure.draw_without_rendering()
        return chart.figure
