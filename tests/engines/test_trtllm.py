from tests.engines.schedules import reasons, steps
from tests.helpers import run

TRT = {"kind": "trtllm", "disable_overlap_scheduler": True}
GREEDY = TRT | {"capacity_scheduler_policy": "MAX_UTILIZATION"}
STATIC = TRT | {"capacity_scheduler_policy": "STATIC_BATCH"}
CHUNKS = {"enable_chunked_prefill": True, "tokens_per_block": 4}


def test_no_evict_admits_while_the_needs_to_completion_fit():
    # With a limit of 8 they need 3, 4 and 3 blocks of 4. Request 2 does not overtake.
    requests = [(0, 4, 2), (0, 5, 1), (0, 1, 1)]
    assert steps(TRT, requests, max_tokens=8, pool=(4, 6)) == ["0:4", "0:1", "1:5", "2:1"]
    assert steps(TRT, requests, max_tokens=8, pool=(4, 7)) == ["0:4 1:5", "0:1 2:1"]


def test_max_utilization_counts_only_the_coming_step_and_pauses_the_last_started():
    # Request 0 takes the last free block, and request 1 pauses itself. Request 2 fits, but is behind.
    requests = [(0, 4, 3), (0, 4, 2), (1, 1, 1)]
    assert steps(GREEDY, requests, max_tokens=8, pool=(4, 3)) == ["0:4 1:4", "0:1 -1", "0:1", "1:5 2:1"]


def test_max_utilization_pauses_a_started_request_that_is_behind_a_failing_prompt():
    # Request 2 overtakes request 1 on the token that rounding leaves. Once request 0 has taken a third
    # block, request 1's two fit only without request 2's one.
    policy, requests = GREEDY | CHUNKS | {"max_num_tokens": 9}, [(0, 8, 2), (0, 8, 1), (0, 1, 2)]
    assert steps(policy, requests, pool=(4, 5)) == ["0:8 2:1", "0:1 1:8 -2", "2:2"]


def test_a_recomputation_that_has_outgrown_the_budget_is_cut():
    # Request 1 is paused at 7 tokens, when request 0 needs a third block.
    policy, requests = GREEDY | {"max_num_tokens": 6}, [(0, 6, 5), (0, 5, 3)]
    assert steps(policy, requests, pool=(4, 4)) == [
        "0:6",
        "0:1 1:5",
        "0:1 1:1",
        "0:1 -1",
        "0:1",
        "1:6",
        "1:1",
    ]


def test_static_batch_admits_only_while_nothing_generates():
    requests = [(0, 4, 1), (0, 5, 3), (1, 6, 1)]
    assert steps(STATIC, requests) == ["0:4 1:5", "1:1", "1:1", "2:6"]
    assert steps(TRT, requests) == ["0:4 1:5", "1:1 2:6", "1:1"]


def test_max_batch_size_limits_the_seats():
    assert steps(TRT | {"max_batch_size": 1}, [(0, 4, 2), (0, 5, 1)]) == ["0:4", "0:1", "1:5"]


def test_without_chunking_the_first_overflow_ends_the_step():
    # A prompt of the whole budget must wait until nothing decodes, and holds up the one behind it.
    requests = [(0, 2, 2), (0, 10, 1), (0, 1, 1)]
    assert steps(TRT | {"max_num_tokens": 10}, requests) == ["0:2", "0:1", "1:10", "2:1"]


def test_chunks_are_whole_blocks_and_a_short_prompt_takes_what_is_left():
    policy, requests = TRT | CHUNKS | {"max_num_tokens": 11}, [(0, 19, 1), (0, 5, 1), (0, 3, 2)]
    assert steps(policy, requests) == ["0:8 2:3", "0:8 2:1", "0:3 1:5"]


def test_equal_progress_deals_blocks_in_rotation():
    policy = TRT | CHUNKS | {"max_num_tokens": 22, "context_chunking_policy": "EQUAL_PROGRESS"}
    # Rounds of 4 + 4 + 4, then 4 + 2 + 4. Next, 4 + 4, 4 + 4 and 4 of the last 6.
    requests = [(0, 30, 1), (0, 6, 1), (0, 21, 1)]
    assert steps(policy, requests) == ["0:8 1:6 2:8", "0:12 2:8", "0:10 2:5"]


def test_a_prompt_waits_for_the_blocks_that_another_is_about_to_produce():
    requests = [
        (0, 10, 2, {"hash_ids": [1, 2]}),
        (0, 10, 1, {"hash_ids": [1, 3]}),
        (0, 7, 1, {"hash_ids": [4]}),
    ]
    policy, workload = TRT | {"tokens_per_block": 4}, {"hash_block_size": 8}
    assert steps(policy, requests, workload=workload) == ["0:10 2:7", "0:1 1:2"]
    assert steps(policy | {"enable_block_reuse": False}, requests, workload=workload) == [
        "0:10 1:10 2:7",
        "0:1",
    ]


