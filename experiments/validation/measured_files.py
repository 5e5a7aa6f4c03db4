"""Reads what a real server did: times per request, a sweep's table, or a benchmark's results."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from simkit.calibration.importers.tables import Positive, column_names, read_table
from simkit.core.errors import InputError
from simkit.core.files import explain_json, read_text
from simkit.experiments.validation.cases import Case
from simkit.experiments.validation.other_results import (
    aiperf_case,
    aiperf_totals,
    guidellm_cases,
    is_aiperf_record,
)
from simkit.experiments.validation.printed_results import HEADING, printed_results
from simkit.experiments.validation.vllm_results import is_vllm_result, vllm_case

_TIMES = ("arrival_s", "first_token_s", "finish_s")
_SWEEP = ("isl", "osl", "concurrency")
_MAX_RESULT_BYTES = 1 << 30
_RESULT_KEYS = re.compile(r'"(total_output_tokens|mean_ttft_ms|benchmarks|request_latency)"')
_JSON_START = re.compile(r"^[ \t]*(\{|\[\s*\{)", re.MULTILINE)
_BETWEEN = re.compile(r"(?:[\s,\x1a]+|(?://|#|```)[^\n]*)*+")


def read_measured(paths: Path | Sequence[Path]) -> list[Case]:
    files = [paths] if isinstance(paths, Path) else paths
    is_name_shared = len({path.name for path in files}) < len(files)
    cases = [case for path in files for case in _read(path, str(path) if is_name_shared else path.name)]
    counts = Counter(case.name for case in cases)
    return [
        case if counts[case.name] == 1 else replace(case, name=f"{case.name} #{number}")
        for number, case in enumerate(cases, 1)
    ]


def _read(path: Path, name: str) -> list[Case]:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the results in it, as in --measured {path / '*.json'}.")
    cases = _read_results(path, name)
    if cases is None:
        names = column_names(path, {*_TIMES, *_SWEEP})
        if not names:
            raise InputError(
                f"{path} is not a measured run. Give a result of `vllm bench serve --save-result`, GuideLLM "
                f"or AIPerf as JSON, a table with {', '.join(_TIMES)} for each request, or a sweep with "
                f"{', '.join(_SWEEP)}, ttft_ms and tpot_ms."
            )
        cases = _read_requests(path) if names.intersection(_TIMES) else _read_sweep(path)
    if not cases:
        raise InputError(f"{path} has no rows. Export or copy it again.")
    return cases


def _read_requests(path: Path) -> list[Case]:
    rows = list(read_table(path, {"id": 0}, id=int, **dict.fromkeys(_TIMES, float)))
    if not rows:
        return []
    table = pd.DataFrame(rows, columns=["id", *_TIMES])
    is_backwards = (table.first_token_s <= table.arrival_s) | (table.finish_s < table.first_token_s)
    if is_backwards.any():
        row = int(is_backwards.to_numpy().argmax()) + 1
        raise InputError(
            f"{path}: in data row {row}, the times should rise in the order {', '.join(_TIMES)}."
        )
    if table.id.any() and table.id.duplicated().any():
        raise InputError(f"{path} has the id {table.id[table.id.duplicated()].iloc[0]} twice. Keep one row.")
    table = table.sort_values(["id", "arrival_s"], kind="stable", ignore_index=True)
    requests = pd.DataFrame(
        {
            "arrival_s": table.arrival_s - table.arrival_s.min(),
            "ttft_ms": (table.first_token_s - table.arrival_s) * 1e3,
            "e2el_ms": (table.finish_s - table.arrival_s) * 1e3,
        }
    )
    return [Case(path.name, requests=requests)]


def _read_sweep(path: Path) -> list[Case]:
    """Closed-loop runs. The defaults are those of InferenceMAX's launch scripts."""
    rows = read_table(
        path,
        {"tensor_parallel": 0, "num_requests": 0, "range_ratio": 0.8},
        **dict.fromkeys(("tensor_parallel", *_SWEEP, "num_requests"), int),
        **dict.fromkeys(("range_ratio", "ttft_ms", "tpot_ms"), Positive),
    )
    cases = []
    for number, (tp, isl, osl, concurrency, num_requests, ratio, ttft_ms, tpot_ms) in enumerate(rows, 1):
        if min(isl, osl, concurrency) < 1 or ratio > 1:
            raise InputError(
                f"{path}: data row {number} needs counts from 1, and a range_ratio of at most 1."
            )
        workload = {
            "num_requests": num_requests or 10 * concurrency,
            "prompt_tokens": {"kind": "uniform", "min": max(1, int(ratio * isl)), "max": isl},
            "output_tokens": {"kind": "uniform", "min": max(1, int(ratio * osl)), "max": osl},
            "arrivals": {"kind": "closed_loop", "concurrency": concurrency},
            "max_tokens": "exact",
        }
        count = "num_requests requests" if num_requests else "10 requests a client"
        note = f"Rows are closed loops of {count}, with lengths from {ratio:g} to 1 times isl and osl."
        name = f"tp={tp}," * bool(tp) + f"isl={isl},osl={osl},concurrency={concurrency}"
        figures = {"mean_ttft_ms": ttft_ms, "mean_tpot_ms": tpot_ms}
        cases.append(Case(name, figures, None, workload, tp or None, seats=concurrency, notes=(note,)))
    return cases


def _read_results(path: Path, name: str) -> list[Case] | None:
    """None if the file is no benchmark's result."""
    try:
        text = read_text(path, _MAX_RESULT_BYTES).replace("\u00a0", " ")
    except InputError:
        return None
    start = _RESULT_KEYS.search(text) and _JSON_START.search(text)
    if not (start or HEADING in text):
        return None
    try:
        records = list(_objects(text, start.start()) if start else printed_results(text))
        if records and all(map(is_aiperf_record, records)):
            return [aiperf_case(records, name)]
        return [case for record in records for case in _cases(record, name)]
    except json.JSONDecodeError as error:
        message = f"this is not whole JSON: {explain_json(error)}"
        raise InputError(message, place=f"{path}:{error.lineno}") from None
    except InputError as error:
        raise InputError(
            error.message, error.key, ", ".join(filter(None, (str(path), error.place)))
        ) from None
    except (AttributeError, TypeError, RecursionError):
        raise InputError(
            "a part of this result is of the wrong kind. Save it again.", place=str(path)
        ) from None


def _objects(text: str, end: int) -> Iterator[dict[str, Any]]:
    """`--append-result` puts several in one file."""
    # vLLM writes an unlimited burstiness as Infinity, and figures of no samples as NaN.
    decoder = json.JSONDecoder(parse_constant={"Infinity": "inf"}.get)
    while (between := _BETWEEN.match(text, end)) and between.end() < len(text):
        value, end = decoder.raw_decode(text, between.end())
        for record in value if isinstance(value, list) else [value]:
            if not isinstance(record, dict):
                raise InputError("each result should be a JSON object, as the benchmark saves it.")
            yield record


def _cases(record: dict[str, Any], name: str) -> list[Case]:
    if "benchmarks" in record:
        return list(guidellm_cases(record, name))
    if is_vllm_result(record):
        return [vllm_case(record, name)]
    if isinstance(record.get("request_latency"), dict):
        return [aiperf_totals(record, name)]
    raise InputError(
        "one of its objects is not a result of `vllm bench serve`, GuideLLM or AIPerf. Remove it."
    )
