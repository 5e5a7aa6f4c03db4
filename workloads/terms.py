"""Settles each request's class, priority, budget, timeout and output limit."""

from dataclasses import replace
from typing import Literal

import numpy as np

from simkit.core.errors import InputError, suggest
from simkit.core.workload import Ints
from simkit.workloads.rows import UNSET, Rows
from simkit.workloads.settings import WorkloadSettings
from simkit.workloads.timing import class_of_each
from simkit.workloads.traffic.classes import Terms

_Rule = Literal["given", "exact", "context", "longest"]
_WHATEVER_FITS = 2**31 - 1
"""The engine cuts this to the context."""


def assign_classes(rows: Rows, settings: WorkloadSettings, seed: int) -> Rows:
    """Recorded rows keep the classes that they name. If they name none, whole conversations are dealt out."""
    if not settings.classes:
        return rows
    if not rows.class_names:
        class_index = class_of_each(settings, len(rows), seed)[rows.chains()[0]]
        return replace(rows.with_columns(class_index=class_index), class_names=tuple(settings.classes))
    for name, each in settings.classes.items():
        if name not in rows.class_names:
            raise InputError(f"no row has this class. {suggest(name, rows.class_names)}", ("classes", name))
        if each.share is not None:
            raise InputError("the rows name their own classes. Remove this key.", ("classes", name, "share"))
    return rows


def fill_terms(rows: Rows, settings: WorkloadSettings) -> Rows:
    """Give each request without a value of its own its class's, or else the workload's."""
    classes = [(settings.classes or {}).get(name) for name in rows.class_names]
    for name in (*Terms.model_fields, "max_tokens"):
        shared = getattr(settings, name) if name in Terms.model_fields else None
        values = [shared if (own := getattr(each, name, None)) is None else own for each in classes] or [
            shared
        ]
        if any(value is not None for value in values):
            defaults = np.array([UNSET[name] if value is None else value for value in values])
            column = rows.get(name)
            is_unset = column == 0 if name == "max_tokens" else np.isnan(column)
            rows = rows.with_columns(**{name: np.where(is_unset, defaults[rows.get("class_index")], column)})
    return rows


def output_limits(rows: Rows, settings: WorkloadSettings) -> tuple[Ints, _Rule]:
    """Each request's `max_tokens`, and the rule behind those that had none of their own."""
    limits, rule = _default_limits(rows.columns["output_tokens"], settings)
    own = rows.columns.get("max_tokens")
    if own is None:
        return limits, rule
    return np.where(own, own, limits), "given" if own.all() else rule


def _default_limits(output_tokens: Ints, settings: WorkloadSettings) -> tuple[Ints, _Rule]:
    match settings.max_tokens:
        case None:
            return np.full_like(output_tokens, output_tokens.max()), "longest"
        case "exact":
            return output_tokens, "exact"
        case "context":
            return np.full_like(output_tokens, _WHATEVER_FITS), "context"
        case number:
            return np.full_like(output_tokens, number), "given"
