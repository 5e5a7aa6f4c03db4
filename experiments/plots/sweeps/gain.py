"""Each policy's figures over those of the first, along a sweep: where a change pays, and where it stops."""

from collections.abc import Iterator
from itertools import pairwise

import pandas as pd
from matplotlib.ticker import FuncFormatter

from simkit.experiments.explain.wording import number
from simkit.experiments.plots.chart import Chart, Legend, panels
from simkit.experiments.plots.figures import figures, is_less_better, telling, throughput_of, title
from simkit.experiments.plots.style import INK, fit, key, log_axis, plain_axis
from simkit.experiments.plots.sweeps.grid import OVERLOADED, Line, Sweep, SweptKey
from simkit.experiments.plots.view import View

_LATENCIES = ("median_tpot_ms", "p99_ttft_ms", "p99_max_itl_ms")
_MAX_TOLD = 4
_LINEAR_UP_TO = 4


def draw(view: View) -> Chart | None:
    sweep = Sweep(view)
    if not sweep.keys:
        return None
    along = sweep.main_key
    rows, held = sweep.hold([along])
    first, *others = (own for _, own in rows.groupby("policy", sort=False))
    # A policy that the key does not sweep has one row, which stands at every place.
    pairs = [_paired(first, own, along) for own in others]
    pairs = [(base, own) for base, own in pairs if len(own)]
    names = telling(view, rows, [throughput_of(rows), *_LATENCIES], 3)
    if not pairs or not names:
        return None
    base_name = fit(first["policy"].iloc[0], 40)
    figure, grid = panels(len(names), 3, 2.6, sharex=True)
    for axes, name in zip(grid, names, strict=True):
        gains = [_gain(base, own, name) for base, own in pairs]
        for (base, own), gain in zip(pairs, gains, strict=True):
            marked = own.assign(overloaded=own["overloaded"] | base["overloaded"])
            Line(marked, view.looks[own["policy"].iloc[0]], "-").trace(axes, own["place"], gain)
        axes.axhline(1, color=INK, linewidth=0.9, zorder=1.5)
        every = pd.concat([*gains, pd.Series([0.9, 1.1])])
        if every.max() > _LINEAR_UP_TO * every.min():
            log_axis(axes.yaxis, every.min(), every.max(), ticks=7)
        else:
            plain_axis(axes.yaxis, 7)
        axes.yaxis.set_major_formatter(
            FuncFormatter(lambda gain, _: f"{number(gain)}\N{MULTIPLICATION SIGN}")
        )
        axes.set_title(title(name).partition(" (")[0])
    for axes in grid[-3:]:
        along.mark(axes)
    for axes in grid[::3]:
        axes.set_ylabel(f"Gain over {fit(base_name, 24)}")
    policies = [own["policy"].iloc[0] for _, own in pairs]
    legend: Legend = [(key(view.looks[p].color, marker=view.looks[p].marker), fit(p, 40)) for p in policies]
    legend += [(key(linewidth=0.9), base_name), *[OVERLOADED] * bool(rows["overloaded"].any())]
    turns = [turn for base, own in pairs for turn in _turns(own, _gain(base, own, names[0]), along)]
    notes = [
        f"Above the line is better than {base_name}.",
        f"In the first panel, {'; '.join(turns)}." if 0 < len(turns) <= _MAX_TOLD else "",
        held,
    ]
    return Chart(figure, f"Gain over {base_name}", notes, legend)


def _paired(first: pd.DataFrame, own: pd.DataFrame, along: SweptKey) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Both policies' rows at the places that they share."""
    tables = [rows.assign(place=along.places(rows)).set_index("place", drop=False) for rows in (first, own)]
    swept = [set(rows.index.dropna()) for rows in tables if rows.index.notna().any()]
    places = sorted(set.intersection(*swept)) if swept else []
    base, other = (
        rows.loc[places] if rows.index.notna().any() else rows.iloc[[0] * len(places)] for rows in tables
    )
    return base.set_axis(places), other.set_axis(places).assign(place=places)


def _gain(base: pd.DataFrame, own: pd.DataFrame, name: str) -> "pd.Series[float]":
    theirs, ours = (values.where(values > 0) for values, _ in (figures(base, name), figures(own, name)))
    return theirs / ours if is_less_better(name) else ours / theirs


def _turns(own: pd.DataFrame, gain: "pd.Series[float]", along: SweptKey) -> Iterator[str]:
    for (before, was), (after, now) in pairwise(gain.dropna().items() if along.is_numeric else ()):
        if (was > 1) != (now > 1):
            verb = "pulls ahead" if now > 1 else "falls behind"
            yield f"{fit(own['policy'].iloc[0], 24)} {verb} between {before:,g} and {after:,g}"
