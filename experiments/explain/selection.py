"""Chooses the runs that are shown in detail, since a sweep may have hundreds."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from simkit.core.errors import InputError
from simkit.experiments.results import Results

MAX_POLICIES = 12
_FEW_RUNS = 6


class Selection(NamedTuple):
    labels: list[str]
    note: str
    """Which runs these are; empty if they are all."""


def select_runs(results: Results) -> Selection:
    summary = results.summary
    if summary.empty:
        raise InputError(
            "every run failed, so there is nothing to show. Run the experiment again to see why."
        )
    groups = [rows for _, rows in summary.groupby("policy", sort=False)]
    shown = groups[:MAX_POLICIES]
    rules = [f"the first {MAX_POLICIES} policies"] if len(groups) > MAX_POLICIES else []
    if len(summary) > max(_FEW_RUNS, len(groups)):
        if len(groups) == 1:
            shown = [summary.iloc[[0]], at_middle(summary, results.swept), summary.iloc[[-1]]]
            rules.append("the first, middle and last of the sweep")
        else:
            shown = [at_middle(rows, results.swept) for rows in shown]
            rules.append("each policy at the middle of the sweep")
    labels = list(dict.fromkeys(label for rows in shown for label in rows["run"]))
    return Selection(labels, f"{len(labels)} of {len(summary):,} runs: {', '.join(rules)}." if rules else "")


def at_middle(rows: pd.DataFrame, keys: tuple[str, ...]) -> pd.DataFrame:
    """The rows that have each key at its middle value. A row that lacks a key stays."""
    for key in keys:
        values = rows[key].dropna().astype(str)
        if len(values):
            distinct = values.unique()
            rows = rows.drop(values.index[values != distinct[(len(distinct) - 1) // 2]])
    return rows


def spread_evenly(size: int, most: int) -> list[int]:
    """Up to `most` positions among `size`, the first and the last included."""
    return [int(position) for position in np.linspace(0, size - 1, min(size, most)).round()]
