"""How the runs of an experiment compare, from the summary alone."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from simkit.experiments.explain.findings import Finding
from simkit.experiments.explain.wording import count, duration, listing, number, printable

if TYPE_CHECKING:
    from simkit.experiments.results import Results

_LATENCIES = {
    "p99_ttft_ms": "p99 time to first token",
    "p99_max_itl_ms": "p99 worst gap",
    "p99_e2el_ms": "p99 end to end",
}


def is_true(summary: pd.DataFrame, flag: str) -> "pd.Series[bool]":
    """A column of flags, with empty as false."""
    return summary[flag].astype("boolean").fillna(False).astype(bool)


def compare(results: "Results") -> Iterator[Finding]:
    summary = results.summary
    if len(summary) < 2:
        return
    overloaded = is_true(summary, "overloaded")
    if overloaded.any():
        yield Finding("Overloaded", f"{_names(summary, overloaded)} The latencies below leave them out.")
    if summary["meets_slo"].notna().any():
        yield Finding("Within the SLO", _names(summary, is_true(summary, "meets_slo")))
    for name, topic in _LATENCIES.items():
        values = summary[~overloaded].set_index("run")[name].dropna()
        if len(values) > 1:
            yield Finding(topic, _extremes(values.map(lambda ms: duration(ms / 1e3)), values))
    values = summary.set_index("run")["output_throughput"].dropna()
    if len(values) > 1 and values.max() > 0:
        yield Finding(
            "Output throughput", _extremes(values.map(lambda rate: f"{number(rate)} tokens/s"), values)
        )


def _names(summary: pd.DataFrame, chosen: "pd.Series[bool]") -> str:
    labels = [printable(label) for label in summary.loc[chosen, "run"]]
    tally = f"{len(labels):,} of {count(len(summary), 'run')}"
    return f"{tally}: {listing(labels)}." if 0 < len(labels) <= 6 else f"{tally}."


def _extremes(texts: "pd.Series[str]", values: "pd.Series[float]") -> str:
    low, high = str(values.idxmin()), str(values.idxmax())
    if texts[low] == texts[high]:
        return f"{texts[low]} in each of {len(values):,} runs."
    return f"From {texts[low]} under {printable(low)} to {texts[high]} under {printable(high)}."
