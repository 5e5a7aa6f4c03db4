"""The `report` section. It decides no figure, so changing it simulates nothing again."""

from pydantic import Field, field_validator

from simkit.core.analysis.columns import FIGURES
from simkit.core.errors import InputError, suggest
from simkit.core.options import Options
from simkit.experiments.plots.catalog import check_names

_MAX_METRICS = 9
METRICS = (
    *FIGURES, "steady_request_throughput", "steady_request_goodput", "slo_attainment", "prefix_hit_rate",
    "max_prefix_hit_rate",
)  # fmt: skip


class ReportSettings(Options):
    """Which plots are drawn, and of which figures."""

    plots: list[str] | str | None = Field(
        None, description="Plots by name, the deciding one first; or all. Default: a few that suit the runs."
    )
    metrics: list[str] | None = Field(
        None,
        max_length=_MAX_METRICS,
        description="Summary columns for the overview and the sweeps. Default: those that differ.",
    )

    @field_validator("plots")
    @classmethod
    def _check_plots(cls, plots: list[str] | str | None) -> list[str] | str | None:
        check_names([plots] if isinstance(plots, str) else plots or ())
        return plots

    @field_validator("metrics")
    @classmethod
    def _check_metrics(cls, metrics: list[str] | None) -> list[str] | None:
        for name in metrics or ():
            if name not in METRICS:
                raise InputError(f"the summary has no figure {name!r}. {suggest(name, METRICS)}")
        return metrics
