"""Reads what a real server did: times per request, a sweep's table, or a `vllm bench serve` result."""

import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, PositiveFloat, model_validator

from simkit.calibration.importers.tables import Positive, column_names, read_table
from simkit.core.errors import InputError
from simkit.core.files import read_text
from simkit.core.options import Options
from simkit.experiments.validation.errors import METRICS

_TIMES = ("arrival_s", "first_token_s", "finish_s")
_SWEEP = ("isl", "osl", "concurrency")
_MAX_RESULT_BYTES = 1 << 30


@dataclass(frozen=True)
class Case:
    """One measured run."""

    name: str
    figures: dict[str, float] = field(default_factory=dict)
    """By summary column, as far as the file states them."""
    requests: pd.DataFrame | None = None
    """In order of arrival: `arrival_s`, `ttft_ms`, `e2el_ms`, and `output_tokens` if the file has it."""
    workload: dict[str, Any] | None = None
    """The traffic, if the file describes it."""
    tensor_parallel_size: int | None = None
    num_completed: int | None = None
    seats: int | None = None
    """The server's `max_num_seqs`, unless the experiment sets it."""
    notes: tuple[str, ...] = ()


def read_measured(path: Path) -> list[Case]:
    cases = _read_results(path)
    if cases is None:
        names = column_names(path, {*_TIMES, *_SWEEP})
        if not names:
            raise InputError(
                f"{path} is not a measured run. Give a result of `vllm bench serve --save-result`, "
                f"a table with {', '.join(_TIMES)} for each request, "
                f"or a sweep with {', '.join(_SWEEP)}, ttft_ms and tpot_ms."
            )
        cases = _read_requests(path) if names.intersection(_TIMES) else _read_sweep(path)
    if not cases:
        raise InputError(f"{path} has no rows. Export or copy it again.")
    names_given = [case.name for case in cases]
    return [
        case if names_given.count(case.name) == 1 else replace(case, name=f"{case.name} #{number}")
        for number, case in enumerate(cases, 1)
    ]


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


class _Result(Options):
    """The parts of a `vllm bench serve` result that describe its traffic. Its times are in seconds."""

    completed: int | None = Field(None, ge=1)
    failed: int = Field(0, ge=0)
    total_input_tokens: int | None = Field(None, ge=1)
    total_output_tokens: int | None = Field(None, ge=1)
    request_rate: PositiveFloat | Literal["inf"] | None = None
    burstiness: PositiveFloat | Literal["inf"] = 1.0
    max_concurrency: int | None = Field(None, ge=1)
    input_lens: list[int] | None = None
    output_lens: list[int] | None = None
    start_times: list[float] | None = None
    ttfts: list[float] | None = None
    itls: list[list[float]] | None = None

    @model_validator(mode="after")
    def _check_arrays(self) -> Self:
        arrays = (self.input_lens, self.output_lens, self.start_times, self.ttfts, self.itls)
        if len({len(array) for array in arrays if array is not None}) > 1:
            raise InputError("its arrays of requests differ in length. Save the result again.")
        return self

    def arrivals(self) -> dict[str, Any]:
        if self.request_rate == "inf":
            limit = self.max_concurrency
            return {"kind": "closed_loop", "concurrency": limit} if limit else {"kind": "all_at_once"}
        if self.start_times:
            return {"kind": "trace"}
        if self.burstiness == "inf":
            return {"kind": "evenly_spaced", "rate": self.request_rate}
        return {"kind": "gamma", "rate": self.request_rate, "burstiness": self.burstiness}


def _read_results(path: Path) -> list[Case] | None:
    """None if the file is no such result. `--append-result` puts several in one file."""
    try:
        text = read_text(path, _MAX_RESULT_BYTES).strip()
    except InputError:
        return None
    if not text.startswith(("{", "[")) or not re.search('"(total_output_tokens|mean_ttft_ms)"', text):
        return None
    # The benchmark writes an unlimited burstiness as Infinity, and figures of no samples as NaN.
    decoder = json.JSONDecoder(parse_constant={"Infinity": "inf"}.get)
    records: list[Any] = []
    end = 0
    try:
        while end < len(text):
            record, end = decoder.raw_decode(text, end)
            records += record if isinstance(record, list) else [record]
            end = len(text) - len(text[end:].lstrip())
    except json.JSONDecodeError as error:
        raise InputError(
            f"this is not whole JSON ({error.msg}). Copy it again.", place=f"{path}:{error.lineno}"
        ) from None
    try:
        return [_result_case(record, path.name) for record in records]
    except InputError as error:
        raise InputError(error.message, error.key, str(path)) from None


def _result_case(record: object, name: str) -> Case:
    if not isinstance(record, dict):
        raise InputError("each result should be a JSON object, as `vllm bench serve` saves it.")
    result = _Result.parse({key: record[key] for key in _Result.model_fields if record.get(key) is not None})
    figures = {metric: record[metric] for metric in METRICS if record.get(metric) is not None}
    for metric, value in figures.items():
        if type(value) not in (int, float) or value < 0:
            raise InputError(f"should be a number from 0, not {value!r:.40}.", (metric,))
    notes = [f"{result.failed} of the measured requests failed, and are left out."] * bool(result.failed)
    requests = _detailed_requests(result)
    if isinstance(result.request_rate, float) and result.max_concurrency and not result.start_times:
        notes.append("The result has both a rate and a concurrency limit, and only the rate is simulated.")
    if requests is None:
        notes.append("The result has only totals. With --save-detailed, its own requests can be replayed.")
    workload = _traffic(result, requests)
    return Case(name, figures, requests, workload, num_completed=result.completed, notes=tuple(notes))


def _traffic(result: _Result, requests: pd.DataFrame | None) -> dict[str, Any] | None:
    if result.request_rate is None:
        return None
    workload: dict[str, Any] = {"arrivals": result.arrivals(), "max_tokens": "exact"}
    if requests is not None:
        return workload | {
            "requests": requests[["arrival_s", "prompt_tokens", "output_tokens"]].to_dict("records")
        }
    if not (result.completed and result.total_input_tokens and result.total_output_tokens):
        return None
    return workload | {
        "num_requests": result.completed,
        "prompt_tokens": max(1, round(result.total_input_tokens / result.completed)),
        "output_tokens": max(1, round(result.total_output_tokens / result.completed)),
    }


def _detailed_requests(result: _Result) -> pd.DataFrame | None:
    if not (result.input_lens and result.output_lens and result.ttfts and result.itls):
        return None
    ttft_s = np.array(result.ttfts)
    table = pd.DataFrame(
        {
            "arrival_s": result.start_times or 0.0,
            "prompt_tokens": result.input_lens,
            "output_tokens": result.output_lens,
            "ttft_ms": ttft_s * 1e3,
            "e2el_ms": (ttft_s + [sum(gaps) for gaps in result.itls]) * 1e3,
        }
    )
    table = table[table.output_tokens > 0].sort_values("arrival_s", kind="stable", ignore_index=True)
    return table.assign(arrival_s=table.arrival_s - table.arrival_s.min())
