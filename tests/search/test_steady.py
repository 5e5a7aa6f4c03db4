"""Capacity on a workload that is lengthened, and replicated, until the answer settles."""

import pytest

import simkit
from simkit.experiments.search.load import budget
from tests.search.cases import one_seat

AMPLE = {"budget_s": 1000}


def test_a_single_seat_agrees_with_md1():
    # At a utilisation of 0.6, the mean wait is 0.6 / (2 x 0.4) of the service time.
    experiment = one_seat({"mean_e2el_ms": 175}, 50, "poisson", tune=AMPLE)
    [row] = simkit.capacity(experiment).rows
    assert abs(row["max_rate"] - 6) <= row["max_rate_ci95"] <= 0.06 * 6
    assert (row["limited_by"], row["settled"]) == ("mean_e2el_ms", True)
    sample = {"workload.num_requests": row["num_requests"], "repeats": row["repeats"]}
    [again] = simkit.run(experiment, overrides=sample | {"workload.arrivals.rate": row["max_rate"]}).rows
    assert again["mean_e2el_ms"] == row["mean_e2el_ms"] <= 175


def wide(workload, tune):
    """100 seats, each held for a second. As one burst, 150 requests would pass."""
    policies = {"wide": {"kind": "continuous", "max_num_seqs": 100}}
    experiment = one_seat({"p99_e2el_ms": 2050}, policies=policies, tune=tune)
    return experiment | {"workload": {"arrivals": {"kind": "evenly_spaced", "rate": 10}, **workload}}


@pytest.mark.parametrize("length", [{"num_requests": 150}, {"duration_s": 15}])
def test_a_short_workload_is_lengthened(length):
    [row] = simkit.capacity(wide({"prompt_tokens": 1, "output_tokens": 10, **length}, AMPLE)).rows
    assert row["max_rate"] == pytest.approx(100, rel=0.025)
    assert row["num_requests"] >= 4000


def test_a_short_trace_says_so():
    requests = [{"prompt_tokens": 1, "output_tokens": 10}] * 600
    found = simkit.capacity(wide({"requests": requests}, AMPLE))
    [row] = found.rows
    assert (row["num_requests"], row["settled"]) == (600, False)
    assert abs(row["max_rate"] - 100) <= row["max_rate_ci95"]
    assert "The trace is too short" in found.by_run["wide"].notes[0]


def test_a_spent_budget_stops_the_lengthening_and_says_so(monkeypatch):
    ticks = iter(range(10**6))
    monkeypatch.setattr(budget, "thread_time", lambda: next(ticks))
    workload = {"prompt_tokens": 1, "output_tokens": 10, "num_requests": 600}
    found = simkit.capacity(wide(workload, {"budget_s": 1}))
    assert (found.rows[0]["num_requests"], found.rows[0]["settled"]) == (600, False)
    assert "The budget of 1 s allowed no more" in found.by_run["wide"].notes[0]


def test_a_bound_on_the_worst_request_keeps_the_workloads_length():
    [row] = simkit.capacity(one_seat({"max_e2el_ms": 400}, 100, "poisson", tune=AMPLE)).rows
    assert (row["num_requests"], row["repeats"]) == (100, 5)


def test_attainment_and_a_classs_own_bound_limit_the_load():
    # M/D/1: a request starts at once, and so ends within 100 ms, with the chance that the seat is idle.
    slo = {"per_request": {"e2el_ms": 100.001}, "attainment": 0.6}
    experiment = one_seat(None, 1500, "poisson")
    [row] = simkit.capacity(experiment, overrides={"workload.classes": {"all": {"slo": slo}}}).rows
    assert row["max_rate"] == pytest.approx(4, rel=0.08)
    assert row["limited_by"] == "slo_attainment[all]"


def test_tune_settles_its_winner_and_writes_an_experiment_that_passes():
    tune = AMPLE | {"ranges": {"policy.max_num_seqs": [50, 100]}}
    found = simkit.tune(wide({"prompt_tokens": 1, "output_tokens": 10, "num_requests": 150}, tune))
    [row] = found.rows
    assert row["max_rate"] == pytest.approx(100, rel=0.025)
    assert row["max_rate_slower"] == pytest.approx(100 / 1.1, rel=0.04)
    assert simkit.run(found.tuned).rows[0]["meets_slo"]
