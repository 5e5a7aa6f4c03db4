"""Results of GuideLLM and AIPerf."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from math import isfinite, log1p, nan, sqrt
from typing import Any

import numpy as np
import pandas as pd

from simkit.core.errors import InputError
from simkit.experiments.validation.cases import Case, Lengths, Traffic, failure_notes, in_order, replay
from simkit.workloads.limits import check_size

Record = Mapping[str, Any]
Row = tuple[float, ...]
_COLUMNS = ["arrival_s", "prompt_tokens", "output_tokens", "ttft_ms", "e2el_ms"]
_LATEST_EPOCH_S = 1e10
_MS = {"ns": 1e-6, "us": 1e-3, "ms": 1.0, "s": 1e3, "sec": 1e3, "seconds": 1e3}


def guidellm_cases(report: Record, name: str) -> Iterator[Case]:
    """One for each benchmark. Its inter-token latency is vLLM's TPOT; its own TPOT includes the prompt."""
    for number, benchmark in enumerate(report["benchmarks"], 1):
        title = name if len(report["benchmarks"]) == 1 else f"{name} #{number}"
        done, cut, failed = (
            _at(benchmark, f"requests.{kind}") or [] for kind in ("successful", "incomplete", "errored")
        )
        total = number_at(benchmark, "metrics.request_totals.successful", "request_totals.successful")
        if len(done) < total:
            yield _guidellm_totals(benchmark, title, int(total))
            continue
        place = f"benchmark {number},"
        rows = [
            *_rows(_guidellm_row, enumerate(done, 1), f"{place} successful request"),
            *(
                (*row[:3], nan, nan)
                for row in _rows(_guidellm_row, enumerate(cut, 1), f"{place} incomplete request")
            ),
        ]
        yield _per_request(title, rows, len(failed))


def _rows(read: Callable[[Record], Row], numbered: Iterable[tuple[int, Record]], what: str) -> Iterator[Row]:
    for number, record in numbered:
        try:
            yield read(record)
        except InputError as error:
            raise InputError(error.message, error.key, f"{what} {number:,}") from None


def _guidellm_row(request: Record) -> Row:
    tokens, ttft_ms = number_at(request, "output_tokens"), number_at(request, "time_to_first_token_ms")
    e2el_ms = ttft_ms + number_at(request, "inter_token_latency_ms") * (tokens - 1)
    e2el_ms = e2el_ms if isfinite(e2el_ms) else number_at(request, "request_latency") * 1e3
    start_s = number_at(request, "request_start_time", "start_time")
    if start_s > _LATEST_EPOCH_S:
        raise InputError(f"should be in seconds, not {start_s:.0f}.", ("request_start_time",))
    return start_s, number_at(request, "prompt_tokens"), tokens, ttft_ms, e2el_ms


def _guidellm_totals(benchmark: Record, name: str, count: int) -> Case:
    def metric(name: str, figure: str) -> float:
        return number_at(benchmark, f"metrics.{name}.successful.{figure}")

    latencies = {
        "ttft": "time_to_first_token_ms",
        "tpot": "inter_token_latency_ms",
        "e2el": "request_latency",
    }
    figures = {
        f"{ours}_{latency}_ms": metric(name, theirs) * (1 if name.endswith("ms") else 1e3)
        for latency, name in latencies.items()
        for ours, theirs in (("mean", "mean"), ("median", "median"), ("p99", "percentiles.p99"))
    }
    lengths = [
        [metric(f"{side}_token_count", f) for f in ("mean", "std_dev")] for side in ("prompt", "output")
    ]
    strategy = _at(benchmark, "config.strategy") or _at(benchmark, "args.strategy") or {}
    kind = strategy.get("type_")
    clients = 1 if kind == "synchronous" else number_at(strategy, "streams", "max_concurrency")
    load = (number_at(strategy, "rate"), clients, np.inf if kind == "constant" else 1.0)
    is_known = kind in ("synchronous", "concurrent", "throughput", "constant", "poisson")
    return _totals(name, figures, count, lengths, load if is_known else None)


def is_aiperf_record(record: Record) -> bool:
    return "metadata" in record and "metrics" in record


def aiperf_case(records: Sequence[Record], name: str) -> Case:
    """From `profile_export.jsonl`."""
    phases = ("metadata.benchmark_phase", "metadata.credit_phase", "metadata.phase_kind")
    sent = {n: each for n, each in enumerate(records, 1) if all(_at(each, key) != "warmup" for key in phases)}
    done = [
        (n, each)
        for n, each in sent.items()
        if not (each.get("error") or _at(each, "metadata.was_cancelled"))
    ]
    return _per_request(name, list(_rows(_aiperf_row, done, "record")), len(sent) - len(done))


def _aiperf_row(record: Record) -> Row:
    return (
        number_at(record, "metadata.request_start_ns", "metadata.timestamp_ns") / 1e9,
        *(number_at(record, f"metrics.{side}_sequence_length.value") for side in ("input", "output")),
        *(_ms(record, f"metrics.{metric}", "value") for metric in ("time_to_first_token", "request_latency")),
    )


