"""KV memory, worked by hand. A step takes a second."""

import json

import pytest

import simkit
from tests.helpers import run

CONTINUOUS = {"kind": "continuous"}
EXACT = {"max_tokens": "exact"}


def pool(num_blocks, block_size=1, **more):
    return {"num_blocks": num_blocks, "block_size": block_size, **more}


def kv_ledger(result):
    return result.ledgers.query("ledger == 'kv_memory'").set_index("item").amount


def test_an_evicted_request_has_one_first_token_and_its_stall_is_a_gap():
    # Both hold 5 tokens after two steps, and the third does not fit. The second returns when the first ends.
    result = run(CONTINUOUS, [(0, 4, 6), (0, 4, 4)], kv_cache=pool(10))
    victim = result.requests.iloc[1]
    assert (victim.first_token_s, victim.finish_s, victim.preemptions) == (1, 8, 1)
    assert (victim.max_itl_ms, victim.why_preempted_s, victim.why_own_s, victim.blocker_id) == (5000, 4, 4, 0)
    assert result.steps.prefill_tokens.tolist().count(6) == 1  # its prompt and its two tokens


def test_a_swap_costs_both_copies_and_recomputes_nothing():
    costs = {"kind": "linear", "step_ms": 1000, "swap_token_ms": 100}
    result = run(
        {**CONTINUOUS, "preemption": "swap"}, [(0, 4, 6), (0, 4, 4)], kv_cache=pool(10), cost_model=costs
    )
    assert result.requests.finish_s.tolist() == [6.5, 9]
    assert result.steps.prefill_tokens.sum() == 8
    assert result.ledgers.set_index("item").amount["swapping"] == 1


def test_a_request_that_can_never_fit_is_rejected_and_blocks_nobody():
    result = run(CONTINUOUS, [(0, 60, 50), (0, 200, 1), (0, 10, 2)], kv_cache=pool(100), max_model_len=200)
    requests = result.requests
    assert requests.status.tolist() == ["rejected", "rejected", "completed"]
    assert "KV pool" in requests.reason[0]
    assert "max_model_len" in requests.reason[1]
    assert requests.finish_s[2] == 2
    assert (result.summary["rejected"], result.summary["rejected_too_long"]) == (2, 1)


def test_an_output_is_cut_at_the_context_limit_and_counted():
    result = run(CONTINUOUS, [(0, 90, 50)], max_model_len=100)
    assert (result.requests.generated_tokens[0], result.summary["truncated"]) == (10, 1)


@pytest.mark.parametrize("kind", ["continuous", "chunked_prefill", "vllm", "static"])
def test_a_pool_barely_larger_than_a_request_still_ends(kind):
    result = run({"kind": kind}, [(0, 20, 80)] * 12, kv_cache=pool(26, 4))
    assert result.summary["completed"] == 12
    assert len(result.steps) < 1000


def test_whole_prompt_admission_waits_and_recomputes_nothing():
    policy = {"kind": "chunked_prefill", "max_num_batched_tokens": 4096}
    result = run(policy, [(0, 900, 20)] * 4 + [(5, 900, 2)], kv_cache=pool(250, 16))
    assert (result.summary["preemptions"], result.requests.why_queue_kv_s[4]) == (0, 15)


def test_a_contiguous_cache_fragments():
    """At 2, 60 tokens are free, but as 30 and 30 around the second request."""
    requests = [(0, 28, 2), (0, 30, 10), (0, 28, 2), (1, 49, 1)]
    contiguous = run(CONTINUOUS, requests, EXACT, kv_cache=pool(100, kind="contiguous"))
    assert contiguous.requests.finish_s[3] == 11
    assert kv_ledger(contiguous)["fragmented"] == pytest.approx(30 * 8 / 11)
    assert run(CONTINUOUS, requests, EXACT, kv_cache=pool(100)).requests.finish_s[3] == 3