def test_a_prompt_above_the_budget_is_rejected_unless_it_can_be_chunked():
    requests = [(0, 8193, 1), (0, 8192, 1)]
    first, second = reasons(TRT, requests)
    assert "max_num_tokens (8192)" in first
    assert second is None
    assert reasons(TRT | {"enable_chunked_prefill": True}, requests) == [None, None]
    assert reasons(TRT | CHUNKS | {"max_num_tokens": 3}, [(0, 4, 1)]) != [None]


def test_a_wait_turns_from_the_budget_to_memory_as_the_others_grow():
    # Request 1 takes the whole budget, and 10 of 20 blocks. Request 0 holds 11 from the step at 9 s on.
    policy, pool = GREEDY | {"max_num_tokens": 10}, {"block_size": 1, "num_blocks": 20}
    waiter = run(policy, [(0, 2, 15), (1, 10, 1)], kv_cache=pool).requests.iloc[1]
    assert (waiter.why_queue_budget_s, waiter.why_queue_kv_s) == (8, 6)


SHARING = {"hash_block_size": 32}


def test_a_postponed_prompt_takes_no_seat_memory_or_budget():
    requests = [(0, 40, 3, {"hash_ids": [1, 2]}), (0, 40, 1, {"hash_ids": [1, 3]}), (0, 40, 1)]
    for limit in ({"max_batch_size": 2}, {"max_num_tokens": 80}, {"max_tokens": 128}):
        assert steps(TRT | limit, requests, workload=SHARING) == ["0:40 2:40", "0:1 1:8", "0:1"]


def test_only_the_uncached_part_of_a_prompt_is_charged_to_the_budget():
    requests = [(0, 128, 1, {"hash_ids": [1, 2, 3, 4]})]
    requests += [(1, 128, 1, {"hash_ids": [1, 2, 3, last]}) for last in range(5, 9)]
    policy = TRT | {"max_num_tokens": 128}
    for options in ({}, {"enable_chunked_prefill": True}):
        assert steps(policy | options, requests, workload=SHARING) == ["0:128", "1:32 2:32 3:32 4:32"]
    older = policy | {"charge_reused_tokens": True}
    assert steps(older, requests, workload=SHARING) == ["0:128", "1:32", "2:32", "3:32", "4:32"]


def test_under_max_utilization_a_prompt_that_overflows_stalls_the_decodes_behind_it():
    # Request 2 overtakes request 1, which is postponed. Request 1 is then charged the whole budget.
    requests = [(0, 5, 3, {"hash_ids": [1, 2]}), (0, 14, 1, {"hash_ids": [1, 3, 4, 5]}), (0, 2, 3)]
    options, workload = {"max_num_tokens": 14, "tokens_per_block": 4}, {"hash_block_size": 4}
    options |= {"charge_reused_tokens": True}
    assert steps(GREEDY | options, requests, workload=workload) == [
        "0:5 2:2",
        "0:1",
        "0:1",
        "1:10",
        "2:1",
        "2:1",
    ]
    assert steps(TRT | options, requests, workload=workload) == ["0:5 2:2", "0:1 2:1", "0:1 2:1", "1:10"]


WAITING = TRT | {"max_num_tokens": 20, "batch_wait_timeout_iters": 3, "batch_wait_max_tokens_ratio": 0.5}


def test_batch_waiting_holds_prompts_until_the_timeout_but_not_on_an_idle_engine():
    requests = [(0, 2, 10), (1, 4, 1), (3, 4, 1), (5, 4, 1)]
    decodes = ["0:1"] * 3
    assert steps(WAITING, requests) == ["0:2", *decodes, "0:1 1:4 2:4", *decodes, "0:1 3:4", "0:1"]
    assert run(WAITING, requests).requests.why_queue_window_s.tolist() == [0, 3, 1, 3]


def test_batch_waiting_ends_when_prompts_and_decodes_fill_their_share():
    assert steps(WAITING, [(0, 2, 3), (1, 4, 1), (2, 5, 1)]) == ["0:2", "0:1", "0:1 1:4 2:5"]
    for off in ({"batch_wait_timeout_iters": 0}, {"batch_wait_max_tokens_ratio": 0}):
        assert steps(WAITING | off, [(0, 2, 2), (1, 4, 1)]) == ["0:2", "0:1 1:4"]


def test_by_default_a_step_is_planned_while_the_one_before_it_runs():
    # Request 1 arrives during the first step. The second is planned by then, so it joins the third.
    requests = [(0, 4, 4), (0.5, 4, 1)]
    assert steps({"kind": "trtllm"}, requests, max_tokens="exact") == ["0:4", "0:1", "0:1 1:4", "0:1"]
    assert steps(TRT, requests, max_tokens="exact") == ["0:4", "0:1 1:4", "0:1", "0:1"]
