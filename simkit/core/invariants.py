"""What must hold of every run, whatever its policy. Checked on the tables that users get."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from simkit.core.run import TABLES, Run
from simkit.core.scenario import Scenario

_TIMINGS = ("wall_s", "causes_s")
_MICROSECOND = 1e-6


def violations(scenario: Scenario, run: Run) -> Iterator[str]:
    """The rules that the run breaks."""
    return (rule for rule, _ in breaches(scenario, run))


def breaches(scenario: Scenario, run: Run) -> Iterator[tuple[str, int | None]]:
    """Each broken rule. If it is one for steps, also the first row of `steps` that breaks it."""
    for check in (_requests, _tokens, _steps, _causes, _ledgers):
        for rule, holds in check(scenario, run):
            if not np.all(holds):
                yield rule, int(holds.idxmin()) if check is _steps else None


def differences(one: Run, other: Run) -> Iterator[str]:
    """Where two runs' results differ."""
    for name, value in one.summary.items():
        if name not in _TIMINGS and value != other.summary.get(name):
            yield f"{name} is {value} in one and {other.summary.get(name)} in the other"
    yield from (
        f"the {name} tables differ" for name in TABLES if not getattr(one, name).equals(getattr(other, name))
    )


_Checks = Iterator[tuple[str, Any]]


def _completed(run: Run) -> pd.DataFrame:
    return run.requests[run.requests.status == "completed"]


def _requests(scenario: Scenario, run: Run) -> _Checks:
    requests, done = run.requests, _completed(run)
    yield (
        "every request ends once, with a status",
        requests.status.isin(["completed", "rejected", "cancelled"]),
    )
    yield (
        "a request that does not complete has a reason",
        requests.reason.isna() == (requests.status == "completed"),
    )
    yield "a request's first token follows its arrival", done.first_token_s >= done.arrival_s - 1e-9
    yield "a request ends after its first token", done.finish_s >= done.first_token_s
    streamed = done[done.tpot_ms.notna()]
    gaps_ms = streamed.tpot_ms * (streamed.generated_tokens - 1)
    yield "TTFT plus a request's gaps is its E2EL", np.isclose(streamed.ttft_ms + gaps_ms, streamed.e2el_ms)
    yield (
        "a request's worst gap is at least its mean gap",
        streamed.max_itl_ms >= streamed.tpot_ms * (1 - 1e-9),
    )
    counted = ~streamed.warmup
    if counted.any() and not run.steps.accepted_tokens.any():  # a verification makes one gap
        pooled_ms = run.summary["mean_itl_ms"] * (streamed.generated_tokens[counted] - 1).sum()
        yield "the pooled gaps are all the requests' gaps", np.isclose(pooled_ms, gaps_ms[counted].sum())


def _tokens(scenario: Scenario, run: Run) -> _Checks:
    requests, done, steps, phases = run.requests, _completed(run), run.steps, run.phases
    limits = np.minimum(scenario.workload.output_tokens, scenario.workload.max_tokens)[done.id]
    contexts = [pool.deployment.max_model_len for pool in scenario.pools if pool.deployment.max_model_len]
    if contexts:
        limits = np.minimum(limits, min(contexts) - done.prompt_tokens)
    yield "a completed request has all its output", done.generated_tokens == limits

    prefills, decodes = (phases[phases.phase == phase] for phase in ("prefill", "decode"))
    computed = prefills.groupby("id").tokens.sum().reindex(done.id, fill_value=0).to_numpy()
    uncached = (done.prompt_tokens - done.cached_tokens).to_numpy()
    was_evicted = done.preemptions.to_numpy() > 0
    if all(getattr(disturbance, "keep_kv", True) for disturbance in scenario.disturbances):
        yield "a prompt is computed once, unless evicted", (computed == uncached) | was_evicted
    in_steps = ((steps.prefill_tokens - steps.padding_tokens) * steps.num_steps).sum()
    yield "the steps' prompt tokens are the requests'", in_steps == prefills.tokens.sum()
    in_steps = ((steps.decode_seqs - steps.finished_seqs) * steps.num_steps).sum()
    # Drafts that are accepted beyond a reply's end are dropped.
    dropped = in_steps + steps.accepted_tokens.sum() - decodes.tokens.sum()
    most_dropped = steps.accepted_tokens.max() * len(requests) if steps.accepted_tokens.any() else 0
    yield "the steps' decodes are the requests'", 0 <= dropped <= most_dropped
    yield "only drafts are accepted", steps.accepted_tokens.between(0, steps.draft_tokens)
    yield (
        "the replicas' output is the requests'",
        run.replicas.output_tokens.sum() == requests.generated_tokens.sum(),
    )


def _steps(scenario: Scenario, run: Run) -> _Checks:
    for _, steps in run.steps.groupby(["replica", "rank"]):
        pool = scenario.replica_pools[steps.replica.iloc[0]]
        limits = pool.policy.limits()
        ends = (steps.start_s + steps.duration_s).to_numpy()
        yield "a replica runs one step at a time", steps.start_s.iloc[1:] >= ends[:-1] - 1e-9
        if pool.kv_capacity_tokens is not None:
            yield "KV in use stays within the pool", steps.kv_used_tokens.between(0, pool.kv_capacity_tokens)
        if limits.num_seqs is not None:
            yield f"no more than {limits.num_seqs} requests run at once", steps.running <= limits.num_seqs
        if limits.num_tokens is not None:
            num_tokens = steps.prefill_tokens + steps.decode_seqs + steps.draft_tokens
            yield f"no step exceeds {limits.num_tokens} tokens", num_tokens <= limits.num_tokens


def _causes(scenario: Scenario, run: Run) -> _Checks:
    done = _completed(run)
    causes = done.filter(regex="^why_")
    yield "no cause of delay is negative", causes >= 0
    yield "a request's causes sum to its E2EL", (causes.sum(axis=1) - done.e2el_ms / 1e3).abs() < _MICROSECOND
    yield "no request blocks itself", done.blocker_id.fillna(-1) != done.id


def _ledgers(scenario: Scenario, run: Run) -> _Checks:
    yield "no ledger item is negative", run.ledgers.amount >= 0
    if run.steps.empty:
        return
    totals, pools = run.ledgers.groupby("ledger").amount.sum(), scenario.replica_pools
    span_s = (
        run.steps.start_s + run.steps.duration_s + run.steps.pipeline_s
    ).max() - run.requests.arrival_s.min()
    beyond_s = totals["gpu_time"] / len(pools) - span_s
    if (run.requests.status == "cancelled").any():  # a run can then end in a pause or a swap
        beyond_s = min(beyond_s, 0)
    yield "GPU time sums to the run", abs(beyond_s) < _MICROSECOND
    idle_s = run.ledgers.amount[
        run.ledgers["item"].isin(["idle", "swapping", "faults", "rank_wait", "bubbles"])
    ].sum()
    yield (
        "the time booked to steps is the steps'",
        totals["gpu_time"] - idle_s < (run.steps.duration_s + run.steps.pipeline_s).sum() + _MICROSECOND,
    )
    capacities = [(pool.kv_capacity_tokens or 0) * pool.deployment.data_parallel_size for pool in pools]
    if all(capacities) and span_s > 0:
        yield "KV memory sums to the pool", np.isclose(totals["kv_memory"], sum(capacities))
