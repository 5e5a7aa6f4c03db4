"""What `capacity` gives."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from simkit.experiments.execution.summary import labels
from simkit.experiments.results.tables import format_rows, to_frame
from simkit.experiments.search.load.capacity import Capacity
from simkit.experiments.search.output.findings import Findings, Row, aligned, probe_row
from simkit.experiments.search.output.text import capacity_lines

if TYPE_CHECKING:
    import pandas as pd

    from simkit.experiments.plots.chart import Chart


@dataclass(repr=False, eq=False)
class Capacities(Findings):
    """Each run's highest load within the SLO."""

    name = "capacity"
    endings = ("probes.csv",)

    by_run: Mapping[str, Capacity]

    @property
    def rows(self) -> list[Row]:
        answers = ((run, self.by_run[run.label]) for run in self.runs)
        return aligned(
            [self._capacity_row(run, own) | {"simulations": own.num_simulations} for run, own in answers]
        )

    @property
    def probes(self) -> "pd.DataFrame":
        """One row for each load at which a run was simulated."""
        return to_frame(self._probe_rows())

    def files(self) -> Mapping[str, str | None]:
        return {"probes.csv": format_rows(self._probe_rows())}

    def lines(self) -> Iterator[str]:
        return capacity_lines(self.runs, self.by_run)

    def chart(self) -> "Chart":
        from simkit.experiments.search.output.plots import capacity_chart

        return capacity_chart(self.runs, self.by_run)

    def _probe_rows(self) -> list[Row]:
        return aligned(
            [
                labels(run, self.experiment.swept) | probe_row(run, self.by_run[run.label], probe)
                for run in self.runs
                for probe in self.by_run[run.label].probes
            ]
        )
