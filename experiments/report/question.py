"""What the report opens with: the load that the runs faced, and the SLO that they are judged by."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from simkit.core.cost import ACCURACY
from simkit.experiments.config.slo import is_floor
from simkit.experiments.explain.wording import count, duration, listing, number
from simkit.experiments.plots.figures import is_latency, title, words
from simkit.experiments.plots.sweeps.grid import value_text
from simkit.experiments.plots.view import View

_MAX_VALUES = 12


def question(view: View) -> Iterator[tuple[str, str]]:
    results = view.results
    shown = view.shown[0]
    swept = [key for key in results.swept if key.startswith("workload")]
    arrivals = (results.experiment.get("workload") or {}).get("arrivals")
    arrivals = dict(arrivals) if isinstance(arrivals, Mapping) else {}
    for key in swept:
        arrivals[key.removeprefix("workload.arrivals.")] = _span(view.summary[key])
    requests = shown.run.requests
    yield "Load", f"{count(len(requests), 'request')}, {_arriving(arrivals, requests)}."
    lengths = [
        f"{name} have a median of {count(tokens.median(), 'token')} and reach {tokens.max():,}"
        for name, tokens in (("Prompts", requests["prompt_tokens"]), ("Outputs", requests["output_tokens"]))
    ]
    differ = any(not key.startswith("workload.arrivals.") for key in swept)
    yield "Lengths", ". ".join(lengths) + "." + f" These are of {shown.label}." * differ
    for key in results.swept:
        values = dict.fromkeys(value_text(run.summary.get(key)) for run in results.runs.values())
        values = {text: None for text in values if text != value_text(None)}
        more = f" and {len(values) - _MAX_VALUES:,} more" * (len(values) > _MAX_VALUES)
        yield "Sweep", f"{key}: {'; '.join(list(values)[:_MAX_VALUES])}{more}."
    bounds = [_bound(name, bound) for name, bound in view.slo.bounds.items()]
    each = view.slo.per_request.model_dump(exclude_none=True)
    goods = [
        f"{name.removesuffix('_ms').replace('_', ' ').upper()} {duration(ms / 1e3)}"
        for name, ms in each.items()
    ]
    sentences = [f"{listing(bounds)}."] * bool(bounds) + [
        f"A good request keeps within {listing(goods)}."
    ] * bool(goods)
    yield "SLO", " ".join(sentences) or "None is set."
    yield from (("Accuracy", text) for text in _stated_errors(view))


def _stated_errors(view: View) -> list[str]:
    """Each once, with its runs if they are not all."""
    runs = view.results.runs
    stated = {label: [n for n in run.notes if n.startswith(ACCURACY)] for label, run in runs.items()}
    texts = []
    for note in dict.fromkeys(note for notes in stated.values() for note in notes):
        labels = [label for label, notes in stated.items() if note in notes]
        more = [f"{len(labels) - 3:,} more"] * (len(labels) > 3)
        text = note.removeprefix(ACCURACY)
        is_of_all = len(labels) == len(runs)
        texts.append(text[0].upper() + text[1:] if is_of_all else f"{listing(labels[:3] + more)}: {text}")
    return texts[:_MAX_VALUES]


def _span(values: "pd.Series[Any]") -> str:
    numbers = pd.to_numeric(values, errors="coerce").dropna()
    return f"{numbers.min():,g} to {numbers.max():,g}" if len(numbers) else ""


def _arriving(arrivals: Mapping[str, Any], requests: pd.DataFrame) -> str:
    if clients := arrivals.get("concurrency"):
        return f"from {clients} clients, each of which waits for its reply"
    cap = f", with at most {arrivals.get('max_concurrency')} in flight" * bool(
        arrivals.get("max_concurrency")
    )
    if rate := arrivals.get("rate"):
        return f"offered at {rate if isinstance(rate, str) else number(rate)} a second{cap}"
    span_s = requests["arrival_s"].max() - requests["arrival_s"].min()
    return f"over {duration(span_s)}{cap}" if span_s else "all at once"


def _bound(name: str, bound: float) -> str:
    amount = words(name, bound / 1e3) if is_latency(name) else f"{bound:g}"
    return f"{title(name)} {'at least' if is_floor(name) else 'at most'} {amount}"
