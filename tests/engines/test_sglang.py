from tests.engines.schedules import reasons, steps
from tests.helpers import run

SGLANG = {"kind": "sglang", "disable_overlap_schedule": True}
CHUNKED = SGLANG | {"chunked_prefill_size": 8}


def first_tokens(policy, requests, max_tokens):
    return run(policy, requests, {"max_tokens": max_tokens}).requests.first_token_s.tolist()


def test_decodes_stall_through_all_the_chunks_of_a_prompt():
    requests = [(0, 3, 2), (0, 15, 1), (0, 9, 1)]
    assert steps(CHUNKED, requests) == ["0:3 1:5", "1:8", "1:2 2:6", "2:3", "0:1"]


def test_mixed_chunks_carry_the_decodes_and_charge_them():
    policy, requests = CHUNKED | {"enable_mixed_chunk": True}, [(0, 3, 3), (0, 15, 1)]
    assert steps(policy, requests) == ["0:3 1:5", "0:1 1:7", "0:1 1:3"]


def test_max_prefill_tokens_cuts_nothing_and_spares_the_first_prompt():
    policy = SGLANG | {"chunked_prefill_size": -1, "max_prefill_tokens": 10}
    assert steps(policy, [(0, 25, 1), (0, 4, 1), (0, 5, 1), (0, 2, 1)]) == ["0:25", "1:4 2:5", "3:2"]


def test_chunks_are_charged_and_cut_in_pages():
    assert steps(CHUNKED | {"page_size": 4}, [(0, 1, 1), (0, 9, 1)]) == ["0:1 1:4", "1:5"]


def test_seats_and_the_prompt_count_limit_a_step():
    requests = [(0, 4, 2), (0, 5, 1)]
    assert steps(SGLANG | {"max_running_requests": 1}, requests) == ["0:4", "0:1", "1:5"]
    assert steps(SGLANG | {"prefill_max_requests": 1}, requests) == ["0:4", "1:5", "0:1"]


def test_running_requests_reserve_a_share_of_their_limit():
    # At 1 s, request 0 holds 10 tokens and reserves 0.7 x 100. Request 1 needs 20 + 101: 201 in all.
    requests = [(0, 10, 2), (1, 20, 1)]
    assert steps(SGLANG, requests, max_tokens=101, pool=(1, 201)) == ["0:10", "1:20", "0:1"]
    assert steps(SGLANG, requests, max_tokens=101, pool=(1, 200)) == ["0:10", "0:1", "1:20"]
    bold = SGLANG | {"schedule_conservativeness": 0.5}
    assert steps(bold, requests, max_tokens=101, pool=(1, 166)) == ["0:10", "1:20", "0:1"]
    assert steps(bold, requests, max_tokens=101, pool=(1, 165)) == ["0:10", "0:1", "1:20"]


def test_pinned_lengths_are_reserved_in_full():
    # 10 held, 100 reserved, and 20 + 1 needed.
    requests = [(0, 10, 101), (1, 20, 1)]
    assert first_tokens(SGLANG | {"max_total_tokens": 131}, requests, "exact") == [1, 2]
    assert first_tokens(SGLANG | {"max_total_tokens": 130}, requests, "exact") == [1, 102]


def test_limits_are_clipped_at_4096():
    # 10 held, 0.7 x 4096 = 2867.2 reserved, and 20 + 4096 needed.
    requests = [(0, 10, 2), (1, 20, 1)]
    assert first_tokens(SGLANG | {"max_total_tokens": 6994}, requests, 50_000) == [1, 2]
    assert first_tokens(SGLANG | {"max_total_tokens": 6993}, requests, 50_000) == [1, 3]


def test_the_ratio_falls_with_each_decode_until_the_head_fits():
    # After k decodes, request 0 holds 10 + k and reserves (0.7 - 0.602 k / 600) x 4096: 2877.2 - 3.1097 k.
    # Beside request 1's 4116 there is room for 2577, from k = 97 on.
    requests = [(0, 10, 200), (1, 20, 1)]
    assert first_tokens(SGLANG | {"max_total_tokens": 6693}, requests, 50_000) == [1, 1 + 97 + 1]


