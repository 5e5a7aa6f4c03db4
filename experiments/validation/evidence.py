"""Sets a measured run beside its simulation at any speed: the figures that a fit matches."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import cache
from math import exp
from typing import cast

import numpy as np

from simkit.core.errors import InputError
from simkit.core.front_end import FrontEnd
from simkit.core.scenario import Scenario
from simkit.core.simulation import simulate, summarize
from simkit.core.workload import Floats
from simkit.cost_models.profile import Profiled
from simkit.experiments.validation.estimation import HOST, LATENCY, PER_TOKEN, SCALE, Evidence
from simkit.experiments.validation.measured import Outcome, Trial, with_pool

FITTED = {
    "mean_tpot_ms": 0.01,
    "median_itl_ms": 0.015,
    "mean_itl_ms": 0.015,
    "mean_ttft_ms": 0.06,
    "median_ttft_ms": 0.06,
    "mean_e2el_ms": 0.015,
    "output_throughput": 0.015,
}
"""The figures of a result's totals that are fitted, and how closely a right model would match each."""
_NUM_DRAWS = 24
_CACHED_ERROR = 0.05
"""Prompts that hit a cache held up the decodes less than simulated ones do."""


def front_end_at(point: Floats) -> FrontEnd:
    latency_ms, token_us = np.clip(point[[LATENCY, PER_TOKEN]], 0, [3.6e6, 1e3]).round(3).tolist()
    return FrontEnd(latency_ms=latency_ms, prompt_token_us=token_us)


def costs_at(costs: Profiled, point: Floats) -> Profiled:
    factor = exp(np.clip(point[SCALE], -7, 7))
    launch_ms = max(costs.launch_s() * 1e3 * factor + float(point[HOST]), 0)
    changes = {"scale": costs.scale * factor, "launch_ms": launch_ms / (costs.scale * factor)}
    return costs.model_copy(update=changes).bind(costs.deployment)


def gather(
    trial: Trial, held_out: Collection[str], num_tokens: int | None, tick: Callable[[], None]
) -> Evidence:
    """`num_tokens` is a KV pool in place of the experiment's. `tick` is told of each simulation."""
    case, own = trial.case, trial.run.scenario()

    def outcomes(scenario: Scenario, point: Floats) -> tuple[Outcome, Outcome]:
        tick()
        scenario = scenario_at(scenario, point, num_tokens)
        if case.requests is None:
            return Outcome(case.figures, None), Outcome(summarize(scenario), None)
        return trial.pair(simulate(scenario))

    def figures(outcome: Outcome) -> dict[tuple[str, int], float]:
        found = {key: value for key, value in _figures(outcome) if value and value > 0}
        return {
            key: value for key, value in found.items() if key[0] not in held_out and trial.is_sound(key[0])
        }

    measured = figures(Outcome(case.figures, None) if case.requests is None else trial.pair(simulate(own))[0])
    if not measured:
        raise InputError(f"a fit needs latencies, such as mean_tpot_ms, and {case.name} has none to use.")

    def misses(scenario: Scenario, point: Floats) -> Floats:
        simulated = figures(outcomes(scenario, point)[1])
        return np.log([simulated.get(key, value) / value for key, value in measured.items()])

    @cache
    def own_misses(*point: float) -> Floats:
        return misses(own, np.array(point))

    def alternatives(point: Floats) -> list[Floats]:
        return [misses(scenario, point) for scenario in _other_traffic(trial, own)]

    names = [name for name, _ in measured]
    errors = np.array([FITTED[name] for name in names])
    if "ttft" in case.unsound:
        errors = np.where([name == "median_itl_ms" for name in names], errors, _CACHED_ERROR)
    pace = min(names, key=lambda name: ("ttft" in name, list(FITTED).index(name)))
    is_pace = np.array([name == pace for name in names])
    return Evidence(lambda point: own_misses(*point.tolist()), alternatives, errors, is_pace)


def scenario_at(scenario: Scenario, point: Floats, num_tokens: int | None) -> Scenario:
    pools = tuple(
        replace(pool, cost_model=costs_at(cast(Profiled, pool.cost_model), point)) for pool in scenario.pools
    )
    return with_pool(replace(scenario, pools=pools, front_end=front_end_at(point)), num_tokens)


def _figures(outcome: Outcome) -> Iterator[tuple[tuple[str, int], float]]:
    """Of single requests, the means of the fastest, middle and slowest thirds.

    What adds to every request shows most in the fastest, and what multiplies shows in all alike.
    """
    if outcome.requests is None:
        yield from (((name, 0), outcome.figures.get(name, 0)) for name in FITTED)
        return
    for latency in ("tpot", "ttft", "e2el"):
        values = np.sort(outcome.requests[f"{latency}_ms"].dropna().to_numpy(float))
        parts = np.array_split(values, 3 if len(values) >= 9 else 1)
        yield from (((f"mean_{latency}_ms", n), part.mean()) for n, part in enumerate(parts) if len(part))


def _other_traffic(trial: Trial, own: Scenario) -> Iterator[Scenario]:
    """Whatever else the run's traffic may have been, if its file does not hold all of it."""
    traffic, run = trial.case.traffic, trial.run
    if traffic.is_exact if traffic else trial.case.requests is not None:
        return
    for draw in range(1, _NUM_DRAWS + 1):
        other = (
            run.with_settings({"workload": traffic.workload(draw)}) if traffic else replace(run, repeat=draw)
        )
        workload = other.scenario().workload
        longest = (workload.prompt_tokens + workload.output_tokens).max()
        if not traffic or longest <= (own.pools[0].deployment.max_model_len or longest):
            yield replace(own, workload=workload)
