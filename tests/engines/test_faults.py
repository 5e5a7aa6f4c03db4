"""Faults that the engines' users and other simulators have hit."""

import pytest

from simkit.policies import POLICIES
from tests.engines.schedules import reasons
from tests.helpers import run

EVICTING = [
    {"kind": "vllm_v0"},
    {"kind": "vllm_v0", "preemption_mode": "swap"},
    {"kind": "sarathi"},
    {"kind": "trtllm", "capacity_scheduler_policy": "MAX_UTILIZATION"},
    {"kind": "sglang", "schedule_conservativeness": 0},
]
ENGINES = [
    *EVICTING,
    {"kind": "trtllm"},
    {"kind": "tgi"},
    {"kind": "tgi", "prefill_chunking": False},
    {"kind": "orca"},
]
POOL = {"block_size": 4, "num_blocks": 250}


@pytest.mark.parametrize("policy", ENGINES, ids=str)
def test_a_request_larger_than_the_pool_is_rejected_and_those_behind_it_finish(policy):
    first, *others = reasons(policy, [(0, 900, 200), (0, 50, 5), (0, 60, 5)], kv_cache=POOL)
    assert "never fit" in first
    assert others == [None, None]


@pytest.mark.parametrize("policy", ENGINES, ids=str)
def test_a_pool_barely_larger_than_the_largest_request_ends_with_bounded_output(policy):
    result = run(policy, [(index, 400, 599) for index in range(4)], {"max_tokens": "exact"}, kv_cache=POOL)
    assert result.summary["completed"] == 4
    assert result.steps.num_steps.sum() < 2 * 4 * 599


@pytest.mark.parametrize("policy", EVICTING, ids=str)
def test_an_evicted_request_keeps_its_first_token_and_its_stall_is_a_gap(policy):
    requests = [(0, 300, 300), (2, 310, 300)]
    victim = run(policy, requests, {"max_tokens": 300}, kv_cache=POOL).requests.iloc[1]
    assert victim.preemptions > 0
    assert victim.ttft_ms <= 2000
    # It is out from about its 195th token until the other's 300th.
    assert victim.max_itl_ms > 90_000
    assert victim.ttft_ms + 299 * victim.tpot_ms == pytest.approx(victim.e2el_ms)


@pytest.mark.parametrize("policy", ENGINES, ids=str)
def test_a_fifth_long_prompt_waits_and_nothing_is_recomputed(policy):
    result = run(policy, [(0, 225, 10)] * 4 + [(3, 225, 10)], {"max_tokens": "exact"}, kv_cache=POOL)
    assert result.summary["preemptions"] == 0
    assert result.requests.why_queue_kv_s[4] > 0
    assert (result.steps.prefill_tokens * result.steps.num_steps).sum() == 5 * 225


@pytest.mark.parametrize(
    ("policy", "gap_ms"),
    [
        ({"kind": "vllm_v0"}, 4010 + 10),
        ({"kind": "tgi", "prefill_chunking": False}, 4010 + 10),
        ({"kind": "sglang", "chunked_prefill_size": 500}, 8 * 510 + 10),
        ({"kind": "orca"}, 4010),
        ({"kind": "sglang", "chunked_prefill_size": 500, "enable_mixed_chunk": True}, 509),
        ({"kind": "sarathi", "chunk_size": 500}, 509),
        ({"kind": "tgi", "max_batch_prefill_tokens": 500}, 509),
        ({"kind": "trtllm", "max_num_tokens": 500, "enable_chunked_prefill": True}, 10 + 480),
    ],
    ids=str,
)
def test_a_long_prompt_stalls_decodes_for_its_prefill_or_for_one_mixed_step(policy, gap_ms):
    costs = {"kind": "linear", "step_ms": 10, "prefill_token_ms": 1}
    result = run(policy, [(0, 10, 50), (0.1, 4000, 1)], cost_model=costs)
    assert result.requests.max_itl_ms[0] == pytest.approx(gap_ms)


@pytest.mark.parametrize("policy", ENGINES, ids=str)
def test_a_preset_serves_both_stages_of_a_disaggregated_fleet(policy):
    fleet = {"prefill": {"replicas": 1}, "decode": {"replicas": 1}}
    requests = [(index / 2, 200 + index, 120) for index in range(8)]
    result = run(policy, requests, model="llama-3.1-8b", kv_cache=POOL, max_model_len=2048, fleet=fleet)
    assert result.requests.generated_tokens.tolist() == [120] * 8


@pytest.mark.parametrize("policy", ENGINES, ids=str)
def test_a_long_wait_for_memory_is_leapt(policy):
    plans = []

    class Counted(POLICIES.find(policy["kind"])):
        def plan(self, step):
            plans.append(step.index)
            super().plan(step)

    requests, pool = [(0, 4000, 1000), (5, 4000, 1)], {"block_size": 4, "num_blocks": 1900}
    result = run({**policy, "kind": Counted}, requests, kv_cache=pool)
    assert result.requests.first_token_s[1] > 1000
    assert len(plans) < 60
