"""The serving modes and the front end, on cases small enough to work by hand."""

import pytest

import simkit
from simkit.policies.parts import admit, decode_evicting
from tests.helpers import run

CONTINUOUS = {"kind": "continuous"}
CHUNKS_OF_10 = {"kind": "chunked_prefill", "max_num_batched_tokens": 10}
PER_TOKEN = {"kind": "linear", "step_ms": 1000, "prefill_token_ms": 10}


def gpu_time(result):
    ledger = result.ledgers[result.ledgers.ledger == "gpu_time"]
    return dict(zip(ledger["item"], ledger.amount, strict=True))


def speculating(drafts, **more):
    return {"method": "eagle", "num_speculative_tokens": drafts, **more}


def test_a_verification_gives_its_accepted_drafts_and_one_token_more():
    # 1 token from the prompt, then 3, 1 and 2. Each verification is three decode slots of 0.1 s.
    result = run(
        CONTINUOUS,
        [(0, 10, 7, {"accepted": [2, 0, 1]})],
        speculative=speculating(2),
        cost_model={"kind": "linear", "step_ms": 1000, "decode_seq_ms": 100},
    )
    assert result.requests.finish_s[0] == pytest.approx(1 + 3 * 1.3)
    assert result.summary["mean_acceptance_length"] == 2
    assert result.summary["mean_itl_ms"] == pytest.approx(1300)
    assert result.summary["mean_tpot_ms"] == pytest.approx(650)


def test_rejected_drafts_bear_their_share_of_the_steps():
    # Three steps of three tokens reject none, two and one of them.
    result = run(CONTINUOUS, [(0, 10, 7, {"accepted": [2, 0, 1]})], speculative=speculating(2))
    assert gpu_time(result)["rejected_drafts"] == pytest.approx(3 / 3)


@pytest.mark.parametrize(("rate", "drafts"), [(0.3, 1), (0.7, 3), (0.9, 7)])
def test_the_acceptance_length_is_a_geometric_sum(rate, drafts):
    result = run(CONTINUOUS, [(0, 10, 4000)] * 60, speculative=speculating(drafts, acceptance_rate=rate))
    expected = (1 - rate ** (drafts + 1)) / (1 - rate)
    assert result.summary["mean_acceptance_length"] == pytest.approx(expected, rel=0.01)


def test_one_ranks_long_prompt_stalls_the_others_decodes_and_is_their_blocker():
    # Request 0 decodes on rank 0. The step from 2.1 s has rank 1's prompt of 10 s.
    requests = [(0, 10, 5), (1.5, 1000, 1)]
    result = run(CONTINUOUS, requests, hardware={"data_parallel_size": 2}, cost_model=PER_TOKEN)
    victim = result.requests.iloc[0]
    assert result.requests["rank"].tolist() == [0, 1]
    assert victim.max_itl_ms == pytest.approx(11_000)
    assert victim.finish_s == pytest.approx(1.1 + 1 + 11 + 1 + 1)
    assert (victim.why_other_ranks_s, victim.why_others_prefill_s) == pytest.approx((10, 0))
    assert victim.blocker_id == 1
    # Rank 0 waits for 10 s, and rank 1 for the four steps in which it has nothing.
    assert gpu_time(result)["rank_wait"] == pytest.approx((10 + 4.1) / 2)


def test_a_request_goes_to_the_rank_that_holds_the_fewest():
    requests = [(0, 1, 9), (0, 1, 2), (0, 1, 9), (0, 1, 9), (3, 1, 1)]
    result = run(CONTINUOUS, requests, hardware={"data_parallel_size": 3})
    assert result.requests["rank"].tolist() == [0, 1, 2, 0, 1]


def test_a_lone_request_gains_nothing_from_stages_and_leaves_the_rest_as_bubbles():
    result = run(CONTINUOUS, [(0, 10, 3)], hardware={"pipeline_parallel_size": 4})
    assert (result.requests.first_token_s[0], result.requests.finish_s[0]) == (1, 3)
    assert gpu_time(result)["bubbles"] == pytest.approx(3 * 3 / 4)


def test_two_batches_fill_two_stages():
    result = run(CHUNKS_OF_10, [(0, 10, 4), (0, 10, 4)], hardware={"pipeline_parallel_size": 2})
    assert result.requests.finish_s.tolist() == [4, 4.5]
    assert gpu_time(result)["bubbles"] == pytest.approx(0.5)  # only while it fills and drains


def test_a_prompts_chunks_follow_each_other_through_the_stages():
    result = run(CHUNKS_OF_10, [(0, 30, 1)], hardware={"pipeline_parallel_size": 2})
    assert result.requests.finish_s[0] == 2  # three halves in the first stage, and one in the second


