"""Causes, blockers and ledgers, worked by hand."""

import pytest

import simkit
from tests.helpers import run

CONTINUOUS = {"kind": "continuous"}


def causes(result, id):
    row = result.requests.filter(regex="^why_").iloc[id]
    return {name[4:-2]: pytest.approx(value) for name, value in row.items() if value}


def gpu_ledger(result):
    ledger = result.ledgers.query("ledger == 'gpu_time' and amount > 1e-9")
    return {item: pytest.approx(amount) for item, amount in zip(ledger["item"], ledger.amount, strict=True)}


@pytest.mark.parametrize("kind", ["static", "continuous", "chunked_prefill", "vllm"])
@pytest.mark.parametrize("model", ["llama-3.1-8b", "mistral-7b"])
def test_a_lone_request_has_only_its_own_time(kind, model):
    result = run(
        {"kind": kind},
        [(0, 4000, 300)],
        model=model,
        hardware="a100-80gb",
        cost_model={"kind": "roofline"},
        front_end={"latency_ms": 0, "prompt_token_us": 0},
    )
    assert causes(result, 0) == {"own": result.requests.e2el_ms[0] / 1e3}
    assert result.requests.blocker_id.isna().all()


def test_own_time_is_what_the_request_takes_alone():
    settings = {"model": "llama-3.1-8b", "hardware": "a100-80gb", "cost_model": {"kind": "roofline"}}
    requests = [(0.05 * i, 300 + 700 * i, 200 - 20 * i) for i in range(6)]
    alone_s = [run(CONTINUOUS, [request], **settings).requests.e2el_ms[0] / 1e3 for request in requests]
    assert run(CONTINUOUS, requests, **settings).requests.why_own_s.tolist() == pytest.approx(alone_s)


def test_waiting_is_split_by_what_was_binding():
    result = run({**CONTINUOUS, "max_num_seqs": 2}, [(0, 1, 3), (0, 1, 9), (0.25, 1, 1)])
    assert causes(result, 2) == {"own": 1, "queue_busy": 0.75, "queue_seats": 2}
    result = run({"kind": "chunked_prefill", "max_num_batched_tokens": 10}, [(0, 30, 1), (0, 1, 1)])
    assert causes(result, 1) == {"own": 1, "queue_budget": 3}
    assert result.requests.blocker_id[1] == 0


def test_the_holder_of_memory_is_named():
    result = run(
        CONTINUOUS, [(0, 5, 20), (0, 60, 10), (1, 50, 1)], kv_cache={"num_blocks": 100, "block_size": 1}
    )
    assert (causes(result, 2), result.requests.blocker_id[2]) == ({"own": 1, "queue_kv": 9}, 1)


def test_a_long_context_that_slows_every_step_is_named():
    costs = {"kind": "linear", "step_ms": 10, "kv_token_ms": 0.001}
    result = run(CONTINUOUS, [(0, 10, 101), (0, 100_000, 31), (0, 20, 101)], cost_model=costs)
    others_ms = 0.001 * (sum(range(100_001, 100_031)) + sum(range(21, 121)))
    assert causes(result, 0)["others_decode"] == others_ms / 1e3
    assert result.requests.blocker_id.tolist() == [1, 2, 1]


def test_of_two_prompts_the_one_that_cost_more_is_named_however_they_are_chunked():
    costs = {"kind": "linear", "step_ms": 1, "prefill_token_ms": 1}
    policy = {"kind": "chunked_prefill", "max_num_batched_tokens": 101}
    assert (
        run(
            policy, [(0, 1, 200), (0.01, 300, 1), (0.35, 500, 1), (0.9, 100, 1)], cost_model=costs
        ).requests.blocker_id[0]
        == 2
    )


def test_the_gpu_ledger_of_a_static_batch():
    costs = {"kind": "linear", "prefill_token_ms": 100, "decode_seq_ms": 1000}
    result = run({"kind": "static", "batch_size": 2}, [(0, 10, 2), (3, 30, 5)], cost_model=costs)
    assert gpu_ledger(result) == {
        "useful_prefill": 4,
        "padding": 2,
        "useful_decode": 5,
        "finished_slots": 3,
        "idle": 3,
    }


def test_the_gpu_ledger_books_recomputation():
    costs = {"kind": "linear", "prefill_token_ms": 100, "decode_seq_ms": 1000}
    result = run(
        CONTINUOUS, [(0, 4, 6), (0, 4, 4)], kv_cache={"num_blocks": 10, "block_size": 1}, cost_model=costs
    )
    assert gpu_ledger(result) == {"useful_prefill": 0.9, "recomputation": 0.5, "useful_decode": 7}


