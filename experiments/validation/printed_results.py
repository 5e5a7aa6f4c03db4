"""The table that `vllm bench serve` and SGLang's benchmark print, as the results that they would save."""

import re
from collections.abc import Iterator
from typing import Any

from simkit.core.errors import InputError

HEADING = "Serving Benchmark Result"
_LATENCIES = {"ttft": "TTFT", "tpot": "TPOT", "itl": "ITL", "e2el": "(?:E2EL|E2E Latency)"}
_OPENING = {
    "request_rate": r"Traffic request rate|Request rate configured \(RPS\)",
    "burstiness": "Burstiness factor",
    "max_concurrency": "Max(?:imum)? request concurrency",
    "ramp_up_strategy": "Traffic ramp-up strategy",
    "completed": "Successful requests",
}
"""The lines that may start a run's output."""
_LABELS = _OPENING | {
    "failed": "Failed requests",
    "duration": r"Benchmark duration \(s\)",
    "total_input_tokens": "Total input tokens",
    "total_output_tokens": "Total generated tokens",
    "output_throughput": r"(?<!Peak )Output token throughput \(tok/s\)",
    "max_concurrent_requests": "Peak concurrent requests",
    **{
        f"{figure}_{latency}_ms": rf"{figure} {words} \(ms\)"
        for figure in ("mean", "median", "p99")
        for latency, words in _LATENCIES.items()
    },
}
_BEFORE_FIGURES = {*_OPENING, "failed", "ramp_up_start_rps", "ramp_up_end_rps"}
_LINE = re.compile(
    "(?:" + "|".join(f"(?P<{key}>{label})" for key, label in _LABELS.items()) + r"):\s*(?=\S)", re.IGNORECASE
)
_RAMP = re.compile(r"Will increase RPS from ([\d.]+) to ([\d.]+)")
_NUMBER = re.compile(r"-?(\d{1,3}(,\d{3})+|\d+)(\.\d+)?")


def printed_results(text: str) -> Iterator[dict[str, Any]]:
    """Lines are found by their words, so whatever stands before or between them is no matter."""
    records: list[dict[str, Any]] = [{}]
    for number, line in enumerate(text.split("\n"), 1):
        if ramp := _RAMP.search(line):
            records[-1] |= {"ramp_up_start_rps": float(ramp[1]), "ramp_up_end_rps": float(ramp[2])}
        elif match := _LINE.search(line):
            key = str(match.lastgroup)
            if key in _OPENING and records[-1].keys() - _BEFORE_FIGURES:
                records.append({})
            records[-1][key] = _value(key, line[match.end() :].split()[0], number)
    for record in (each for each in records if "completed" in each):
        # Releases that print these lines print the rate too, unless it is unlimited.
        is_recent = record.keys() & {"failed", "max_concurrent_requests"}
        yield {"request_rate": "inf" if is_recent else None} | record


def _value(key: str, word: str, line: int) -> object:
    if _NUMBER.fullmatch(word):
        return int(value) if (value := float(word.replace(",", ""))).is_integer() else value
    if word in ("None", "not", "nan"):  # SGLang says "not set".
        return None
    if word == "inf" or key == "ramp_up_strategy":
        return word.rstrip(".")
    raise InputError(f"line {line} should end in a number, not {word!r:.40}. Copy the output again.")
