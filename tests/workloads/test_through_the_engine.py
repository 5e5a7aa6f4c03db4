"""Closed loops, conversations, timeouts and classes, as a run plays them."""

import numpy as np
import pytest

import simkit
from tests.workloads.helpers import row

POLICIES = {
    "static": {"kind": "static", "batch_size": 32},
    "static on a clock": {"kind": "static", "batch_size": 32, "interval_ms": 70},
    "dynamic": {"kind": "dynamic", "max_batch_size": 32, "max_wait_ms": 25},
    "continuous": {"kind": "continuous", "max_num_seqs": 3},
    "chunked": {"kind": "chunked_prefill", "max_num_batched_tokens": 64},
    "vllm": {"kind": "vllm"},
}
VARIED = {
    "num_requests": 120,
    "prompt_tokens": {"kind": "uniform", "min": 1, "max": 200},
    "output_tokens": {"kind": "exponential", "mean": 12},
}
TURNS = {"turns": {"kind": "uniform", "min": 1, "max": 4}, "think_s": 0.05}


def run(workload, policy="continuous", **others):
    experiment = {
        "cost_model": {"kind": "linear", "step_ms": 10},
        "workload": workload,
        "policies": {"only": POLICIES[policy]},
    }
    return simkit.run(experiment | others).runs["only"]


def most_in_flight(requests):
    starts, ends = requests.arrival_s.to_numpy(), np.sort(requests.finish_s)
    return (np.searchsorted(np.sort(starts), starts, "right") - np.searchsorted(ends, starts, "right")).max()


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(
    ("loop", "extra"),
    [({}, {}), ({"think_s": 0.1, "think_distribution": "exponential"}, {}), ({}, {"conversation": TURNS})],
    ids=["plain", "thinking", "conversations"],
)
def test_a_closed_loop_keeps_to_its_concurrency_and_ends_under_larger_batches(policy, loop, extra):
    requests = run(
        VARIED | extra | {"arrivals": {"kind": "closed_loop", "concurrency": 5, **loop}}, policy
    ).requests
    assert (requests.status == "completed").all()
    assert most_in_flight(requests) == 5


@pytest.mark.parametrize("policy", POLICIES)
def test_a_closed_loop_goes_on_after_rejections_and_timeouts(policy):
    loop = {"arrivals": {"kind": "closed_loop", "concurrency": 5}, "timeout_s": 0.3}
    requests = run(VARIED | loop, policy, max_model_len=170).requests
    assert {"rejected", "cancelled"} <= set(requests.status) <= {"completed", "rejected", "cancelled"}
    assert ((requests.status == "rejected") == (requests.prompt_tokens >= 170)).all()
    ends = requests.finish_s.where(requests.status == "completed", requests.arrival_s + 0.3 - 1e-9)
    assert most_in_flight(requests.assign(finish_s=ends)[requests.status != "rejected"]) == 5


def test_a_client_thinks_between_requests():
    loop = {"kind": "closed_loop", "concurrency": 1, "think_s": 2}
    requests = run({"num_requests": 3, "prompt_tokens": 10, "output_tokens": 5, "arrivals": loop}).requests
    assert requests.arrival_s.tolist() == pytest.approx([0, 2.05, 4.1])


def test_a_turn_follows_the_reply_and_reuses_its_prefix():
    workload = {
        "num_requests": 4,
        "prompt_tokens": 40,
        "output_tokens": 30,
        "system_prompt": {"tokens": 100},
        "conversation": {"turns": 2, "think_s": 1},
        "arrivals": {"kind": "evenly_spaced", "rate": 0.2},
    }
    requests = run(workload, kv_cache={"enable_prefix_caching": True}).requests
    assert requests.arrival_s.tolist() == pytest.approx([0, 1.3, 10, 11.3])
    assert requests.prompt_tokens.tolist() == [140, 210, 140, 210]
    # Whole blocks of 16: ten of the first turn's 170 tokens, and six of the system prompt's 100.
    assert requests.cached_tokens.tolist() == [0, 160, 96, 160]


def test_a_client_gives_up_and_frees_its_seat():
    requests = [row(0, 10, 1000, timeout_s=0.995) for _ in range(3)] + [row(0)]
    requests = run({"requests": requests}).requests
    assert requests.status.tolist() == ["cancelled"] * 3 + ["completed"]
    assert requests.first_token_s[3] == pytest.approx(1.01)


def test_classes_get_their_own_rows_and_priorities():
    classes = {"urgent": {"priority": 0}, "bulk": {"share": 3, "priority": 1}}
    ranked = {"only": {"kind": "continuous", "max_num_seqs": 1, "order": "priority"}}
    result = run(VARIED | {"arrivals": "all_at_once", "classes": classes}, policies=ranked)
    by_class = result.requests.groupby("class", observed=True).finish_s
    assert by_class.max()["urgent"] < by_class.min()["bulk"]
    assert result.classes.set_index("class").completed.to_dict() == by_class.size().to_dict()