def test_utilisation_counts_the_weights_that_a_decode_reads():
    result = run(
        CONTINUOUS,
        [(0, 1, 100)],
        model="llama-3.1-8b",
        hardware="h100-sxm",
        cost_model={"kind": "linear", "step_ms": 10},
    )
    active = 8_030_261_248 - 128_256 * 4096  # the input embedding is only looked up
    assert result.summary["bandwidth_utilization"] == pytest.approx(2 * active / 3.35e12 / 0.01, rel=0.01)
    assert result.summary["flop_utilization"] == pytest.approx(2 * active / 989e12 / 0.01, rel=0.01)


TOOL = {"kind": "tool_call", "share": 1.0, "duration_ms": 7000}


def test_a_tool_call_stalls_a_lockstep_batch_and_otherwise_only_its_caller():
    requests = [(0, 1, 2), (0, 1, 1)]  # a one-token reply has no gap to call a tool in
    lockstep = run({"kind": "static", "batch_size": 2}, requests, disturbances=[TOOL])
    assert lockstep.requests.finish_s.tolist() == [9, 9]
    alone = run(CONTINUOUS, requests, disturbances=[TOOL])
    assert (alone.requests.finish_s.tolist(), causes(alone, 0)) == ([9, 1], {"own": 2, "tool_call": 7})


def test_a_tool_call_that_drops_its_kv_recomputes():
    costs = {"kind": "linear", "step_ms": 1000, "prefill_token_ms": 100}
    result = run(CONTINUOUS, [(0, 10, 2)], disturbances=[{**TOOL, "keep_kv": False}], cost_model=costs)
    assert causes(result, 0) == {"own": 3, "tool_call": 7, "preempted": 1.1}


def test_a_slow_client_holds_generation_to_its_reading_rate():
    slow = {"kind": "slow_client", "share": 1.0, "tokens_per_s": 10, "buffer_tokens": 8}
    result = run(CONTINUOUS, [(0, 1, 1000)], disturbances=[slow], cost_model={"kind": "linear", "step_ms": 1})
    assert (1000 - 8) / 10 <= result.requests.finish_s[0] <= (1000 - 4) / 10 + 0.1
    assert causes(result, 0).keys() == {"own", "slow_client"}


def test_throttling_slows_the_steps_in_its_window():
    throttle = {"kind": "thermal_throttle", "slowdown": 3, "start_s": 2, "duration_s": 4}
    assert causes(run(CONTINUOUS, [(0, 1, 10)], disturbances=[throttle]), 0) == {
        "own": 10,
        "thermal_throttle": 4,
    }


def test_memory_stalls_come_at_their_rate():
    stall = {"kind": "memory_stall", "every_s": 9, "duration_ms": 1000}
    result = run(CONTINUOUS, [(0, 1, 9000)], disturbances=[stall])
    assert result.requests.why_memory_stall_s[0] == pytest.approx(1000, rel=0.1)


@pytest.mark.parametrize("kind", ["slow_rank", "slow_link"])
def test_a_slow_rank_or_link_adds_exactly_its_cause(kind):
    settings = {
        "model": "llama-3.1-8b",
        "cost_model": {"kind": "roofline"},
        "disturbances": [{"kind": kind, "slowdown": 2}],
    }
    parallel = {**settings, "hardware": {"gpu": "h100-sxm", "tensor_parallel_size": 2}}
    healthy_s = run(CONTINUOUS, [(0, 500, 50)], **{**parallel, "disturbances": []}).requests.finish_s[0]
    slowed = run(CONTINUOUS, [(0, 500, 50)], **parallel).requests.iloc[0]
    assert (slowed.why_own_s, slowed[f"why_{kind}_s"]) == pytest.approx(
        (healthy_s, slowed.finish_s - healthy_s)
    )
    assert slowed.finish_s > 1.02 * healthy_s
    with pytest.raises(simkit.InputError, match="tensor_parallel_size"):
        run(CONTINUOUS, [(0, 500, 50)], **settings, hardware="h100-sxm")


def test_a_long_prompt_is_named_even_when_short_ones_keep_interrupting_it():
    costs = {"kind": "linear", "step_ms": 20, "prefill_token_ms": 0.05}
    policy = {"kind": "chunked_prefill", "max_num_batched_tokens": 512, "prefill_order": "new_first"}
    requests = [(0, 1, 200), (0.1, 6000, 1), *((0.14 + 0.09 * i, 500, 1) for i in range(12)), (2, 1500, 1)]
    assert run(policy, requests, cost_model=costs).requests.blocker_id[0] == 1


def test_seats_that_the_budget_cannot_fill_are_a_wait_for_budget():
    policy = {"kind": "chunked_prefill", "max_num_batched_tokens": 4, "max_num_seqs": 8}
    assert causes(run(policy, [(0, 1, 5)] * 5), 4) == {"own": 5, "queue_budget": 5}
