"""One seat against queueing theory."""

import numpy as np
import pytest

import simkit

ONE_SEAT = {"kind": "continuous", "max_num_seqs": 1}


def poisson(rate, output_tokens, policy=ONE_SEAT, num_requests=20_000, **more):
    workload = {
        "num_requests": num_requests,
        "prompt_tokens": 1,
        "output_tokens": output_tokens,
        "arrivals": {"kind": "poisson", "rate": rate},
    }
    experiment = {
        "cost_model": {"kind": "linear", "step_ms": 10},
        "workload": workload,
        "policies": {"p": policy},
    }
    return simkit.run({**experiment, **more}).runs["p"]


@pytest.mark.parametrize(("load", "tolerance"), [(0.3, 0.06), (0.6, 0.08), (0.9, 0.25)])
def test_fixed_lengths_wait_as_in_md1(load, tolerance):
    service_s = 0.1
    requests = poisson(load / service_s, 10).requests
    assert requests.queue_ms.mean() / 1e3 == pytest.approx(load * service_s / (2 * (1 - load)), rel=tolerance)


def test_uneven_lengths_wait_as_pollaczek_and_khinchine_say():
    services_s, rate = np.arange(1, 20) * 0.01, 6.0
    expected_s = rate * np.mean(services_s**2) / (2 * (1 - rate * services_s.mean()))
    requests = poisson(rate, {"kind": "uniform", "min": 1, "max": 19}).requests
    assert requests.queue_ms.mean() / 1e3 == pytest.approx(expected_s, rel=0.08)


@pytest.mark.parametrize(
    "policy", [ONE_SEAT, {"kind": "static", "batch_size": 1}, {"kind": "dynamic", "max_batch_size": 1}]
)
def test_each_wait_follows_lindleys_recursion(policy):
    requests = poisson(8.0, {"kind": "uniform", "min": 1, "max": 19}, policy, 2000).requests
    free_at, finishes = 0.0, []
    for arrival_s, output_tokens in zip(requests.arrival_s, requests.output_tokens, strict=True):
        finishes.append(free_at := max(free_at, arrival_s) + output_tokens * 0.01)
    assert requests.finish_s.tolist() == pytest.approx(finishes, abs=1e-9)


def test_littles_law_ties_the_steps_to_the_requests():
    run = poisson(
        40.0, {"kind": "uniform", "min": 1, "max": 39}, {"kind": "continuous", "max_num_seqs": 10}, 3000
    )
    summary, steps = run.summary, run.steps
    mean_running = (steps.running * steps.duration_s).sum() / summary["duration_s"]
    mean_stay_s = (run.requests.e2el_ms - run.requests.queue_ms).mean() / 1e3
    assert mean_running == pytest.approx(summary["request_throughput"] * mean_stay_s, rel=1e-9)


def test_random_routing_onto_single_seats_is_md1():
    requests = poisson(4 * 6.0, 10, fleet={"replicas": 4, "router": "random"}).requests
    assert requests.queue_ms.mean() == pytest.approx(0.6 * 100 / (2 * 0.4), rel=0.08)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("policy", "capacity"),
    [
        (ONE_SEAT, 10),
        ({"kind": "continuous", "max_num_seqs": 64}, 640),
        ({"kind": "static", "batch_size": 32}, 320),
    ],
)
def test_only_a_load_past_capacity_is_overloaded(policy, capacity, seed):
    def flag(load):
        return poisson(load * capacity, 10, policy, 1000, seed=seed).summary["overloaded"]

    assert flag(1.2) is True
    assert flag(0.5) is False
