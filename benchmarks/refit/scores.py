"""Simulated against measured: the errors, the ranges that runs state, and the plot."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from benchmarks.refit.points import Point
from benchmarks.refit.steps import Sketch
from simkit.cost_models.fitted.constants import ENGINES
from simkit.cost_models.fitted.errors import COVERAGE, PLAIN, Errors, Spread, groups, traits

_METRICS = ["tpot", "ttft"]
_LEAST_RUNS = 8
"""Fewer give no range of their own."""
_LOOKS = {"vllm": ("#0072B2", "o"), "sglang": ("#D55E00", "s"), "trtllm": ("#009E73", "^")}


def score(points: Sequence[Point], sketches: Sequence[Sketch]) -> pd.DataFrame:
    """A row for each point. `tpot` and `ttft` are simulated / measured - 1."""
    rows = pd.DataFrame(
        {
            **{name: getattr(point, name) for name in ("family", "engine", "fold", "is_scored")},
            **{"measured_ttft_ms": point.ttft_ms, "measured_tpot_ms": point.tpot_ms},
            **{"ttft_ms": sketch.means_s[0] * 1e3, "tpot_ms": sketch.means_s[1] * 1e3},
            "deployment": sketch.deployment,
            "is_plain": PLAIN in groups(sketch.deployment) and point.gpu != "b300",
            "case": repr([point.fold, sketch.deployment.split, point.run.settings["workload"]]),
        }
        for point, sketch in zip(points, sketches, strict=True)
    )
    return rows.assign(**{name: rows[f"{name}_ms"] / rows[f"measured_{name}_ms"] - 1 for name in _METRICS})


def ranges(rows: pd.DataFrame) -> Errors:
    scored = rows[rows.is_scored]
    by_group = scored.assign(group=scored.deployment.map(groups)).explode("group").groupby("group")
    return Errors(
        measured=tuple(sorted({trait for deployment in rows.deployment for trait in traits(deployment)})),
        groups={
            str(name): Spread(runs=len(own), **own[_METRICS].abs().quantile(COVERAGE).round(2))
            for name, own in by_group
            if len(own) >= _LEAST_RUNS
        },
    )


def coverage(rows: pd.DataFrame) -> "pd.Series[float]":
    """The share of points within their stated range, had their model and GPU no part in that either."""
    within = []
    for fold, own in rows[rows.is_scored].groupby("fold"):
        errors = ranges(rows[rows.fold != fold])
        spreads = pd.DataFrame([dict(errors.spread(each)) for each in own.deployment], index=own.index)
        within.append(own[_METRICS].abs() <= spreads[_METRICS])
    return pd.concat(within).mean()


def engine_picks(rows: pd.DataFrame) -> tuple[int, int]:
    """Of the dense 70B cases that two engines ran: how often the lower TPOT is picked right, and all."""
    own = rows[rows.family.str.contains("70b") & rows.is_scored]
    both = own.pivot_table(["tpot_ms", "measured_tpot_ms"], "case", "engine").dropna()
    simulated, measured = (both[name].idxmin(axis=1) for name in ("tpot_ms", "measured_tpot_ms"))
    return int((simulated == measured).sum()), len(both)


def lines(title: str, rows: pd.DataFrame) -> Iterator[str]:
    scored = rows[rows.is_scored]
    parts = {
        "All points": scored,
        "Plain": scored[scored.is_plain],
        "Speculation, data parallelism, B300": scored[~scored.is_plain],
        **{str(family): own for family, own in rows.groupby("family")},
    }
    table = pd.DataFrame(
        {
            "points": len(own),
            **{f"|{name}|": 100 * own[name].abs().mean() for name in _METRICS},
            **{name: 100 * own[name].mean() for name in _METRICS},
        }
        for own in parts.values()
    ).set_axis(list(parts))
    yield f"{title}: mean errors in %"
    yield table.round(1).to_string()
    yield "The engine with the lower TPOT is picked right in {} of {} cases.\n".format(*engine_picks(rows))


def plot(rows: pd.DataFrame, path: Path) -> None:
    figure = Figure(figsize=(10, 5), layout="constrained")
    rows = rows[rows.is_scored]
    for axes, name in zip(figure.subplots(1, 2), _METRICS, strict=True):
        columns = [f"measured_{name}_ms", f"{name}_ms"]
        ends = np.array([rows[columns].min(axis=None) / 1.3, rows[columns].max(axis=None) * 1.3])
        axes.fill_between(ends, 0.8 * ends, 1.2 * ends, color="0.9", label="Within 20%")
        axes.plot(ends, ends, color="0.5", linewidth=0.8)
        for engine, (color, marker) in _LOOKS.items():
            own = rows[rows.engine == engine][columns].to_numpy().T
            axes.scatter(*own, s=14, c=color, marker=marker, alpha=0.6, linewidths=0, label=ENGINES[engine])
        axes.set(
            xscale="log", yscale="log", xlim=ends, ylim=ends, xlabel="Measured, ms", ylabel="Simulated, ms"
        )
        axes.set_title(f"Mean {name.upper()}: off by {rows[name].abs().mean():.1%} on average")
        axes.spines[["top", "right"]].set_visible(False)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(LogLocator(subs=(1, 3) if name == "tpot" else (1,)))
            axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
            axis.set_minor_formatter(NullFormatter())
    figure.axes[0].legend(frameon=False, markerscale=1.6)
    figure.suptitle(f"{len(rows)} measured runs, each with its model and GPU left out of the fit")
    figure.savefig(path, dpi=110)
