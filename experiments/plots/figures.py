"""The summary's columns as plots show them, and which of them say something."""

import re
from collections.abc import Sequence

import pandas as pd

from simkit.experiments.explain.wording import duration, percent, printable
from simkit.experiments.plots.style import short_number
from simkit.experiments.plots.view import View

_LATENCIES = {
    "ttft": "time to first token",
    "tpot": "time per output token",
    "itl": "gap between tokens",
    "max_itl": "worst gap between tokens",
    "e2el": "end-to-end latency",
    "normalized_latency": "latency per output token",
    "queue": "wait for a first step",
}
_TITLES = {
    "output_throughput": "Output throughput (tokens/s)",
    "output_throughput_per_gpu": "Output per GPU (tokens/s)",
    "total_token_throughput": "Prompt and output (tokens/s)",
    "request_throughput": "Throughput (requests/s)",
    "request_goodput": "Goodput (requests/s)",
    "kv_efficiency": "KV efficiency",
    "kv_capacity_tokens": "KV pool (tokens)",
    "flop_utilization": "Useful FLOPs, of the peak",
    "slo_attainment": "SLO attainment",
    "steady_request_throughput": "Steady throughput (requests/s)",
    "steady_request_goodput": "Steady goodput (requests/s)",
    "prefix_hit_rate": "Prompt tokens found in the cache",
    "max_prefix_hit_rate": "Found in an unlimited cache",
}
_SHARES = ("efficiency", "utilization", "_rate", "_share", "attainment")
_LESS_IS_BETTER = ("_ms", "duration_s", "preemptions", "rejected", "cancelled", "truncated", "miss_share")
_OF_NO_ACCOUNT = 1.05
"""Figures within this ratio are as good as equal."""


def title(name: str) -> str:
    if of_class := re.fullmatch(r"(\w+)\[(.*)\]", name, re.DOTALL):
        return f"{title(of_class[1])}, of {printable(of_class[2])}"
    if (match := re.fullmatch(r"([a-z\d]+)_(\w+)_ms", name)) and match[2] in _LATENCIES:
        rank = match[1].replace("p999", "p99.9")
        return f"{rank if rank.startswith('p') else rank.capitalize()} {_LATENCIES[match[2]]}"
    return _TITLES.get(name, name.replace("_", " ").capitalize())


def _figure(name: str) -> str:
    """Without the class that it is of."""
    return name.partition("[")[0]


def is_latency(name: str) -> bool:
    return _figure(name).endswith("_ms")


def is_share(name: str) -> bool:
    return _figure(name).endswith(_SHARES)


def is_less_better(name: str) -> bool:
    return _figure(name).endswith(_LESS_IS_BETTER)


def words(name: str, value: float) -> str:
    """Of a value as `figures` gives it."""
    return (duration if is_latency(name) else percent if is_share(name) else short_number)(value)


def figures(rows: pd.DataFrame, name: str) -> tuple["pd.Series[float]", "pd.Series[float]"]:
    """A column and its confidence interval's half-width, with milliseconds as seconds."""
    scale = 1e-3 if is_latency(name) else 1
    half = rows.get(f"{name}_ci95", pd.Series(0.0, rows.index))
    return rows[name].astype(float) * scale, half.astype(float).fillna(0) * scale


def bound_on(view: View, name: str) -> float:
    """The SLO's bound, in the unit of `figures`; 0 if there is none, or it is swept."""
    bound = view.slo.bounds.get(name, 0)
    return 0 if f"slo.{name}" in view.results.swept else bound / (1e3 if is_latency(name) else 1)


def throughput_of(rows: pd.DataFrame) -> str:
    """Per GPU, where runs differ in their number."""
    return "output_throughput_per_gpu" if rows["gpus"].nunique() > 1 else "output_throughput"


def varies(rows: pd.DataFrame, name: str, ratio: float = _OF_NO_ACCOUNT) -> bool:
    values = rows[name].dropna()
    return bool(len(values) and values.max() > ratio * values.min())


def drawable(rows: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Those that have a value to draw."""
    return [name for name in dict.fromkeys(names) if name in rows and (figures(rows, name)[0] > 0).any()]


def telling(view: View, rows: pd.DataFrame, candidates: Sequence[str], most: int) -> list[str]:
    """The experiment's own choice. Or else the bounded figures, and the candidates that vary."""
    if named := drawable(rows, view.settings.get("metrics") or ()):
        return named
    bounded = drawable(rows, list(view.slo.bounds))
    names = [name for name in drawable(rows, [*candidates, *bounded]) if not _repeats_another(rows, name)]
    ranked = sorted(names, key=lambda name: name not in bounded)
    kept = [name for name in ranked if name in bounded or varies(rows, name)][:most] or names[:3]
    return [name for name in names if name in kept]


def _repeats_another(rows: pd.DataFrame, name: str) -> bool:
    """Unstreamed, the first token is the last. With no bound on a request, all throughput is good."""
    other = name.replace("ttft", "e2el").replace("goodput", "throughput")
    return other != name and other in rows and rows[name].equals(rows[other])
