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
        workload = {"num_requests": 8000, "prompt_tokens": 200, "output_tokens": 500, "arrivals": arrivals}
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


def summary_of(workload, policy=ONE_SEAT, step_ms=100, **experiment):
    settings = {"cost_model": {"kind": "linear", "step_ms": step_ms}, "policies": {"p": policy}}
    workload = {"prompt_tokens": 1, "output_tokens": 1, **workload}
    return simkit.run({**settings, "workload": workload, **experiment})


@pytest.mark.parametrize(("load", "fewest", "most"), [(0.9, 0, 1), (1.2, 38, 40)])
def test_false_alarms_are_rare_and_overload_is_seen(load, fewest, most):
    workload = {"num_requests": 600, "arrivals": {"kind": "poisson", "rate": 10 * load}}
    assert fewest <= summary_of(workload, repeats=40).samples["overloaded"].sum() <= most


@pytest.mark.parametrize(("rate", "expected"), [(5, False), (20, True)])
def test_conversations_that_fall_behind_are_overload(rate, expected):
    # One seat serves 10 a second. Later turns are sent only as fast as it replies.
    conversation = {"turns": 20, "think_s": 0.5}
    workload = {
        "num_requests": 1600,
        "conversation": conversation,
        "arrivals": {"kind": "poisson", "rate": rate},
    }
    assert summary_of(workload).rows[0]["overloaded"] is expected


def test_a_run_too_short_to_tell_says_so():
    costs = {"kind": "linear", "step_ms": 10, "decode_seq_ms": 1}  # saturates at 5 a second
    workload = {"num_requests": 40, "output_tokens": 200, "arrivals": {"kind": "poisson", "rate": 6}}
    results = summary_of(workload, {"kind": "continuous"}, cost_model=costs)
    assert any("too short to tell" in note for note in results.runs["p"].notes)
    # An empty cell would raise here, in programs written for the first release.
    assert bool(results.summary["overloaded"].iloc[0]) is False


@pytest.mark.parametrize(
    ("count", "load", "output_tokens", "is_told"),
    [(8, 240, 1, True), (8, 240, 1000, True), (8, 2, 1, False), (3, 240, 1, False)],
)
def test_a_handful_of_requests_get_a_word_only_if_swamped(count, load, output_tokens, is_told):
    # One arrives each second, and its prompt takes `load` seconds.
    costs = {"kind": "linear", "step_ms": 10, "prefill_token_ms": 1000}
    policy = {"kind": "chunked_prefill", "max_num_batched_tokens": 64, "max_num_seqs": 64}
    result = run(policy, [(i, load, output_tokens) for i in range(count)], cost_model=costs)
    assert any(note.startswith(("This run is too short", "Overloaded")) for note in result.notes) is is_told


def test_a_run_that_keeps_up_is_not_called_too_short():
    costs = {"kind": "linear", "step_ms": 10, "decode_seq_ms": 1}  # saturates at 5 a second
    workload = {"num_requests": 200, "output_tokens": 200, "arrivals": {"kind": "poisson", "rate": 1}}
    assert not summary_of(workload, {"kind": "continuous"}, cost_model=costs).runs["p"].notes


@pytest.mark.parametrize(
    ("arrivals", "steady"),
    [
        ({"kind": "evenly_spaced", "rate": 4}, 4),
        ({"kind": "evenly_spaced", "rate": 8}, 5),
        ({"kind": "closed_loop", "concurrency": 20}, 2),
        ({"kind": "all_at_once"}, 5),
    ],
)
def test_steady_throughput_leaves_out_filling_and_draining(arrivals, steady):
    # Each of 50 seats is held for 10 s.
    workload = {"num_requests": 210, "output_tokens": 100, "arrivals": arrivals}
    slo = {"per_request": {"tpot_ms": 100}}
    row = summary_of(workload, {"kind": "continuous", "max_num_seqs": 50}, slo=slo).rows[0]
    assert row["steady_request_throughput"] == pytest.approx(steady, rel=0.06)
    assert row["steady_request_goodput"] == row["steady_request_throughput"]
    assert row["request_throughput"] < 0.96 * steady
