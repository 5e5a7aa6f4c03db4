from tests.engines.schedules import reasons, steps
from tests.helpers import run

TGI = {"kind": "tgi"}
WHOLE = TGI | {"prefill_chunking": False}


def test_running_tokens_come_off_the_budget_and_the_last_prompt_is_cut():
    assert steps(TGI | {"max_batch_prefill_tokens": 8}, [(0, 3, 4), (0, 15, 1), (0, 6, 1)]) == [
        "0:3 1:5",
        "0:1 1:7",
        "0:1 1:3 2:4",
        "0:1 2:2",
    ]


def test_chunking_ignores_the_ratio_the_counter_and_the_size_limit():
    policy = TGI | {"waiting_served_ratio": 9, "max_waiting_tokens": 99, "max_batch_size": 1}
    assert steps(policy, [(0, 3, 2), (1, 4, 1)]) == ["0:3", "0:1 1:4"]


def test_the_budget_is_rounded_up_to_whole_blocks():
    assert steps(TGI | {"max_batch_prefill_tokens": 10}, [(0, 20, 1)], pool=(8, 99)) == ["0:16", "0:4"]


def test_kv_is_allocated_for_the_prompt_and_all_but_one_token_of_the_limit():
    # With a limit of 10 they take 14 and 15 tokens.
    requests = [(0, 5, 2), (0, 6, 1)]
    assert steps(TGI | {"max_batch_total_tokens": 29}, requests, max_tokens=10) == ["0:5 1:6", "0:1"]
    assert steps(TGI | {"max_batch_total_tokens": 28}, requests, max_tokens=10) == ["0:5", "0:1", "1:6"]


def test_requests_beyond_the_concurrency_limit_are_rejected():
    # The first two end at 3 s. Waiting requests count too.
    policy = WHOLE | {"max_concurrent_requests": 2, "max_batch_size": 1}
    outcomes = reasons(policy, [(0, 4, 2), (0, 4, 1), (0, 4, 1), (1.5, 4, 1), (2.5, 4, 1)])
    assert [reason is None for reason in outcomes] == [True, True, False, False, True]
    assert "max_concurrent_requests (2)" in outcomes[2]


def test_a_prefill_runs_alone_and_is_followed_by_a_decode():
    requests = [(0, 4, 5), (2, 5, 2), (3, 6, 1)]
    assert steps(WHOLE, requests) == ["0:4", "0:1", "1:5", "0:1 1:1", "2:6", "0:1", "0:1"]


def test_the_prefill_that_wakes_an_idle_engine_can_be_followed_by_another():
    requests = [(0, 6, 2), (0, 6, 2), (0, 6, 1)]
    assert steps(WHOLE | {"max_batch_prefill_tokens": 10}, requests) == ["0:6", "1:6", "0:1 1:1", "2:6"]


def test_a_batch_below_the_ratio_waits_for_the_counter():
    # Two run, so a batch needs floor(2 x 1.2) = 2. The counter starts at 1, and is 4 after three decodes.
    policy = WHOLE | {"waiting_served_ratio": 1.2, "max_waiting_tokens": 4}
    running, both = [(0, 2, 6), (0, 2, 6)], "0:1 1:1"
    assert steps(policy, [*running, (1, 7, 1)]) == ["0:2 1:2", both, both, both, "2:7", both, both]
    assert steps(policy, [*running, (1, 7, 1), (2, 8, 1)]) == ["0:2 1:2", both, "2:7 3:8", *[both] * 4]


def test_a_batch_that_the_budget_cuts_below_the_ratio_is_abandoned_and_the_counter_restarts():
    policy = WHOLE | {"waiting_served_ratio": 1, "max_waiting_tokens": 3, "max_batch_prefill_tokens": 10}
    requests, both = [(0, 2, 6), (0, 2, 6), (1, 7, 1), (1, 8, 1)], "0:1 1:1"
    assert steps(policy, requests) == ["0:2 1:2", both, both, "2:7", both, both, "3:8", both]


def test_the_size_limit_counts_running_requests():
    assert steps(WHOLE | {"max_batch_size": 1}, [(0, 4, 2), (0, 5, 1)]) == ["0:4", "0:1", "1:5"]


def test_requests_that_fail_validation_are_rejected():
    policy = TGI | {"max_input_tokens": 10, "max_total_tokens": 15}
    too_long, too_large, fitting = reasons(policy, [(0, 11, 1), (0, 10, 6), (0, 10, 5)])
    assert "max_input_tokens (10)" in too_long
    assert "max_total_tokens (15)" in too_large
    assert fitting is None
    assert "max_batch_prefill_tokens (4096)" in reasons(WHOLE, [(0, 4097, 1)])[0]


def test_with_chunking_a_step_that_admits_into_a_running_batch_is_followed_by_one_that_does_not():
    requests = [(0, 4, 6), (1, 5, 1), (2, 6, 1), (3, 7, 1), (4, 8, 1)]
    assert steps(TGI, requests) == ["0:4", "0:1 1:5", "0:1", "0:1 2:6 3:7", "0:1", "0:1 4:8"]
    # Once the batch has emptied, the next prompt starts at once.
    assert steps(TGI, [(0, 4, 2), (1, 5, 1), (2, 6, 1)]) == ["0:4", "0:1 1:5", "2:6"]


def test_no_more_than_1024_output_tokens_are_reserved():
    # Each takes 10 + 1023.
    requests = [(0, 10, 2), (0, 10, 1)]
    assert steps(TGI | {"max_batch_total_tokens": 2066}, requests, max_tokens=2000) == ["0:10 1:10", "0:1"]
    assert steps(TGI | {"max_batch_total_tokens": 2065}, requests, max_tokens=2000) == ["0:10", "0:1", "1:10"]


def test_a_request_that_reaches_the_cap_queues_again_with_its_output_as_its_prompt():
    policy = TGI | {"generation_length": 3, "prefix_caching": False}
    assert steps(policy, [(0, 4, 7)]) == ["0:4", "0:1", "0:1", "0:7 -0", "0:1", "0:1", "0:10 -0"]
    assert steps(policy, [(0, 4, 3)], max_tokens=9) == ["0:4", "0:1", "0:1"]
    # The pool holds one of them, and request 1 is ahead by then.
    table = run(TGI | {"max_batch_total_tokens": 1500}, [(0, 10, 1030), (1, 10, 5)]).requests
    assert table.finish_s.tolist() == [1035, 1029]
    assert table.preemptions.tolist() == [1, 0]


def test_a_reservation_beyond_the_pool_is_rejected_at_first_and_cut_later():
    policy = TGI | {"generation_length": 10, "max_batch_total_tokens": 20}
    too_large, continued = reasons(policy, [(0, 12, 1), (0, 5, 14)], {"max_tokens": 50})
    assert "its reservation of 21 tokens" in too_large
    assert continued is None
