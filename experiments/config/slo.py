"""The `slo` section, those of the workload's classes, and whether a run meets them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from pydantic import Field

from simkit.core.analysis.columns import FIGURES, of_class
from simkit.core.analysis.columns import GROUP_FIGURES as CLASS_FIGURES
from simkit.core.errors import InputError, suggest
from simkit.core.options import Options
from simkit.core.scenario import ClassGoal, RequestBounds
from simkit.workloads.settings import class_name

ATTAINMENT = "slo_attainment"
LOST = ("rejected", "cancelled")
_OTHER_KEYS = ("per_request", "attainment")
_MORE_IS_BETTER = (ATTAINMENT, "steady_request_throughput", "steady_request_goodput")


class Miss(NamedTuple):
    """One way in which a run fails the SLO."""

    column: str
    """The bounded column, or `rejected` or `cancelled`."""
    reason: str


class Attainment(Options):
    attainment: float | None = Field(
        None, gt=0, le=1, description="The least share of requests, such as 0.99, that must meet per_request."
    )


class _Bound(Options):
    value: float = Field(ge=0)


@dataclass(frozen=True)
class SLO:
    bounds: Mapping[str, float]
    """By summary column, those of classes too. Attainment is bounded from below, and the rest from above."""
    per_request: RequestBounds
    classes: Mapping[str, ClassGoal] = field(default_factory=dict)

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """From a run's settings, whose keys the errors have."""
        try:
            bounds, per_request = _parse(settings.get("slo") or {}, FIGURES, {})
        except InputError as error:
            raise error.under("slo") from None
        classes = {}
        for name, given in _class_slos(settings):
            try:
                own, own_per_request = _parse(given, CLASS_FIGURES, per_request.model_dump(exclude_none=True))
            except InputError as error:
                raise error.under("workload", "classes", name, "slo") from None
            counts = (*LOST, "rejected_too_long") if ATTAINMENT in own else ()
            classes[name] = ClassGoal(own_per_request, tuple(dict.fromkeys([*own, *counts])))
            bounds |= {of_class(column, name): bound for column, bound in own.items()}
        return cls(bounds, per_request, classes)

    def ratios(self, summary: Mapping[str, Any]) -> dict[str, float]:
        """Each bounded figure over its bound, so that more than 1 misses. Infinite if the figure is empty."""
        ratios = {}
        for column, bound in self.bounds.items():
            if (value := summary[column]) is None:
                ratios[column] = math.inf
                continue
            if is_floor(column):
                value, bound = round(1 - value, 12), round(1 - bound, 12)
            ratios[column] = value / bound if bound else (1 + value) * (value > 0)
        return ratios

    def misses(self, summary: Mapping[str, Any]) -> list[Miss]:
        """Nothing, if the run meets the SLO."""
        misses = [
            Miss(column, _reason(column, summary[column], self.bounds[column]))
            for column, ratio in self.ratios(summary).items()
            if ratio > 1
        ]
        return misses + [Miss(status, f"{n:.12g} {status}") for status, n in self._lost(summary) if n > 1e-9]

    def describe(self) -> str:
        return ", ".join(f"{c} {'>=' if is_floor(c) else '<='} {b:g}" for c, b in self.bounds.items())

    def _lost(self, summary: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
        """Those that no attainment accounts for. Prompts over the context limit are no policy's fault."""
        if ATTAINMENT in self.bounds:
            return
        excused = [name for name in self.classes if of_class(ATTAINMENT, name) in self.bounds]

        def count(column: str) -> float:
            return float(summary[column] - sum(summary[of_class(column, name)] for name in excused))

        yield "rejected", count("rejected") - count("rejected_too_long")
        yield "cancelled", count("cancelled")


def is_floor(column: str) -> bool:
    return column.startswith(ATTAINMENT)


def _class_slos(settings: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """The workload checks its own shape."""
    classes = (settings.get("workload") or {}).get("classes")
    for name, each in classes.items() if isinstance(classes, dict) else ():
        if isinstance(each, dict) and isinstance(each.get("slo"), dict):
            yield class_name(name), each["slo"]


def _parse(
    settings: Mapping[str, Any], figures: tuple[str, ...], inherited: Mapping[str, float]
) -> tuple[dict[str, float], RequestBounds]:
    bounds = {}
    for column, value in settings.items():
        if column not in (*figures, *_OTHER_KEYS):
            raise InputError(_refusal(column, figures), (column,))
        try:
            if column in figures and value is not None:
                bounds[column] = _Bound.parse({"value": value}).value
        except InputError as error:
            raise InputError(error.message, (column,)) from None
    try:
        own = RequestBounds.parse(settings.get("per_request") or {}).model_dump(exclude_none=True)
    except InputError as error:
        raise error.under("per_request") from None
    if share := Attainment.parse({"attainment": settings.get("attainment")}).attainment:
        if not (own or inherited):
            message = "say what a request must meet. Add per_request, such as {ttft_ms: 2000, tpot_ms: 50}."
            raise InputError(message, ("attainment",))
        bounds[ATTAINMENT] = share
    return bounds, RequestBounds.parse({**inherited, **own})


def _refusal(column: str, figures: tuple[str, ...]) -> str:
    if column in _MORE_IS_BETTER:
        return "a bound here would be an upper one. For a least share of good requests, write attainment."
    if column in FIGURES:
        return "a class has no such figure. Move this to the experiment's slo."
    if column in RequestBounds.model_fields:
        mend = f"Bound a statistic, such as p99_{column}, or put it under per_request."
    else:
        mend = suggest(column.replace("p50_", "median_"), (*figures, *_OTHER_KEYS))
    return f"unknown summary column. {mend}"


def _reason(column: str, value: float | None, bound: float) -> str:
    """With enough digits to tell the value from the bound."""
    if value is None:
        return f"{column} is empty"
    sign, fewest = (-1, 3) if is_floor(column) else (1, 0 if value >= 1000 else 1)
    texts = (f"{value:.{decimals}f}" for decimals in range(fewest, 13))
    text = next((text for text in texts if sign * float(text) > sign * bound), repr(value))
    return f"{column} {text} {'>' if sign > 0 else '<'} {bound:.12g}"
