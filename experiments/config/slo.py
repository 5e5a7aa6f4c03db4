"""The `slo` section, and whether a run meets it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from pydantic import Field

from simkit.core.analysis.columns import FIGURES
from simkit.core.errors import InputError, suggest
from simkit.core.options import Options
from simkit.core.scenario import RequestBounds


class Miss(NamedTuple):
    """One way in which a run fails the SLO."""

    column: str
    """The bounded column, or `rejected` or `cancelled`."""
    reason: str


class _Bound(Options):
    value: float = Field(ge=0)


@dataclass(frozen=True)
class SLO:
    bounds: Mapping[str, float]
    """Upper bounds, by summary column."""
    per_request: RequestBounds

    @classmethod
    def parse(cls, settings: Mapping[str, Any]) -> Self:
        bounds = {}
        for column, value in settings.items():
            if column not in (*FIGURES, "per_request"):
                raise InputError(f"unknown summary column. {_mend(column)}", (column,))
            try:
                if column != "per_request" and value is not None:
                    bounds[column] = _Bound.parse({"value": value}).value
            except InputError as error:
                raise InputError(error.message, (column,)) from None
        try:
            return cls(bounds, RequestBounds.parse(settings.get("per_request") or {}))
        except InputError as error:
            raise error.under("per_request") from None

    def misses(self, summary: Mapping[str, Any]) -> list[Miss]:
        """Nothing, if the run meets the SLO. Prompts over the context limit are no fault of a policy's."""
        misses = []
        for column, bound in self.bounds.items():
            value = summary[column]
            if value is None:
                misses.append(Miss(column, f"{column} is empty"))
            elif value > bound:
                misses.append(Miss(column, f"{column} {_distinct(value, bound)} > {bound:.12g}"))
        lost = {
            "rejected": summary["rejected"] - summary["rejected_too_long"],
            "cancelled": summary["cancelled"],
        }
        return misses + [
            Miss(status, f"{count:.12g} {status}") for status, count in lost.items() if count > 0
        ]


def _mend(column: str) -> str:
    if column in RequestBounds.model_fields:
        return f"Bound a statistic, such as p99_{column}, or put it under per_request."
    return suggest(column.replace("p50_", "median_"), (*FIGURES, "per_request"))


def _distinct(value: float, bound: float) -> str:
    """The value, with enough digits to stand above the bound."""
    texts = (f"{value:.{decimals}f}" for decimals in range(0 if value >= 1000 else 1, 13))
    return next((text for text in texts if float(text) > bound), repr(value))
