"""A run's row of the summary: its labels, its figures over all repeats, and its verdict."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.tree import show
from simkit.experiments.results.intervals import half_width

_WITHOUT_INTERVAL = ("gpus", "kv_capacity_tokens", "weights_gib", "kv_cache_gib", "wall_s", "causes_s")


def labels(run: PlannedRun, swept: Sequence[str]) -> dict[str, Any]:
    """The columns that say which run a row is."""
    values = {key: run.swept.get(key) for key in swept}
    cells = {
        key: show(value) if isinstance(value, dict | list | type | str) else value
        for key, value in values.items()
    }
    return {"run": run.label, "policy": run.policy, "kind": show(run.settings["policy"]["kind"]), **cells}


def summary_row(
    run: PlannedRun, swept: Sequence[str], repeats: Sequence[Mapping[str, Any]]
) -> dict[str, Any]:
    figures = over_repeats(repeats)
    slo = run.slo
    reasons = [miss.reason for miss in slo.misses(figures)] if slo.bounds else []
    first = dict.fromkeys(["run", "policy", "kind", "gpus", "cost_model", *swept])
    verdict = {"meets_slo": not reasons if slo.bounds else None, "slo_reason": "; ".join(reasons) or None}
    last = {column: figures.pop(column) for column in ("overloaded", "wall_s", "causes_s")}
    return first | figures | labels(run, swept) | verdict | last


def over_repeats(repeats: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Each figure's mean over the repeats that have it, and half its 95% interval (Student's t)."""
    if len(repeats) == 1:
        return dict(repeats[0])
    row: dict[str, Any] = {}
    for column in dict.fromkeys(column for repeat in repeats for column in repeat):
        values = [repeat[column] for repeat in repeats if repeat.get(column) is not None]
        if column == "overloaded":
            row[column] = any(values) or (False if len(values) == len(repeats) else None)
        elif column == "cost_model":
            row[column] = values[0]
        else:
            row[column] = (
                None if not values else values[0] if len(set(values)) == 1 else statistics.fmean(values)
            )
            if column not in _WITHOUT_INTERVAL:
                row[f"{column}_ci95"] = half_width(values)
    return row