def twice_over(**kv_cache):
    """Two prompts that evict each other, each sent twice."""
    requests = [(10 * n, 65, 1, {"hash_ids": [n % 2, 2 + n]}) for n in range(4)]
    kv_cache = {"num_tokens": 80, "block_size": 16, "enable_prefix_caching": True, **kv_cache}
    settings = {"model": "smollm2-135m", "cost_model": PER_TOKEN, "kv_cache": kv_cache}
    return run(CONTINUOUS, requests, {"hash_block_size": 64}, **settings)


def test_an_evicted_prefix_loads_back_from_the_host():
    # A token has 30 layers x 2 x 3 heads x 64 x 2 bytes, and loads in a millisecond.
    requests = twice_over(offload_gib=1, offload_gb_per_s=23_040e3 / 1e9).requests
    assert requests.cached_tokens.tolist() == [0, 0, 64, 64]
    assert requests.ttft_ms.tolist() == pytest.approx([1650, 1650, 64 + 1010, 64 + 1010])
    assert requests.why_kv_load_s.tolist() == pytest.approx([0, 0, 0.064, 0.064])


def test_with_no_host_memory_nothing_changes():
    plain, without = twice_over(), twice_over(offload_gib=0, offload_gb_per_s=1)
    assert without.requests.ttft_ms.tolist() == pytest.approx([1650] * 4)
    for table in ("requests", "steps", "phases", "ledgers"):
        assert getattr(without, table).equals(getattr(plain, table))


def test_the_front_end_delays_a_request_by_its_length_and_lets_others_pass():
    front_end = {"latency_ms": 100, "prompt_token_us": 1000}
    requests = run(CONTINUOUS, [(0, 400, 1), (0.1, 100, 1)], front_end=front_end).requests
    assert requests.why_front_end_s.tolist() == pytest.approx([0.5, 0.2])
    assert requests.finish_s.tolist() == pytest.approx([2.3, 1.3])


class FromBeforeTheModes(simkit.Policy):
    def limits(self):
        return simkit.Limits(num_tokens=5)

    def plan(self, step):
        decode_evicting(step)
        admit(step, 2, 5)


def test_a_users_decodes_carry_the_drafts_that_fit_its_limit():
    requests = [(0, 1, 20, {"accepted": [0]})] * 2
    steps = run({"kind": FromBeforeTheModes}, requests, speculative=speculating(2)).steps
    assert (steps.decode_seqs[1], steps.draft_tokens[1]) == (2, 3)


@pytest.mark.parametrize(
    ("policy", "settings", "message"),
    [
        ("static", {"speculative": speculating(2)}, "speculative decoding does not work with lockstep"),
        ("dynamic", {"hardware": {"data_parallel_size": 2}}, "data-parallel attention does not work"),
        ("static", {"hardware": {"pipeline_parallel_size": 2}}, "pipeline parallelism does not work"),
        (
            "continuous",
            {"speculative": speculating(2), "hardware": {"pipeline_parallel_size": 2}},
            "speculative decoding cannot be simulated with pipeline",
        ),
        (
            "continuous",
            {"hardware": {"pipeline_parallel_size": 2, "data_parallel_size": 2}},
            "data-parallel attention cannot be simulated with pipeline",
        ),
        ("continuous", {"kv_cache": {"offload_gib": 1}}, "offloaded KV needs a paged prefix cache"),
    ],
)
def test_what_cannot_be_combined_is_refused_by_name(policy, settings, message):
    with pytest.raises(simkit.InputError, match=message):
        run({"kind": policy}, [(0, 1, 1)], **settings)


@pytest.mark.parametrize("leap", [True, False])
@pytest.mark.parametrize(
    ("balance", "late", "starts_s"),
    [
        ({}, [6.5], [7]),
        # Both ranks decode from 1 s, so the count of steps runs out at 10 s.
        ({"enable_balance": True, "timeout_iters": 10}, [6.5], [10]),
        # Both ranks have a prompt at 9 s, and gather for two steps more.
        ({"enable_balance": True, "batching_wait_iters": 2}, [6.5, 8.5], [11, 11]),
    ],
)
def test_balanced_ranks_run_their_prompts_together(balance, late, starts_s, leap):
    requests = [(0, 10, 100), (0, 10, 100), *((arrival_s, 10, 50) for arrival_s in late)]
    policy = {"kind": "trtllm", "disable_overlap_scheduler": True, **balance}
    result = run(policy, requests, hardware={"data_parallel_size": 2}, leap=leap)
    assert (result.requests.first_token_s[2:] - 1).tolist() == starts_s