def test_the_ratio_stops_at_its_floor():
    # After 700 decodes: 710 held, 0.098 x 4096 = 401.4 reserved, and 4116 needed.
    requests = [(0, 10, 710), (701, 20, 1)]
    assert first_tokens(SGLANG | {"max_total_tokens": 5228}, requests, 50_000) == [1, 702]
    assert first_tokens(SGLANG | {"max_total_tokens": 5227}, requests, 50_000) == [1, 711]


def test_the_ratio_is_reset_when_the_engine_idles():
    # At 0.7, as in the test of clipping, request 2 is one token short.
    requests = [(0, 10, 700), (1000, 10, 2), (1001, 20, 1)]
    assert first_tokens(SGLANG | {"max_total_tokens": 6993}, requests, 50_000) == [1, 1001, 1003]


RECKLESS = SGLANG | {"schedule_conservativeness": 0}


def test_retraction_takes_the_least_output_then_the_longest_prompt_and_queues_it_last():
    # Nothing is reserved. The prompts take 11 of 17 tokens and leave request 3 short of its 2 + 5.
    # Two decode steps fill the pool, with three tokens each generated: request 1 has the longest prompt.
    requests = [(0, 3, 4), (1, 6, 4), (2, 2, 4), (3, 2, 1)]
    assert steps(RECKLESS, requests, max_tokens=5, pool=(1, 17)) == [
        "0:3",
        "1:6",
        "2:2",
        "0:1 1:1 2:1",
        "0:1 1:1 2:1",
        "0:1 2:1 -1",
        "3:2",
        "1:9",
    ]
    # Request 1 just fits beside 7 tokens. With 13 of 14 held it is a token behind, and goes.
    expected = ["0:6", "0:1", "1:2", "0:1 1:1", "0:1 1:1", "0:1 -1", "1:5", "1:1"]
    assert steps(RECKLESS, [(0, 6, 5), (2, 2, 5)], max_tokens=5, pool=(1, 14)) == expected


def test_a_retraction_sets_the_ratio_from_the_survivors():
    # The prompts and 60 decode steps fill the pool of 230. Request 1, with the longer prompt, is retracted.
    # The ratio becomes (61 + 20) / 101. Request 0 then holds 71 and reserves 0.802 x 38 = 30.5, which
    # leaves room for 128 of the 159 free tokens.
    def first_token(prompt):
        requests = [(0, 10, 90), (1, 100, 62), (61.5, prompt, 1)]
        return first_tokens(RECKLESS | {"max_total_tokens": 230}, requests, 100)[2]

    assert first_token(28) == 64
    assert first_token(29) > 64


def test_lpm_takes_the_longest_cached_prefix_first_unless_the_queue_is_long():
    policy, workload = SGLANG | {"schedule_policy": "lpm", "prefill_max_requests": 1}, {"hash_block_size": 8}
    warm, stranger, hit = (0, 8, 1, {"hash_ids": [1]}), (1, 5, 1), (1, 10, 1, {"hash_ids": [1, 2]})
    assert steps(policy, [warm, *[stranger] * 127, hit], workload=workload)[1] == "128:2"
    assert steps(policy, [warm, *[stranger] * 128, hit], workload=workload)[1:3] == ["1:5", "129:2"]


def test_lof_takes_the_longest_output_limit_first():
    policy = SGLANG | {"schedule_policy": "lof", "max_running_requests": 1}
    assert steps(policy, [(0, 4, 1), (0, 5, 2)]) == ["1:5", "1:1", "0:4"]


def test_overlapped_scheduling_makes_an_arrival_miss_the_next_step():
    requests = [(0, 4, 5), (1.5, 5, 1)]
    assert first_tokens({"kind": "sglang"}, requests, "exact") == [1, 4]
    assert first_tokens(SGLANG, requests, "exact") == [1, 3]


def test_a_full_queue_rejects():
    policy = SGLANG | {"max_running_requests": 1, "max_queued_requests": 1}
    outcomes = reasons(policy, [(0, 4, 5), (1.5, 4, 1), (2.5, 4, 1)])
    assert outcomes[:2] == [None, None]
    assert "max_queued_requests (1)" in outcomes[2]


def test_an_output_limit_above_the_pool_does_not_bar_a_lone_request():
    assert (
        reasons(SGLANG | {"max_total_tokens": 50}, [(0, 10, 5), (0, 10, 5)], {"max_tokens": 999})
        == [None] * 2
    )
