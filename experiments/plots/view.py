"""The results as the plots see them: the runs shown in detail, each with its policy's look."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from simkit.core.errors import InputError
from simkit.core.run import Run
from simkit.experiments.config.slo import SLO
from simkit.experiments.explain.comparison import is_true
from simkit.experiments.explain.selection import select_runs
from simkit.experiments.explain.tail import measured
from simkit.experiments.plots.chart import Legend, panels
from simkit.experiments.plots.style import DASHES, Look, fit, key, look_at, policy_looks
from simkit.experiments.results import Results


@dataclass
class Shown:
    """A run that is drawn in detail."""

    label: str
    run: Run
    look: Look
    dashes: Any
    is_overloaded: bool

    @cached_property
    def measured(self) -> pd.DataFrame:
        return measured(self.run)

    @property
    def pool_tokens(self) -> int:
        """The KV memory of all replicas and ranks; 0 if it has no limit."""
        ledger = self.run.ledgers[self.run.ledgers["ledger"] == "kv_memory"]
        return 0 if self.run.summary["kv_capacity_tokens"] is None else round(ledger["amount"].sum())

    @property
    def line(self) -> dict[str, Any]:
        return {"color": self.look.color, "linestyle": self.dashes}

    def name(self, width: int = 56, lines: int = 1) -> str:
        mark = ("\n" if lines > 1 else " ") + "(overloaded)" if self.is_overloaded else ""
        return fit(self.label, width, lines) + mark


class View:
    def __init__(self, results: Results) -> None:
        self.results = results
        self.settings: dict[str, Any] = results.experiment.get("report") or {}
        self.labels, selection = select_runs(results)
        self.summary = results.summary.assign(overloaded=is_true(results.summary, "overloaded"))
        self.note = f"Showing {selection}" if selection else ""
        self.looks = policy_looks(dict(zip(self.summary["policy"], self.summary["kind"], strict=True)))

    @cached_property
    def shown(self) -> list[Shown]:
        rows = self.shown_rows
        # Where runs share a policy, its colour would not tell them apart.
        policies = rows["policy"]
        looks = [self.looks[name] if policies.is_unique else look_at(at) for at, name in enumerate(policies)]
        # Dashes keep lines apart where they coincide, and in grey print.
        return [
            Shown(label, self.results.runs[label], look, dashes, overloaded)
            for label, look, dashes, overloaded in zip(rows.index, looks, cycle(DASHES), rows["overloaded"])
        ]

    @cached_property
    def slo(self) -> SLO:
        """Without what is swept."""
        try:
            return SLO.of(self.results.experiment)
        except InputError:  # It is whole only with a swept value.
            return SLO.of({})

    @cached_property
    def shown_rows(self) -> pd.DataFrame:
        return self.summary.set_index("run").loc[self.labels]

    @property
    def served(self) -> list[Shown]:
        """Those with a latency to show."""
        return [shown for shown in self.shown if len(shown.measured)]

    @property
    def note_on_served(self) -> str:
        """Which runs a plot of their tables shows."""
        left_out = [shown.name(24) for shown in self.shown if shown.measured.empty]
        notes = [
            self.note,
            f"The first of {self.results.repeats} repeats." if self.results.repeats > 1 else "",
            f"No request completed under {', '.join(left_out)}." if left_out else "",
        ]
        return " ".join(filter(None, notes))


def line_legend(runs: Sequence[Shown]) -> Legend:
    return [(key(**shown.line), shown.name()) for shown in runs]


def panel_per_run(runs: Sequence[Shown], row_height: float, **sharing: Any) -> tuple[Figure, list[Axes]]:
    """Panels titled with the runs' names, beside their colours."""
    columns = 1 if len(runs) <= 4 else 2
    figure, grid = panels(len(runs), columns, max(row_height, 2.2 / len(runs)), **sharing)
    for axes, shown in zip(grid, runs, strict=True):
        axes.set_title(f"     {shown.name(84 if columns == 1 else 38)}", weight="bold")
        axes.annotate("■", (0, 1), (0, 5), "axes fraction", "offset points", color=shown.look.color, size=10)
    return figure, grid


def name_rows(axes: Axes, runs: Sequence[Shown]) -> None:
    """Put the runs on the y axis, top down, each with a tick in its colour."""
    axes.set_yticks(range(len(runs)), [shown.name(28, 2) for shown in runs])
    axes.set_ylim(len(runs) - 0.5, -0.5)
    axes.tick_params(axis="y", length=6, width=6)
    for tick, shown in zip(axes.yaxis.get_major_ticks(), runs, strict=False):
        tick.tick1line.set_markeredgecolor(shown.look.color)


def rows_height(runs: Sequence[Shown]) -> float:
    """Inches for a panel with one bar per run."""
    lines = max(shown.name(28, 2).count("\n") + 1 for shown in runs)
    return 0.35 + len(runs) * max(0.34, 0.15 * lines + 0.04)
