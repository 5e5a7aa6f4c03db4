"""Settles each request's class, priority, budget, timeout and output limit."""

from dataclasses import replace
from typing import Literal

import numpy as np

from simkit.core.errors import InputError, suggest
from simkit.core.workload import Ints
from simkit.workloads.rows import UNSET, Rows
from simkit.workloads.settings import WorkloadSettings
from simkit.workloads.traffic.classes import Terms, deal

_WHATEVER_FITS = 2**31 - 1
"""The engine cuts this to the context."""


def assign_classes(rows: Rows, settings: WorkloadSettings, seed: int) -> Rows:
    """Recorded rows keep the classes that they name. If they name none, they are dealt out by share."""
    if not settings.classes:
        return rows
    if not rows.class_names:
        rows = rows.with_columns(class_index=deal(settings.classes, len(rows), seed))
        return replace(rows, class_names=tuple(settings.classes))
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


def output_limits(
    rows: Rows, settings: WorkloadSettings
) -> tuple[Ints, Literal["given", "exact", "context", "longest"]]:
    """Each request's `max_tokens`, and the rule behind those that had none of their own."""
    own, output_tokens = rows.get("max_tokens"), rows.columns["output_tokens"]
    if own.all():
        return own, "given"
    match settings.max_tokens:
        case None:
            return np.where(own, own, output_tokens.max()), "longest"
        case "exact":
            return np.where(own, own, output_tokens), "exact"
        case "context":
            return np.where(own, own, _WHATEVER_FITS), "context"
        case number:
            return np.where(own, own, number), "given"
