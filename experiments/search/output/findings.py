"""What `capacity` and `tune` have in common: rows, their tables, and the files that hold them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from simkit.experiments.config.experiment import Experiment
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.execution.summary import labels
from simkit.experiments.results.tables import to_frame
from simkit.experiments.search.load.capacity import Capacity
from simkit.experiments.search.load.curve import Probe
from simkit.experiments.search.planning import Errors

if TYPE_CHECKING:
    import pandas as pd

    from simkit.experiments.plots.chart import Chart

Row = dict[str, Any]

_ALWAYS_SHOWN = (
    "request_throughput",
    "steady_request_throughput",
    "output_throughput",
    "p99_ttft_ms",
    "p99_max_itl_ms",
    "p99_e2el_ms",
)


@dataclass(repr=False, eq=False)
class Findings(ABC):
    name: ClassVar[str]
    """The command's, and so its files'."""
    endings: ClassVar[tuple[str, ...]]
    """The keys of `files`."""

    experiment: Experiment
    errors: Errors

    @property
    @abstractmethod
    def rows(self) -> list[Row]:
        """The summary as plain values. A figure that does not apply is None."""

    @abstractmethod
    def files(self) -> Mapping[str, str | None]:
        """The text of each file beside the summary, by the end of its name. None if there is no such file."""

    @abstractmethod
    def lines(self) -> Iterator[str]:
        """For the terminal."""

    @abstractmethod
    def chart(self) -> "Chart": ...

    @property
    def summary(self) -> "pd.DataFrame":
        """One row per run."""
        return to_frame(self.rows)

    @property
    def runs(self) -> list[PlannedRun]:
        """Those that have an answer."""
        return [run for run in self.experiment.runs if run.label not in self.errors]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.experiment.name!r}, runs={[run.label for run in self.runs]})"

    def _capacity_row(self, run: PlannedRun, capacity: Capacity) -> Row:
        return {
            **labels(run, self.experiment.swept),
            "gpus": capacity.witness.figures["gpus"],
            f"max_{load_name(capacity)}": capacity.load,
            f"max_{load_name(capacity)}_ci95": capacity.ci95,
            "settled": capacity.is_settled,
            "num_requests": capacity.witness.num_requests,
            "repeats": capacity.witness.repeats,
            "limited_by": capacity.limited_by,
            "reason": capacity.reason,
            **figures_of(run, capacity.best),
        }


def load_name(capacity: Capacity) -> str:
    return "concurrency" if capacity.is_closed else "rate"


def figures_of(run: PlannedRun, probe: Probe | None) -> Row:
    """The main figures and the bounded ones, with their intervals if there are repeats."""
    names = list(dict.fromkeys([*_ALWAYS_SHOWN, *run.slo.bounds]))
    if probe is None:
        return dict.fromkeys(names)
    columns = (column for name in names for column in (name, f"{name}_ci95"))
    return {column: probe.figures[column] for column in columns if column in probe.figures}


def probe_row(run: PlannedRun, capacity: Capacity, probe: Probe) -> Row:
    verdict = {"passes": probe.passes, "overloaded": probe.figures["overloaded"]}
    sample = {"num_requests": probe.num_requests, "repeats": probe.repeats}
    return {load_name(capacity): probe.load, **verdict, **figures_of(run, probe), **sample}


def aligned(rows: list[Row]) -> list[Row]:
    """The rows, all with the same columns. One that only some have stays beside its neighbours."""
    columns: list[str] = []
    for shape in dict.fromkeys(map(tuple, rows)):
        for before, column in zip((None, *shape), shape, strict=False):
            if column not in columns:
                columns.insert(0 if before is None else columns.index(before) + 1, column)
    return [{column: row.get(column) for column in columns} for row in rows]
