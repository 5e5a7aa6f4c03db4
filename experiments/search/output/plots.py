"""The bounded figures against load, and what tuning gained."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.execution.summary import labels
from simkit.experiments.explain.selection import spread_evenly
from simkit.experiments.explain.wording import count, number
from simkit.experiments.plots.chart import Chart, Legend, name_points, panels
from simkit.experiments.plots.style import (
    DASHES,
    FAINT,
    GUIDE,
    INK,
    MARKERS,
    MUTED,
    POLICY_COLORS,
    fit,
    key,
    log_axis,
    plain_axis,
    policy_looks,
)
from simkit.experiments.search.load.capacity import Capacity
from simkit.experiments.search.output.plans import Plans
from simkit.experiments.search.output.text import pick_name, point_name
from simkit.experiments.search.tuning.contest import Contest, Point

Look = dict[str, Any]

_MAX_RUNS = 12
_MAX_CONTESTS = 4
_MAX_NUMBERED = 9
_HEADROOM = 100
"""How far above its bound a figure is followed: overload would otherwise flatten all that matters."""
_HOLLOW: Look = {"markerfacecolor": "white"}
_STAR: Look = {"marker": "*", "markersize": 12, "markeredgecolor": INK, "markeredgewidth": 0.6, "zorder": 4}


def capacity_chart(runs: Sequence[PlannedRun], by_run: Mapping[str, Capacity]) -> Chart:
    shown = [runs[index] for index in spread_evenly(len(runs), _MAX_RUNS)]
    looks = _looks(runs)
    names = list(dict.fromkeys(name for run in shown for name in run.slo.bounds))
    figure, grid = panels(len(names), 2, 3.2, sharex=True)
    loads = [probe.load for run in shown for probe in by_run[run.label].probes]
    units = dict.fromkeys(_unit(by_run[run.label]) for run in shown)
    for axes, name in zip(grid, names, strict=True):
        values = [
            value for run in shown for value in _draw_curve(axes, by_run[run.label], name, looks[run.label])
        ]
        bounds = sorted({run.slo.bounds[name] for run in shown if name in run.slo.bounds})
        for bound in bounds:
            axes.axhline(bound, **GUIDE)
        _scale(axes.yaxis, values, bounds)
        log_axis(axes.xaxis, min(loads), max(loads))
        axes.set(title=name, xlabel=" or ".join(units))
    legend: Legend = [(key(**looks[run.label]), _with_answer(run, by_run[run.label])) for run in shown]
    legend += [(key(linestyle="", **_STAR), "highest load that passes"), (key(**GUIDE), "SLO")]
    notes = [
        "Each point is a simulation. Hollow points miss a bound, in any panel, or are overloaded.",
        f"The upright band is the highest load's {_interval(by_run.values())}.",
        f"Showing {len(shown)} of {len(runs)} runs." if len(shown) < len(runs) else "",
    ]
    return Chart(figure, "The bounded figures against load", notes, legend)


def tuning_chart(runs: Sequence[PlannedRun], contests: Sequence[Contest]) -> Chart:
    shown = contests[:_MAX_CONTESTS]
    looks = _looks(runs)
    figure, grid = panels(2 * len(shown), 2, 3.2)
    names: list[str] = []
    for contest, gains, front in zip(shown, grid[::2], grid[1::2], strict=True):
        _draw_gains(gains, contest, looks)
        _draw_front(front, contest, looks)
        names += _number_front(front, contest, len(names) + 1, _MAX_NUMBERED // len(shown))
    interval = _interval(tuned.best.capacity for tuned in shown[0].tuned.values())
    notes = [
        f"Left: the highest load per GPU within the SLO, as written (grey) and tuned, with its {interval}.",
        "Right: the settings that carry the top run's load without overload.",
        f"Up to {_MAX_NUMBERED} on the front are numbered, and named as in the printed table.",
        f"Showing {len(shown)} of {len(contests)} conditions." if len(shown) < len(contests) else "",
    ]
    return Chart(figure, "What tuning gains, and what it trades", notes, _front_legend(shown, looks, names))


def _front_legend(contests: Sequence[Contest], looks: Mapping[str, Look], names: Sequence[str]) -> Legend:
    drawn = list(dict.fromkeys(point.label for contest in contests for point in contest.points))
    if not drawn:
        return []
    picks = {pick_name(contest) for contest in contests if contest.points}
    plain: Look = {"color": MUTED, "marker": "o", "linestyle": ""}
    return [
        *((key(**looks[label] | {"linestyle": ""}), fit(label, 48)) for label in drawn[:_MAX_RUNS]),
        (key(**plain | _HOLLOW), "hollow: misses the SLO"),
        (key(**plain | _STAR), fit(picks.pop(), 48) if len(picks) == 1 else "the top run as tuned"),
        (key(INK, linewidth=0.7), "the front"),
        (key(**GUIDE), "SLO"),
        *((key(linestyle=""), f"{n} = {name}") for n, name in enumerate(names, 1)),
    ]


def _interval(capacities: Iterable[Capacity]) -> str:
    return "95% interval" if all(capacity.is_random for capacity in capacities) else "margin of error"


def plan_chart(plans: Plans) -> Chart:
    shown = list(plans.rankings.items())[:_MAX_CONTESTS]
    figure, grid = panels(len(shown), 2, min(1.4 + 0.55 * max(len(ranking) for _, ranking in shown), 8))
    for axes, (title, ranking) in zip(grid, shown, strict=True):
        for row, entry in enumerate(ranking):
            fleets = ((-0.18, entry.offer.fleet, POLICY_COLORS[0]), (0.18, entry.offer.slower, FAINT))
            for offset, fleet, color in fleets[: 1 + entry.offer.is_slower_tried]:
                bar = axes.barh(row + offset, entry.cost(fleet) or 0, 0.34, color=color)
                words = (
                    "misses the SLO" if fleet is None else f"{count(fleet.gpus, 'GPU')}: {fleet.describe()}"
                )
                axes.bar_label(bar, [words], padding=3, size=7.5)
        axes.set_yticks(range(len(ranking)), [fit(entry.name, 30, 2) for entry in ranking])
        axes.set_xlim(0, max(axes.get_xlim()[1] * 1.5, 1))
        axes.grid(False, axis="y")
        axes.invert_yaxis()
        unit = "GPUs" if plans.prices is None else "Cost per hour"
        axes.set(title=fit(title or f"At {plans.target(ranking[0].run)}", 48), xlabel=unit)
    notes = [
        "The least that meets the SLO on each GPU type. Grey: if every step took 10% longer.",
        f"Showing {len(shown)} of {len(plans.rankings)} conditions." * (len(shown) < len(plans.rankings)),
    ]
    return Chart(figure, "What each GPU type costs", notes)


def _looks(runs: Sequence[PlannedRun]) -> dict[str, Look]:
    """By label. Each policy has its colour in the report, and its runs differ in marker and dashes."""
    looks: dict[str, Look] = {}
    for policy, (color, marker) in policy_looks(
        {run.policy: labels(run, ())["kind"] for run in runs}
    ).items():
        for index, run in enumerate(run for run in runs if run.policy == policy):
            looks[run.label] = {
                "color": color,
                "marker": MARKERS[(MARKERS.index(marker) + index) % len(MARKERS)],
                "linestyle": DASHES[index % len(DASHES)],
            }
    return looks


def _unit(capacity: Capacity) -> str:
    return "Concurrency" if capacity.is_closed else "Requests per second"


def _with_answer(run: PlannedRun, capacity: Capacity) -> str:
    missing = capacity.limited_by if capacity.is_too_short else "no load passes"
    return f"{fit(run.label, 48)}: {missing if capacity.load is None else capacity.show(capacity.load)}"


def _draw_curve(axes: Axes, capacity: Capacity, name: str, look: Look) -> list[float]:
    """Returns the values drawn."""
    probes = [probe for probe in capacity.probes if probe.figures[name] is not None]
    loads, values = [probe.load for probe in probes], np.array([probe.figures[name] for probe in probes])
    half = np.array([probe.figures.get(f"{name}_ci95") or 0 for probe in probes])
    axes.plot(loads, values, **look, **_HOLLOW)
    if capacity.load and capacity.ci95:
        ends = capacity.load - capacity.ci95, capacity.load + capacity.ci95
        axes.axvspan(*ends, color=look["color"], alpha=0.12, linewidth=0)
    if half.any():
        axes.fill_between(loads, values - half, values + half, color=look["color"], alpha=0.18, linewidth=0)
    for probe in probes:
        if probe.passes:
            axes.plot(probe.load, probe.figures[name], **(look | _STAR if probe is capacity.best else look))
    return list(values)


def _scale(axis: Any, values: Sequence[float], bounds: Sequence[float]) -> None:
    span = [*values, *bounds]
    if min(span) > 0:
        log_axis(axis, min(span), min(max(span), max(bounds, default=max(span)) * _HEADROOM))
    else:
        plain_axis(axis)


def _draw_gains(axes: Axes, contest: Contest, looks: Mapping[str, Look]) -> None:
    runs = contest.runs[:_MAX_RUNS]
    for row, run in enumerate(runs):
        tuned = contest.tuned[run.label]
        bars = ((-0.18, tuned.before, FAINT), (0.18, tuned.best.capacity, looks[run.label]["color"]))
        for offset, capacity, color in bars:
            gpus = capacity.witness.figures["gpus"]
            load, half = (capacity.load or 0) / gpus, (capacity.ci95 or 0) / gpus
            bar = axes.barh(row + offset, load, 0.34, color=color, xerr=half, error_kw={"linewidth": 0.7})
            axes.bar_label(bar, [number(load) if load else capacity.load_text], padding=3, size=7.5)
    axes.set_yticks(range(len(runs)), [fit(run.label, 30, 2) for run in runs])
    axes.set_xlim(0, max(axes.get_xlim()[1] * 1.12, 1e-9))
    axes.grid(False, axis="y")
    axes.invert_yaxis()
    axes.set(
        title=fit(contest.title or "Highest load", 48), xlabel=f"{_unit(contest.pick.capacity)}, per GPU"
    )


def _draw_front(axes: Axes, contest: Contest, looks: Mapping[str, Look]) -> None:
    if not (points := _drawable(contest)):
        axes.set_axis_off()
        return
    front = [_place(contest, point) for point in points if point.is_on_front]
    axes.plot(*zip(*front, strict=True), color=INK, linewidth=0.7)
    for point in points:
        mark = _STAR if contest.is_winner(point) else {} if point.trial.probe.passes else _HOLLOW
        axes.plot(*_place(contest, point), **(looks[point.label] | mark))
    bounds = contest.runs[0].slo.bounds
    sides = zip(contest.axes, (axes.xaxis, axes.yaxis), (axes.axvline, axes.axhline), strict=False)
    for name, axis, draw_line in sides:
        own = [bounds[name]] if name in bounds else []
        for bound in own:
            draw_line(bound, **GUIDE)
        _scale(axis, [point.trial.probe.figures[name] for point in points], own)
        axis.set_label_text(name)
    axes.set_title(f"At {contest.pick.capacity.show(contest.front_load)}")


def _number_front(axes: Axes, contest: Contest, first: int, most: int) -> list[str]:
    """Returns the names for the legend. They are too long to stand among the points."""
    front = [point for point in _drawable(contest) if point.is_on_front and not contest.is_winner(point)]
    front = [front[index] for index in spread_evenly(len(front), most)]
    name_points(axes, [(*_place(contest, point), str(n)) for n, point in enumerate(front, first)])
    return [fit(point_name(contest, point), 60) for point in front]


def _drawable(contest: Contest) -> list[Point]:
    return [point for point in contest.points if None not in _place(contest, point)]


def _place(contest: Contest, point: Point) -> list[Any]:
    return [point.trial.probe.figures[name] for name in contest.axes[:2]]