def test_reserving_the_context_limit_bounds_the_batch():
    kv_cache = pool(15_700, kind="contiguous", reserve="max_model_len")
    assert run(CONTINUOUS, [(0, 10, 5)] * 20, kv_cache=kv_cache, max_model_len=2048).steps.running.max() == 7


def test_kv_efficiency_is_live_over_allocated():
    # Contexts of 3, 4, 5 and 6 tokens: in blocks of four, or in a reservation of 3 + 7.
    assert run(CONTINUOUS, [(0, 3, 4)], kv_cache=pool(9, 4)).summary["kv_efficiency"] == pytest.approx(
        18 / 24
    )
    reserved = run(CONTINUOUS, [(0, 3, 4)], {"max_tokens": 7}, kv_cache=pool(50, kind="contiguous"))
    assert kv_ledger(reserved)[["live", "reserved_unused", "free"]].tolist() == pytest.approx([4.5, 5.5, 40])


def test_a_sliding_window_caps_a_requests_kv():
    result = run(CONTINUOUS, [(0, 4000, 2000)], model="mistral-7b", hardware="h100-sxm")
    assert result.steps.kv_used_tokens.max() == 4096


def test_a_shared_prefix_is_held_once_and_computed_once():
    shared = [
        (0, 8, 3, {"hash_ids": [1, 2]}),
        (1, 10, 2, {"hash_ids": [1, 2, 3]}),
        (9, 8, 1, {"hash_ids": [1, 2]}),
    ]
    result = run(CONTINUOUS, shared, {"hash_block_size": 4}, kv_cache=pool(50, 4, enable_prefix_caching=True))
    assert result.requests.cached_tokens.tolist() == [0, 8, 4]  # a prompt's last token is always computed
    assert result.steps.kv_used_tokens.tolist() == [8, 16, 16, 8]


def test_hash_ids_that_differ_only_in_high_bits_share_nothing():
    requests = [(0, 8, 1, {"hash_ids": [5, 6]}), (5, 8, 1, {"hash_ids": [5 + 2**32, 6]})]
    result = run(
        CONTINUOUS, requests, {"hash_block_size": 4}, kv_cache=pool(50, 4, enable_prefix_caching=True)
    )
    assert result.summary["cached_tokens"] == 0


def test_mooncake_reaches_its_reuse_bound(shared_data):
    path, bound = shared_data / "traces/mooncake/conversation_trace.jsonl", 54_098_411
    seen, reusable, in_blocks = set(), 0, 0
    for line in path.read_text().splitlines():
        row = json.loads(line)
        hits = next((i for i, id in enumerate(row["hash_ids"]) if id not in seen), len(row["hash_ids"]))
        seen.update(row["hash_ids"])
        reusable += min(hits * 512, row["input_length"])
        in_blocks += min(hits * 512, row["input_length"] - 1) // 16 * 16
    assert reusable == bound

    experiment = {
        "cost_model": {"kind": "linear", "step_ms": 1},
        "kv_cache": {"enable_prefix_caching": True},
        "workload": {"trace": str(path)},
        "policies": {"p": {**CONTINUOUS, "max_num_seqs": 1}},
    }
    assert simkit.run(experiment).summary.cached_tokens[0] == in_blocks


@pytest.mark.parametrize(
    ("kind", "is_flattered"), [("static", True), ("orca", True), ("sarathi", False), ("vllm", False)]
)
def test_the_default_output_limit_is_noted_only_where_it_flatters(kind, is_flattered):
    options = {"chunk_size": 4} if kind == "sarathi" else {}
    notes = run({"kind": kind, **options}, [(0, 6, 12)] * 2, kv_cache=pool(6, 4)).notes
    assert any("flatters" in note for note in notes) == is_flattered


def test_without_a_context_limit_whatever_fits_is_the_pool():
    result = run({"kind": "orca"}, [(0, 2000, 5), (0, 10, 5)], {"max_tokens": "context"}, kv_cache=pool(1024))
    assert result.requests.status.tolist() == ["rejected", "completed"]
    assert (result.summary["rejected_too_long"], result.steps.kv_used_tokens.max()) == (0, 1024)
