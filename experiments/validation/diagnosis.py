"""Finds measured latencies that mean something else than the simulated ones, and would mislead."""

from dataclasses import replace

import numpy as np

from simkit.core.front_end import FrontEnd
from simkit.core.scenario import Scenario
from simkit.core.simulation import summarize
from simkit.experiments.validation.cases import Case

_TOO_SHORT = 0.6
"""Of the least TTFT that the prompts allow. No error of a profile's is that large."""
_APART_S = 60.0


def diagnosed(case: Case, scenario: Scenario) -> Case:
    return _check_ttft(_check_gaps(case, scenario), scenario)


def _check_gaps(case: Case, scenario: Scenario) -> Case:
    """A server may stream several tokens at a time, and a benchmark's ITL is the gap between those."""
    tokens, least = case.tokens_per_gap, 1.1
    if tokens is None and _mean(case, "tpot"):
        tokens, least = _mean(case, "itl") / _mean(case, "tpot"), 1.5  # The means weigh requests differently.
    if not tokens or tokens < least or not any("_itl_" in name for name in case.figures):
        return case
    if scenario.pools[-1].deployment.speculation is not None:
        summary = summarize(scenario)
        if summary["mean_tpot_ms"] and tokens < 1.5 * summary["mean_itl_ms"] / summary["mean_tpot_ms"]:
            return case
    return replace(case, unsound=(*case.unsound, "itl")).with_notes(
        f"In {case.name}, each gap between streamed chunks covers about {tokens:.2g} tokens, so its ITL is "
        "not per token and is left out. The server sends tokens in groups, or speculates."
    )


def _check_ttft(case: Case, scenario: Scenario) -> Case:
    measured_ms = _mean(case, "ttft")
    least_ms = measured_ms and summarize(_prompts_alone(scenario))["mean_ttft_ms"]
    if not least_ms or measured_ms >= _TOO_SHORT * least_ms:
        return case
    # A server that is faster at everything is another matter.
    summary = summarize(replace(scenario, front_end=FrontEnd()))
    pace = _mean(case, "tpot") / summary["mean_tpot_ms"] if summary["mean_tpot_ms"] else 0
    if measured_ms >= _TOO_SHORT * min(pace, 1) * min(least_ms, summary["mean_ttft_ms"] or 0):
        return case
    return replace(case, unsound=(*case.unsound, "ttft", "e2el")).with_notes(
        f"In {case.name}, a mean TTFT of {measured_ms:,.0f} ms is too short for its prompts, which take "
        f"{least_ms:,.0f} ms. They probably hit the prefix cache, so its TTFT and E2EL are left out. "
        "Give each benchmark a new seed, or restart the server between them."
    )


def _prompts_alone(scenario: Scenario) -> Scenario:
    """With no decodes to wait for. Of a closed loop, only the first wave is sure to come together."""
    workload = scenario.workload
    ones, arrival_s = np.ones_like(workload.output_tokens), workload.arrival_s
    if clients := workload.concurrency:
        arrival_s = np.maximum(np.arange(len(workload)) - clients + 1, 0) * min(_APART_S, 1e6 / len(workload))
    workload = replace(workload, arrival_s=arrival_s, output_tokens=ones, max_tokens=ones, concurrency=None)
    return replace(scenario, workload=workload, front_end=FrontEnd())


def _mean(case: Case, latency: str) -> float:
    """0 if it was not measured."""
    requests, name = case.requests, f"mean_{latency}_ms"
    if name in case.figures or requests is None or latency == "itl":
        return case.figures.get(name, 0)
    values = requests.ttft_ms
    if latency == "tpot":
        values = (requests.e2el_ms - values) / (requests.output_tokens - 1).where(requests.output_tokens > 1)
    return float(np.nan_to_num(values.mean()))
