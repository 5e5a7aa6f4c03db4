"""Colours, fonts and axes that all plots share."""

import math
import textwrap
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib.artist import Artist
from matplotlib.axis import Axis
from matplotlib.font_manager import fontManager
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator

from simkit.experiments.explain.wording import duration, number, printable

INK, MUTED, FAINT = "#222222", "#666666", "#DDDDDD"

# Okabe and Ito's colours, then some of Paul Tol's. Both sets are made for colour-blind readers.
POLICY_COLORS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#000000", "#882255", "#999933", "#332288", "#44AA99", "#117733"),
)
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "<", ">", "p", "h")
DASHES: tuple[Any, ...] = ("-", (0, (5, 1.5)), (0, (1, 1)), (0, (5, 1.5, 1, 1.5)), (0, (3, 3)))
GUIDE: dict[str, Any] = {"color": INK, "linewidth": 0.8, "linestyle": (0, (2, 2))}
_KIND_LOOKS = {"continuous": 0, "static": 1, "chunked_prefill": 2, "dynamic": 4}


class Look(NamedTuple):
    color: str
    marker: str


def policy_looks(kinds: Mapping[str, str]) -> dict[str, Look]:
    """By label. The first policy of each generic kind has that kind's look, so that reports compare."""
    firsts = {kind: policy for policy, kind in reversed(list(kinds.items()))}
    taken = {policy: _KIND_LOOKS[kind] for kind, policy in firsts.items() if kind in _KIND_LOOKS}
    free = (index for index in count() if index not in taken.values())
    indices = {policy: taken[policy] if policy in taken else next(free) for policy in kinds}
    return {policy: look_at(index) for policy, index in indices.items()}


def look_at(index: int) -> Look:
    return Look(POLICY_COLORS[index % len(POLICY_COLORS)], MARKERS[index % len(MARKERS)])


class Fill(NamedTuple):
    """How a kind of work or of delay is painted. A hatch tells apart those that share a hue."""

    color: str
    hatch: str = ""

    @property
    def paint(self) -> dict[str, Any]:
        return {"facecolor": self.color, "hatch": self.hatch, "edgecolor": "white", "linewidth": 0}

    def swatch(self) -> Patch:
        return Patch(**self.paint)


# From Paul Tol's schemes.
NAVY, SKY, SAND, ROSE, PLUM = "#223366", "#88BBDD", "#DDCC77", "#CC6677", "#AA4499"
TEAL, OLIVE, BROWN, GREY = "#44AA99", "#999933", "#664411", "#999999"

CAUSE_FILLS = {
    "own": Fill(SKY),
    "others_prefill": Fill(PLUM),
    "others_decode": Fill(NAVY),
    "padding": Fill(SAND),
    "straggler": Fill(ROSE, "////"),
    "queue_window": Fill("#BBBBBB", "...."),
    "queue_busy": Fill("#BBBBBB"),
    "queue_seats": Fill("#777777"),
    "queue_budget": Fill("#777777", "\\\\\\\\"),
    "queue_kv": Fill("#333333", "xxx"),
    "preempted": Fill(BROWN),
    "slow_client": Fill(OLIVE, "\\\\\\\\"),
    "tool_call": Fill(TEAL, "||||"),
    "memory_stall": Fill("#882255", "...."),
    "thermal_throttle": Fill("#EE8866"),
    "slow_rank": Fill("#EE8866", "xxx"),
    "slow_link": Fill("#EE8866", "||||"),
    "queue_decode": Fill("#777777", "----"),
    "transfer": Fill("#117733"),
    "front_end": Fill(TEAL),
    "other_ranks": Fill(ROSE),
    "pipeline": Fill(OLIVE),
    "kv_load": Fill("#117733", "////"),
}

_WIDE_FONTS = (
    "Noto Sans CJK SC",
    "WenQuanYi Zen Hei",
    "Droid Sans Fallback",
    "Noto Sans CJK JP",
    "PingFang SC",
    "Microsoft YaHei",
    "Arial Unicode MS",
)
_SETTINGS = {
    "text.parse_math": False,  # labels are users' text
    "text.color": INK,
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.titlelocation": "left",
    "axes.titley": 1.0,  # a fixed place saves measuring every tick
    "axes.titlepad": 5,
    "axes.edgecolor": MUTED,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#ECECEC",
    "grid.linewidth": 0.6,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "lines.linewidth": 1.5,
    "lines.markersize": 4.5,
    "hatch.linewidth": 0.6,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.hashsalt": "simkit",
}


@contextmanager
def styled() -> Iterator[None]:
    """Our settings in place of the user's own, for as long as a plot is drawn and saved."""
    installed = {font.name for font in fontManager.ttflist}
    fonts = ["DejaVu Sans", *(name for name in _WIDE_FONTS if name in installed)]
    with (
        matplotlib.style.context(["default", {**_SETTINGS, "font.family": fonts}]),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def fit(label: object, width: int, lines: int = 1) -> str:
    """A label on at most so many lines. It loses its middle, since a run's label ends in its swept values."""
    text = printable(label)
    while True:
        # A tab marks where a line may break, since a printable text has none.
        rows = _pack(text.replace(",", ",\t").replace(" ", " \t").split("\t"), width)
        if len(rows) <= lines:
            return "\n".join(rows)
        kept = (min(len(text), width * lines + 1) - 2) // 2
        text = f"{text[:kept]}…{text[-kept:]}"


def _pack(words: list[str], width: int) -> list[str]:
    rows = [""]
    for word in words:
        for piece in textwrap.wrap(word, width, drop_whitespace=False):
            if len(rows[-1]) + len(piece.rstrip()) > width:
                rows.append("")
            rows[-1] += piece
    return [row.strip() for row in rows]


def short_number(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e4, "k")):
        if abs(value) >= size:
            return f"{number(value / (1e3 if suffix == 'k' else size))}{suffix}"
    return number(value)


def plain_axis(axis: Axis, ticks: int = 6, whole: bool = False) -> None:
    axis.set_major_locator(
        MaxNLocator(ticks, steps=[1, 2, 2.5, 5, 10], integer=whole, min_n_ticks=1 if whole else 2)
    )
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))


def percent_axis(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda share, _: f"{share:.0%}"))


def log_axis(axis: Axis, low: float, high: float, ticks: int = 6, seconds: bool = False) -> None:
    """A logarithmic axis that spans these positive values, with few ticks and plain numbers on them."""
    pad = max((high / low) ** 0.05, math.sqrt(2.6 * low / high))
    low, high = low / pad, high * pad
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for leads in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
        places = [
            lead * 10.0**decade for decade in decades for lead in leads if low <= lead * 10.0**decade <= high
        ]
        if len(places) <= ticks:
            break
    if len(places) < 2:
        places = [place for place in MaxNLocator(3).tick_values(low, high) if low <= place <= high]
    axis.axes.set(**{f"{axis.axis_name}lim": (low, high), f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
    axis.set_major_locator(FixedLocator(places[:: math.ceil(len(places) / ticks)]))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(
        FuncFormatter(lambda value, _: duration(value) if seconds else short_number(value))
    )


def key(color: str = INK, **style: Any) -> Artist:
    """A line or a marker for a legend."""
    return Line2D([], [], color=color, **style)
