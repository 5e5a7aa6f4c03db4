"""A sweep's summary as axes and lines."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from simkit.experiments.explain.comparison import LOAD_KEYS
from simkit.experiments.explain.selection import MAX_POLICIES, at_middle
from simkit.experiments.explain.wording import listing
from simkit.experiments.plots.chart import Legend
from simkit.experiments.plots.figures import bound_on, figures, is_latency, is_share, title
from simkit.experiments.plots.style import (
    DASHES,
    GUIDE,
    MUTED,
    Look,
    fit,
    key,
    log_axis,
    look_at,
    percent_axis,
    plain_axis,
)
from simkit.experiments.plots.view import View

OVERLOADED = (key(MUTED, marker="o", linestyle="", markerfacecolor="white"), "hollow: overloaded")
_UNITS = {"rate": " (requests/s)", "concurrency": " (clients)", "block_size": " (tokens)"}


def value_text(value: object) -> str:
    if isinstance(value, bool | np.bool_ | dict | list) or value is None:
        return json.dumps(bool(value) if isinstance(value, np.bool_) else value).replace('"', "")
    return f"{value:,.10g}" if isinstance(value, int | float | np.number) else str(value)


@dataclass(frozen=True)
class SweptKey:
    name: str
    values: list[Any]
    """In the order of the sweep."""
    twin: str = ""
    """Another policy's key for the same thing."""

    @property
    def short_name(self) -> str:
        return " or ".join(name.rpartition(".")[2] for name in (self.name, self.twin) if name)

    @property
    def title(self) -> str:
        name = self.short_name if self.twin else self.name.removeprefix("workload.").removeprefix("policy.")
        return fit(name, 34) + _UNITS.get(self.short_name, "")

    @property
    def is_numeric(self) -> bool:
        return all(type(value) in (int, float) for value in self.values)

    def places(self, rows: pd.DataFrame) -> "pd.Series[float]":
        """Each row's place on an axis: its value, or the value's position if values are not numbers."""
        positions = {
            value_text(value): value if self.is_numeric else at for at, value in enumerate(self.values)
        }
        return rows[self.name].map(positions).astype(float)

    def mark(self, axes: Axes) -> None:
        """Make it the x axis."""
        axes.set_xlabel(self.title)
        if not self.is_numeric:
            chosen = range(0, len(self.values), 1 + (len(self.values) - 1) // 7)
            texts = [fit(value_text(self.values[at]), max(30 // len(chosen), 5), 3) for at in chosen]
            axes.set_xticks(chosen, texts)
            axes.set_xlim(-0.5, len(self.values) - 0.5)
            return
        values = sorted(self.values)
        is_log = values[0] > 0 and values[-1] >= 8 * values[0] and np.median(values) < 0.4 * values[-1]
        if is_log:
            log_axis(axes.xaxis, values[0], values[-1], ticks=5)
        else:
            plain_axis(axes.xaxis, 6, whole=all(float(value).is_integer() for value in values))
        ticks = values[:: 1 + (len(values) - 1) // 6]
        if (
            is_log
            and len(values) <= 12
            and np.diff(np.log(ticks)).min() > 0.14 * np.log(values[-1] / values[0])
        ):
            axes.set_xticks(ticks)


class Line(NamedTuple):
    rows: pd.DataFrame
    look: Look
    dashes: Any

    def trace(self, axes: Axes, x: "pd.Series[float]", y: "pd.Series[float]") -> None:
        color, marker = self.look
        size = 4.5 if len(x) <= 15 else 2.5
        axes.plot(x, y, color=color, linestyle=self.dashes, marker=marker, markersize=size, linewidth=1.3)
        overloaded = self.rows["overloaded"]
        axes.plot(
            x[overloaded], y[overloaded], marker, color=color, markersize=size + 0.5, markerfacecolor="white"
        )


class Sweep:
    """`rows` is the summary with swept values as text, empty only where a key does not sweep the run."""

    def __init__(self, view: View) -> None:
        self.view = view
        self.policies = list(view.looks)[:MAX_POLICIES]
        self.rows = view.summary[view.summary["policy"].isin(self.policies)].copy()
        self.keys: list[SweptKey] = []
        for name in view.results.swept:
            values = [view.results.runs[label].summary.get(name) for label in self.rows["run"]]
            texts = pd.Series([value_text(value) for value in values], self.rows.index, dtype=object)
            # A swept null is told from no value by the run's other values under the same policy.
            is_swept = (texts != value_text(None)).groupby(self.rows["policy"]).transform("any")
            self.rows[name] = texts.where(is_swept)
            distinct = {
                text: value for text, value, swept in zip(texts, values, is_swept, strict=True) if swept
            }
            if len(distinct) > 1:
                self._add(SweptKey(name, list(distinct.values())))

    def _add(self, new: SweptKey) -> None:
        """Keys that give different policies the same values, as seats and batch sizes do, are one axis."""
        for position, old in enumerate(self.keys):
            theirs, ours = self.rows[old.name], self.rows[new.name]
            if old.values == new.values and not old.twin and not (theirs.notna() & ours.notna()).any():
                self.rows[old.name] = theirs.where(theirs.notna(), ours)
                self.keys[position] = SweptKey(old.name, old.values, new.name)
                return
        self.keys.append(new)

    @property
    def main_key(self) -> SweptKey:
        """The load if it is swept, else an option that the user can tune."""
        return min(self.keys, key=lambda k: (not k.name.endswith(LOAD_KEYS), not k.name.startswith("polic")))

    def hold(self, free: Sequence[SweptKey]) -> tuple[pd.DataFrame, str]:
        """The rows with every other key at its middle value, and a sentence that says so."""
        held = [swept for swept in self.keys if swept not in free]
        rows = at_middle(self.rows, tuple(swept.name for swept in held))
        texts = [
            f"{swept.short_name} = {fit(rows[swept.name].dropna().iloc[0], 40)}"
            for swept in held
            if rows[swept.name].notna().any()
        ]
        notes = [f"Held at {listing(texts)}."] if texts else []
        if len(self.view.looks) > MAX_POLICIES:
            notes.append(f"Showing the first {MAX_POLICIES} policies.")
        return rows, " ".join(notes)

    def lines_along(self, along: SweptKey) -> tuple[list[Line], Legend, str]:
        """A line per policy and, while few, per value of one more key. With a legend and a note."""
        others = [swept for swept in self.keys if swept is not along]
        fitting = [swept for swept in others if len(swept.values) <= len(DASHES)]
        second = next((swept for swept in fitting if len(swept.values) * len(self.policies) <= 8), None)
        rows, note = self.hold([along, second] if second else [along])
        texts = [value_text(value) for value in second.values] if second else []
        dashes = dict(zip(texts, DASHES, strict=False))
        # With one policy, colours are free to tell the second key's values apart.
        looks = {text: look_at(index) for index, text in enumerate(texts) if len(self.policies) == 1}
        lines = []
        legend: Legend = []
        for policy, own in rows.groupby("policy", sort=False):
            look = self.view.looks[str(policy)]
            own = own.assign(place=along.places(own)).sort_values("place")
            for value, part in own.groupby(second.name, dropna=False) if second else [(None, own)]:
                lines.append(Line(part, looks.get(str(value), look), dashes.get(str(value), "-")))
            legend += [(key(look.color, marker=look.marker), fit(policy, 40))] * (not looks)
        for text, dash in dashes.items():
            color, marker = looks.get(text, (MUTED, ""))
            label = f"{second and second.short_name} = {fit(text, 30)}"
            legend.append((key(color, linestyle=dash, marker=marker), label))
        legend += [OVERLOADED] * bool(rows["overloaded"].any())
        return lines, legend, note


def frame_metrics(view: View, grid: Sequence[Axes], names: Sequence[str], rows: pd.DataFrame) -> Legend:
    """Give each metric's panel its title, its scale and the SLO's bound. Returns the bound's legend."""
    legend: Legend = []
    for axes, name in zip(grid, names, strict=True):
        axes.set_title(title(name))
        legend = scale_metric(view, axes.yaxis, name, rows) or legend
    return legend


def scale_metric(view: View, axis: Axis, name: str, rows: pd.DataFrame) -> Legend:
    """Make a metric an axis: logarithmic for a latency, else from zero. Returns the bound's legend."""
    (values, half), bound, is_upright = figures(rows, name), bound_on(view, name), axis is axis.axes.yaxis
    high = max((values + half).max(), bound)
    if is_latency(name):
        log_axis(axis, min(values[values > 0].min(), bound or high), high, seconds=True)
    else:
        (axis.axes.set_ylim if is_upright else axis.axes.set_xlim)(0, 1.05 if is_share(name) else high * 1.08)
        plain_axis(axis, 5)
    if is_share(name):
        percent_axis(axis)
    if bound:
        (axis.axes.axhline if is_upright else axis.axes.axvline)(bound, **GUIDE)
    return [(key(**GUIDE), "SLO")] * bool(bound)
