"""Results of `vllm bench serve`, and of SGLang's benchmark, which descends from it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from simkit.core.errors import InputError
from simkit.core.options import Options
from simkit.core.workload import Floats
from simkit.experiments.validation.cases import Case, Lengths, Traffic, failure_notes, in_order, replay
from simkit.experiments.validation.errors import METRICS
from simkit.experiments.validation.other_results import number_at
from simkit.workloads.limits import check_size


class _Result(Options):
    """The parts of a result that describe its traffic. Its times are in seconds."""

    num_prompts: int = Field(0, ge=0)
    completed: int | None = Field(None, ge=1)
    failed: int = Field(0, ge=0)
    duration: PositiveFloat | None = None
    total_input_tokens: int | None = Field(None, ge=1)
    total_output_tokens: int | None = Field(None, ge=1)
    request_rate: PositiveFloat | Literal["inf"] | None = None
    burstiness: PositiveFloat | Literal["inf"] = 1.0
    max_concurrency: int | None = Field(None, ge=1)
    max_concurrent_requests: int | None = Field(None, ge=0)
    ramp_up_strategy: Literal["linear", "exponential"] | None = None
    ramp_up_start_rps: PositiveFloat | None = None
    ramp_up_end_rps: PositiveFloat | None = None
    mean_ttft_ms: NonNegativeFloat = 0
    mean_tpot_ms: NonNegativeFloat = 0
    input_lens: list[NonNegativeInt] | None = None
    output_lens: list[NonNegativeInt] | None = None
    start_times: list[float] | None = None
    ttfts: list[NonNegativeFloat] | None = None
    itls: list[list[float]] | None = None
    errors: list[Any] | None = None

    @model_validator(mode="after")
    def _check_arrays(self) -> Self:
        arrays = (self.input_lens, self.output_lens, self.start_times, self.ttfts, self.itls, self.errors)
        if len({len(array) for array in arrays if array}) > 1:
            raise InputError("its arrays of requests differ in length. Save the result again.")
        return self

    @property
    def is_self_timed(self) -> bool:
        """A dataset with times of its own leaves the rate at `inf`, but few requests are ever in flight."""
        peak, count = self.max_concurrent_requests, self.completed or 0
        is_unlimited = self.request_rate == "inf" and not (self.max_concurrency or self.ramp_up_strategy)
        return bool(is_unlimited and self.duration and peak and peak < count / 2)

    def spread(self, total: int, count: int) -> float | None:
        """0 if the lengths that make this total are all but equal, and None if nothing shows that."""
        if total % count == 0:
            return 0
        # Requests that were sent together and took their mean time to the end were cut at one limit.
        mean_ms = self.mean_ttft_ms + self.mean_tpot_ms * (self.total_output_tokens or 0) / count
        return 0 if self.duration and self.duration * 1e3 < 1.05 * mean_ms else None

    def rates(self, count: int) -> Floats | None:
        if self.ramp_up_strategy and self.ramp_up_start_rps and self.ramp_up_end_rps:
            space = np.linspace if self.ramp_up_strategy == "linear" else np.geomspace
            return np.asarray(space(self.ramp_up_start_rps, self.ramp_up_end_rps, count))
        if self.is_self_timed and self.duration:
            return np.full(count, count / self.duration)
        return np.full(count, self.request_rate) if isinstance(self.request_rate, float) else None


def is_vllm_result(record: Mapping[str, Any]) -> bool:
    return "mean_ttft_ms" in record or isinstance(record.get("total_output_tokens"), int | float | str)


def vllm_case(record: Mapping[str, Any], name: str) -> Case:
    record = {key.replace("_e2e_latency_", "_e2el_"): value for key, value in record.items()}
    figures = {metric: number_at(record, metric) for metric in METRICS if record.get(metric) is not None}
    result = _Result.parse({key: record[key] for key in _Result.model_fields if record.get(key) is not None})
    requests = _requests(result)
    completed = result.completed if requests is None else len(requests)
    sent = max(result.num_prompts, len(result.output_lens or ()))
    notes = failure_notes(max(result.failed, sent - (completed or sent)))
    case = Case(name, figures, num_completed=completed, notes=notes)
    if requests is not None:
        gaps = requests.pop("num_gaps").sum()
        tokens_per_gap = (requests.output_tokens - 1).sum() / gaps if gaps else None
        case = replace(case, requests=requests, tokens_per_gap=tokens_per_gap)
    elif result.is_self_timed:
        case = case.with_notes("The requests came at times that the result lacks. Random ones stand in.")
    return case.with_traffic(_traffic(result, requests))


def _traffic(result: _Result, requests: pd.DataFrame | None) -> Traffic | None:
    if requests is not None and result.start_times:
        is_closed = result.request_rate == "inf" and result.max_concurrency
        traffic = replay(requests, result.max_concurrency)
        # A slow client leaves gaps in a closed loop. Only long ones show that the dataset had times.
        in_flight = requests.e2el_ms.sum() / 1e3 / max(requests.arrival_s.max(), 1e-9)
        if is_closed and not result.ramp_up_strategy and in_flight > 0.9 * (result.max_concurrency or 0):
            return replace(traffic, arrival_s=None)
        return traffic
    if result.request_rate is None:
        return None
    count = result.completed if requests is None else len(requests)
    lengths: Any
    if requests is not None:
        lengths = requests.prompt_tokens.to_numpy(), requests.output_tokens.to_numpy()
    elif count and result.total_input_tokens and result.total_output_tokens:
        check_size(count, ("completed",))
        totals = (result.total_input_tokens, result.total_output_tokens)
        lengths = tuple(Lengths(total / count, result.spread(total, count)) for total in totals)
    else:
        return None
    assert count
    return Traffic(
        count, lengths, None, result.rates(count), float(result.burstiness), result.max_concurrency
    )


def _requests(result: _Result) -> pd.DataFrame | None:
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
            "num_gaps": [len(gaps) for gaps in result.itls],
        }
    )
    has_failed = np.array([bool(error) for error in result.errors or [""]])
    table = table[(table.output_tokens > 0) & (table.prompt_tokens > 0) & np.resize(~has_failed, len(table))]
    if table.empty:
        raise InputError("every request of this result failed. Check the server, and run it again.")
    return in_order(table)