def aiperf_totals(summary: Record, name: str) -> Case:
    """From `profile_export_aiperf.json`. Its inter-token latency is each request's mean: vLLM's TPOT."""
    latencies = {"ttft": "time_to_first_token", "tpot": "inter_token_latency", "e2el": "request_latency"}
    figures = {
        f"{ours}_{latency}_ms": _ms(summary, metric, theirs)
        for latency, metric in latencies.items()
        for ours, theirs in (("mean", "avg"), ("median", "p50"), ("p99", "p99"))
    }
    figures["output_throughput"] = number_at(summary, "output_token_throughput.avg")
    lengths = [
        [number_at(summary, f"{side}_sequence_length.{f}") for f in ("avg", "std")]
        for side in ("input", "output")
    ]
    phases = [
        each
        for each in _at(summary, "input_config.phases") or ()
        if "warmup" not in (each.get("kind"), each.get("name"))
    ]
    given = phases[0] if len(phases) == 1 else _at(summary, "input_config.loadgen") or {}
    rate, clients = number_at(given, "rate", "request_rate"), number_at(given, "concurrency")
    is_even = "constant" in (given.get("type"), given.get("request_rate_mode"), given.get("arrival_pattern"))
    notes = failure_notes(int(np.nan_to_num(number_at(summary, "error_request_count.avg"))))
    in_flight = number_at(summary, "request_throughput.avg") * figures["mean_e2el_ms"] / 1e3
    if not (rate > 0 or clients > 0) and in_flight > 0.5 and abs(in_flight - round(in_flight)) < 0.03:
        clients = round(in_flight)
        notes += (
            f"{name} states no load. It had {in_flight:.2f} requests in flight, so a closed loop stands in.",
        )
    burstiness = np.inf if is_even else float(np.nan_to_num(number_at(given, "smoothness"), nan=1))
    load = (rate, clients, burstiness) if rate > 0 or clients > 0 else None
    count = int(np.nan_to_num(number_at(summary, "request_count.avg")))
    return _totals(name, figures, count, lengths, load).with_notes(*notes)


def _per_request(name: str, rows: Sequence[Row], num_failed: int) -> Case:
    table = pd.DataFrame(rows, columns=_COLUMNS, dtype=float)
    is_sent = table.arrival_s.notna() & (table.prompt_tokens > 0)
    is_usable = is_sent & ((table.output_tokens > 0) | table.e2el_ms.isna())
    is_empty = (table.output_tokens == 0) & table.e2el_ms.notna()
    notes = failure_notes(num_failed + int(is_empty.sum()))
    if count := int((~is_usable & ~is_empty).sum()):
        notes += (f"{count:,} of the measured requests lack their time or a length, and are left out.",)
    table = table[is_usable].assign(output_tokens=table.output_tokens[is_usable].fillna(1).clip(lower=1))
    if table.e2el_ms.isna().all():
        raise InputError(f"{name} has no finished request with its time, lengths and latency. Run it again.")
    requests = in_order(table.astype({"prompt_tokens": int, "output_tokens": int}))
    traffic = replay(requests)
    if requests.ttft_ms[requests.e2el_ms.notna()].isna().all():
        notes += (f"{name} was not streamed, so it has no TTFT or TPOT.",)
    else:  # Both sides' means must be over the same requests.
        requests = requests.assign(e2el_ms=requests.e2el_ms.where(requests.ttft_ms.notna()))
    if count := int(requests.e2el_ms.isna().sum()):
        notes += (
            f"{count:,} of the measured requests were cut short or lack a latency. They are simulated, but "
            "not compared.",
        )
    return Case(name, requests=requests, notes=notes).with_traffic(traffic)


def _totals(
    name: str,
    figures: dict[str, float],
    count: int,
    lengths: Sequence[Sequence[float]],
    load: tuple[float, float, float] | None,
) -> Case:
    """`lengths` are means and deviations, and `load` is the rate, the concurrency and the burstiness."""
    case = Case(
        name, {key: value for key, value in figures.items() if value > 0}, num_completed=count or None
    )
    if load is None or not count or not all(mean >= 1 for mean, _ in lengths):
        return case
    check_size(count, ())
    rate, clients, burstiness = load
    prompts, outputs = (Lengths(m, sqrt(log1p((std / m) ** 2)) if std >= 0 else None) for m, std in lengths)
    rates = np.full(count, rate) if rate > 0 else None
    limit = int(clients) if clients >= 1 else None
    return case.with_traffic(Traffic(count, (prompts, outputs), None, rates, burstiness or 1, limit))


def _at(record: Any, path: str) -> Any:
    for key in path.split("."):
        record = record.get(key) if isinstance(record, dict) else None
    return record


def number_at(record: Record, *paths: str) -> float:
    """At the first of these dotted paths that has one, or else NaN."""
    for path in paths:
        if (value := _at(record, path)) is not None:
            try:
                if isinstance(value, bool) or not 0 <= float(value) < np.inf:
                    raise ValueError
            except (TypeError, ValueError):
                raise InputError(f"should be a number from 0, not {value!r:.40}.", (path,)) from None
            return float(value)
    return nan


def _ms(record: Record, metric: str, figure: str) -> float:
    unit = str(_at(record, f"{metric}.unit") or "ms").strip().lower()
    if unit not in _MS:
        raise InputError(f"should be one of {', '.join(_MS)}, not {unit!r:.40}.", (metric, "unit"))
    return number_at(record, f"{metric}.{figure}") * _MS[unit]
