"""What an experiment gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING, Any

from simkit.core.errors import InputError, suggest
from simkit.core.run import Run
from simkit.experiments.results.intervals import half_width
from simkit.experiments.results.tables import to_frame

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_DTYPES = {"meets_slo": "boolean", "overloaded": "boolean", "slo_reason": "string"}
_IN_REPR = ("output_throughput", "p99_ttft_ms", "p99_tpot_ms", "p99_e2el_ms", "meets_slo", "overloaded")


@dataclass(repr=False, eq=False)
class Results:
    """The runs of one experiment."""

    name: str
    runs: Mapping[str, Run]
    """By label. With repeats, a run's summary holds means, and its tables are the first repeat's."""
    experiment: dict[str, Any] = field(default_factory=dict)
    """The settings, with defaults filled in. They run again as they are."""
    swept: tuple[str, ...] = ()
    """The swept keys, each a column of the summary. It is empty for the runs that the key does not sweep."""
    repeats: int = 1
    failures: Mapping[str, str] = field(default_factory=dict)
    """What went wrong, by label, for the runs that are missing."""
    inputs: Mapping[str, str] = field(default_factory=dict)
    """The SHA-256 of each file read, by path."""
    by_repeat: Mapping[str, Sequence[Mapping[str, Any]]] = field(default_factory=dict)
    """By label, each repeat's row of the summary. Empty without repeats."""

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The summary as plain values. A figure that does not apply is None."""
        columns = dict.fromkeys(column for run in self.runs.values() for column in run.summary)
        # So that `wall_s` is the only column that differs between two runs of one experiment.
        columns.pop("causes_s", None)
        return [{column: run.summary.get(column) for column in columns} for run in self.runs.values()]

    @cached_property
    def summary(self) -> "pd.DataFrame":
        """One row per run."""
        return _typed(self.rows)

    @cached_property
    def samples(self) -> "pd.DataFrame":
        """The summary with one row per run and `seed`."""
        rows = [
            {"run": mean["run"], "seed": None, **row}
            | {"seed": mean.get("seed", self.experiment.get("seed", 0)) + repeat}
            for label, mean in zip(self.runs, self.rows, strict=True)
            for repeat, row in enumerate(self.by_repeat.get(label) or [mean])
        ]
        return _typed(rows).drop(columns="causes_s", errors="ignore")

    def compare(self, a: str, b: str) -> "pd.DataFrame":
        """By metric, the mean `difference` of two runs, `a` less `b`, and half its 95% interval, `ci95`.

        The runs are paired by seed, so chance that strikes both alike cancels. One seed gives no interval.
        """
        import pandas as pd

        first, second = map(self._figures_by_seed, (a, b))
        if first.index.intersection(second.index).empty:
            raise InputError(f"{a!r} and {b!r} have no seed in common. Use repeats, not a sweep of the seed.")
        differences = {str(name): list(column.dropna()) for name, column in (first - second).items()}
        rows = {name: (fmean(each), half_width(each)) for name, each in differences.items() if each}
        table = pd.DataFrame.from_dict(rows, orient="index", columns=["difference", "ci95"], dtype=float)
        return table.rename_axis("metric")

    def plot(self, name: str) -> "Figure":
        """Any plot, by the stem of its file in `plots/`, whether or not the report has it."""
        from simkit.experiments.plots.catalog import figure_of
        from simkit.experiments.plots.view import View

        return figure_of(name, View(self))

    def _figures_by_seed(self, label: str) -> "pd.DataFrame":
        if label not in self.runs:
            raise InputError(f"no run has the label {label!r}. {suggest(str(label), self.runs)}")
        rows = self.samples[self.samples["run"] == label].set_index("seed").select_dtypes("number")
        return rows.drop(columns=[*self.swept, "wall_s"], errors="ignore")

    def __repr__(self) -> str:
        title = f"Results({self.name!r}, {len(self.runs):,} run{'s' * (len(self.runs) != 1)})"
        shown = [
            column for column in _IN_REPR if column in self.summary and self.summary[column].notna().any()
        ]
        if not shown:
            return title
        table = self.summary.set_index("run")[shown].rename_axis(None)
        return f"{title}\n{table.to_string(max_rows=20, float_format='{:,.1f}'.format, na_rep='-')}"


def _typed(rows: Sequence[Mapping[str, Any]]) -> "pd.DataFrame":
    frame = to_frame(rows)
    return frame.astype({column: dtype for column, dtype in _DTYPES.items() if column in frame})
