"""How the runs of an experiment compare, from the summary alone."""

from collections.abc import Callable, Iterator

import pandas as pd

from simkit.experiments.explain.findings import Finding
from simkit.experiments.explain.selection import MAX_POLICIES, at_middle
from simkit.experiments.explain.wording import count, duration, listing, number, printable
from simkit.experiments.results import Results

LOAD_KEYS = (".rate", ".concurrency")
_LATENCIES = {
    "p99_ttft_ms": "p99 time to first token",
    "p99_max_itl_ms": "p99 worst gap",
    "p99_e2el_ms": "p99 end to end",
}


def is_true(summary: pd.DataFrame, flag: str) -> "pd.Series[bool]":
    """A column of flags, with empty as false."""
    return summary[flag].astype("boolean").fillna(False).astype(bool)


def compare(results: Results) -> Iterator[Finding]:
    summary = results.summary
    if len(summary) < 2:
        return
    overloaded, meets_slo = is_true(summary, "overloaded"), is_true(summary, "meets_slo")
    has_slo = bool(summary["meets_slo"].notna().any())
    if overloaded.any():
        yield Finding("Overloaded", f"{_names(summary, overloaded)} The latencies below leave them out.")
    if has_slo:
        yield Finding("Within the SLO", _names(summary, meets_slo))
    for key in results.swept:
        if key.endswith(LOAD_KEYS) and (has_slo or overloaded.any()):
            yield _highest_loads(summary, key, ~overloaded & (meets_slo | (not has_slo)), has_slo)

    # Runs are comparable only on the same requests.
    held = tuple(key for key in results.swept if key.startswith(("workload", "seed")))
    alike = at_middle(summary, held)
    if 1 < len(alike) < len(summary):
        values = [f"{key} = {printable(results.runs[alike['run'].iloc[0]].summary[key])}" for key in held]
        yield Finding("Compared at", f"{listing(values)}, the middle of the sweep.")
        summary = alike
    yield from _ranges(summary.set_index("run"), results)


def _ranges(summary: pd.DataFrame, results: Results) -> Iterator[Finding]:
    for name, topic in _LATENCIES.items():
        values = summary.loc[~is_true(summary, "overloaded"), name].dropna()
        if len(values) > 1:
            yield Finding(topic, _extremes(values, lambda ms: duration(ms / 1e3), results))
    values = summary.loc[summary["completed"] > 0, "output_throughput"].dropna()
    if len(values) > 1:
        yield Finding(
            "Output throughput", _extremes(values, lambda rate: f"{number(rate)} tokens/s", results)
        )
    if results.repeats == 1 and _is_drawn(results):
        yield Finding("Chance", "These are one seed's figures. Set repeats to 5 to tell a gain from noise.")


def _is_drawn(results: Results) -> bool:
    workload = results.experiment.get("workload") or {}
    return "seed" not in results.swept and not (workload.get("trace") or workload.get("requests"))


def _highest_loads(summary: pd.DataFrame, key: str, passes: "pd.Series[bool]", has_slo: bool) -> Finding:
    highest = summary[key].where(passes).groupby(summary["policy"], sort=False).max().head(MAX_POLICIES)
    parts = [
        f"{printable(policy)} {number(load) if pd.notna(load) else 'none'}"
        for policy, load in highest.items()
    ]
    test = "within the SLO" if has_slo else "not overloaded"
    return Finding(
        "Highest load", f"The highest swept {key.rpartition('.')[2]} with a run {test}: {', '.join(parts)}."
    )


def _names(summary: pd.DataFrame, chosen: "pd.Series[bool]") -> str:
    labels = [printable(label) for label in summary.loc[chosen, "run"]]
    tally = f"{len(labels):,} of {count(len(summary), 'run')}"
    return f"{tally}: {listing(labels)}." if 0 < len(labels) <= 6 else f"{tally}."


def _extremes(values: "pd.Series[float]", show: Callable[[float], str], results: Results) -> str:
    low, high = str(values.idxmin()), str(values.idxmax())
    if values[high] <= values[low] * 1.02:
        return f"{show(values[high])} in each of {len(values):,} runs, to within 2%."
    if _is_noise(results, low, high, str(values.name)):
        return f"From {show(values[low])} to {show(values[high])}: a difference within noise."
    # The best is the least of a latency, and the most of a throughput.
    best, second = values.sort_values(ascending=str(values.name) in _LATENCIES).index[:2]
    text = f"From {show(values[low])} under {printable(low)} to {show(values[high])} under {printable(high)}."
    if _is_noise(results, best, second, str(values.name)):
        text += f" The lead of {printable(best)} over {printable(second)} is within noise."
    return text


def _is_noise(results: Results, a: str, b: str, metric: str) -> bool:
    if results.repeats == 1 or "seed" in results.swept:
        return False
    difference, ci95 = results.compare(a, b).reindex([metric]).iloc[0]
    return bool(abs(difference) <= ci95)
