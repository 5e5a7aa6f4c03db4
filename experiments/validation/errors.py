"""Signed errors of a simulation against what really happened."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from math import isfinite
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import pandas as pd

LATENCIES = ("ttft", "tpot", "e2el")
METRICS = (
    "output_throughput",
    *(f"{figure}_{latency}_ms" for latency in (*LATENCIES, "itl") for figure in ("mean", "median", "p99")),
)
"""The summary columns that are compared, where both sides have them."""


class Error(NamedTuple):
    case: str
    """A run's label, or the settings of a sweep's row."""
    metric: str
    measured: float
    simulated: float

    @property
    def relative(self) -> float:
        """Above 0 if the simulated figure is the larger."""
        return self.simulated / self.measured - 1


@dataclass
class Comparison:
    title: str
    errors: list[Error] = field(default_factory=list)
    requests: dict[str, tuple["pd.DataFrame", "pd.DataFrame"]] = field(default_factory=dict)
    """By case: the measured and the simulated requests, with `ttft_ms`, `tpot_ms` and `e2el_ms`."""
    notes: list[str] = field(default_factory=list)

    def add(
        self,
        case: str,
        measured: Mapping[str, Any],
        simulated: Mapping[str, Any],
        metrics: Iterable[str] = METRICS,
    ) -> None:
        """Compare two summaries. A figure that is absent from either, or measured as 0, has no error."""
        for metric in metrics:
            real, predicted = measured.get(metric), simulated.get(metric)
            if real and predicted is not None and isfinite(real) and isfinite(predicted):
                self.errors.append(Error(case, metric, float(real), float(predicted)))

    @property
    def cases(self) -> list[str]:
        return list(dict.fromkeys(error.case for error in self.errors))

    @property
    def metrics(self) -> list[str]:
        return list(dict.fromkeys(error.metric for error in self.errors))

    def error(self, case: str, metric: str) -> float:
        return next(error.relative for error in self.errors if (error.case, error.metric) == (case, metric))

    def mean_absolute(self, metric: str) -> float:
        """Over all cases."""
        return fmean(abs(error.relative) for error in self.errors if error.metric == metric)

    def records(self) -> list[dict[str, Any]]:
        return [{**error._asdict(), "error": error.relative} for error in self.errors]
