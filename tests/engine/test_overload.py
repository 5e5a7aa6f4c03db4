import pytest

import simkit
from tests.helpers import run

ONE_SEAT = {"kind": "continuous", "max_num_seqs": 1}


def test_a_burst_that_drains_is_not_overload():
    steady = [(4.0 * i, 1, 1) for i in range(200)]
    assert run(ONE_SEAT, [*steady, *[(300.0, 1, 1)] * 150]).summary["overloaded"] is False


def test_a_rising_rate_that_is_served_is_not_overload():
    rising = [(i**0.4 * 30, 1, 20) for i in range(2000)]
    assert run({"kind": "continuous", "max_num_seqs": 10_000}, rising).summary["overloaded"] is False


def test_growth_among_the_running_is_overload():
    costs = {"kind": "linear", "decode_seq_ms": 100, "prefill_token_ms": 100}
    requests = [(0.7 * i, 1, 10) for i in range(600)]  # each needs a second of the GPU
    assert run({"kind": "continuous", "max_num_seqs": 10_000}, requests, cost_model=costs).summary[
        "overloaded"
    ]


def test_it_is_empty_for_a_single_burst_and_for_closed_loops():
    assert run(ONE_SEAT, [(0, 1, 1)] * 50).summary["overloaded"] is None
    closed = {"arrivals": {"kind": "closed_loop", "concurrency": 5}}
    assert run(ONE_SEAT, [(0, 1, 1)] * 50, closed).summary["overloaded"] is None


def test_an_engine_that_is_still_filling_up_is_not_overloaded():
    assert run({"kind": "continuous"}, [(i / 2, 1, 100) for i in range(150)]).summary["overloaded"] is False


@pytest.mark.parametrize(("load", "expected"), [(1.2, True), (0.5, False)])
def test_overload_shows_with_many_seats_and_long_replies(load, expected):
    def summary(arrivals):
        workload = {"num_requests": 2000, "prompt_tokens": 200, "output_tokens": 500, "arrivals": arrivals}
        experiment = {"model": "llama-3.1-8b", "hardware": "h100-sxm", "workload": workload}
        return simkit.run({**experiment, "policies": {"p": {"kind": "vllm"}}}).runs["p"].summary

    capacity = summary({"kind": "all_at_once"})["request_throughput"]
    assert summary({"kind": "poisson", "rate": load * capacity})["overloaded"] is expected


@pytest.mark.parametrize("gap_s", [0.5, 0.2, 0.1])
def test_overload_is_not_hidden_by_the_long_lives_that_it_causes(gap_s):
    costs = {"kind": "linear", "decode_seq_ms": 100, "prefill_token_ms": 100}
    requests = [(gap_s * i, 1, 10) for i in range(400)]  # each needs a second of the GPU
    result = run({"kind": "continuous", "max_num_seqs": 10_000}, requests, cost_model=costs)
    assert result.summary["overloaded"] is True
