import pytest

import simkit
from simkit.experiments.config.experiment import plan
from tests.engines.schedules import reasons, steps
from tests.helpers import rows, run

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
    # At 1 s, request 0 holds 10 tokens and reserves 0.7 x 100. Request 1 needs more than 20 + 101 and a page.
    requests = [(0, 10, 2), (1, 20, 1)]
    assert steps(SGLANG, requests, max_tokens=101, pool=(1, 203)) == ["0:10", "1:20", "0:1"]
    assert steps(SGLANG, requests, max_tokens=101, pool=(1, 202)) == ["0:10", "0:1", "1:20"]
    bold = SGLANG | {"schedule_conservativeness": 0.5}
    assert steps(bold, requests, max_tokens=101, pool=(1, 168)) == ["0:10", "1:20", "0:1"]
    assert steps(bold, requests, max_tokens=101, pool=(1, 167)) == ["0:10", "0:1", "1:20"]


def test_pinned_lengths_must_fit_at_their_peak():
    # 10 are held, and request 1 takes 20 and a page. The peak is at its end, when each has added 61.
    requests = [(0, 10, 101), (1, 20, 60)]
    assert first_tokens(SGLANG | {"max_total_tokens": 154}, requests, "exact") == [1, 2]
    assert first_tokens(SGLANG | {"max_total_tokens": 153}, requests, "exact") == [1, 102]


def test_limits_are_clipped_at_4096():
    # 10 held, 0.7 x 4096 = 2867.2 reserved, and 20 + 4096 + 1 needed.
    requests = [(0, 10, 2), (1, 20, 1)]
    assert first_tokens(SGLANG | {"max_total_tokens": 6995}, requests, 50_000) == [1, 2]
    assert first_tokens(SGLANG | {"max_total_tokens": 6994}, requests, 50_000) == [1, 3]


def test_the_ratio_falls_with_each_decode_but_a_refusal_stands_until_a_request_leaves():
    # After k decodes, request 0 holds 10 + k and reserves (0.7 - 0.602 k / 600) x 4096: 2877.2 - 3.1097 k.
    # Beside request 1's 4117 there is room for 2577, from k = 97 on.
    policy = SGLANG | {"max_total_tokens": 6694}
    assert first_tokens(policy, [(0, 10, 200), (1 + 97, 20, 1)], 50_000) == [1, 99]
    assert first_tokens(policy, [(0, 10, 200), (1 + 96, 20, 1)], 50_000) == [1, 201]


def test_the_ratio_stops_at_its_floor():
    # After 700 decodes: 710 held, 0.098 x 4096 = 401.4 reserved, and 4117 needed.
    requests = [(0, 10, 710), (701, 20, 1)]
    assert first_tokens(SGLANG | {"max_total_tokens": 5229}, requests, 50_000) == [1, 702]
    assert first_tokens(SGLANG | {"max_total_tokens": 5228}, requests, 50_000) == [1, 711]


def test_the_ratio_is_reset_when_the_engine_idles():
    # At 0.7, as in the test of clipping, request 2 is one token short.
    requests = [(0, 10, 700), (1000, 10, 2), (1001, 20, 1)]
    assert first_tokens(SGLANG | {"max_total_tokens": 6994}, requests, 50_000) == [1, 1001, 1003]


RECKLESS = SGLANG | {"schedule_conservativeness": 0}


def test_retraction_takes_the_least_output_then_the_longest_prompt_and_queues_it_last():
    # Nothing is reserved. The prompts take 11 of 18 tokens and leave request 3 short of its 2 + 5 + 1.
    # Two decode steps fill the pool, with three tokens each generated: request 1 has the longest prompt.
    requests = [(0, 3, 4), (1, 6, 4), (2, 2, 4), (3, 2, 1)]
    assert steps(RECKLESS, requests, max_tokens=5, pool=(1, 18)) == [
        "0:3",
        "1:6",
        "2:2",
        "0:1 1:1 2:1",
        "0:1 1:1 2:1",
        "0:1 2:1 -1",
        "3:2",
        "1:9",
    ]
    # Request 1 just fits beside 7 tokens. When all 19 are held it is a token behind, and goes.
    expected = ["0:6", "0:1", "1:2", *["0:1 1:1"] * 5, "0:1 -1", "1:8", "1:1"]
    assert steps(RECKLESS, [(0, 6, 8), (2, 2, 8)], max_tokens=8, pool=(1, 19)) == expected


def test_a_retraction_sets_the_ratio_from_the_survivors():
    # The prompts and 60 decode steps fill the pool of 230. Request 1, with the longer prompt, is retracted.
    # The ratio becomes (61 + 20) / 101. Request 0 then holds 71 and reserves 0.802 x 38 = 30.5, which
    # leaves 128 of the 159 free tokens, for a prompt, its limit of 100 and a page.
    def first_token(prompt):
        requests = [(0, 10, 90), (1, 100, 62), (61.5, prompt, 1)]
        return first_tokens(RECKLESS | {"max_total_tokens": 230}, requests, 100)[2]

    assert first_token(27) == 64
    assert first_token(28) > 64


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


@pytest.mark.parametrize(("arrival_s", "first_token_s"), [(1, 2), (1.5, 7), (5, 7), (5.5, 7), (6.5, 12)])
def test_arrivals_are_taken_in_after_a_prefill_and_then_once_in_an_interval(arrival_s, first_token_s):
    # The prefill ends at 1 s. Five decode steps later it is 6 s, and then 11 s.
    policy = SGLANG | {"scheduler_recv_interval": 5}
    assert first_tokens(policy, [(0, 4, 30), (arrival_s, 4, 1)], "exact") == [1, first_token_s]


def test_the_receive_interval_is_a_window_and_does_not_delay_an_idle_engine():
    requests = [(0, 4, 9), (2, 4, 1), (20.5, 4, 1)]
    table = run(SGLANG | {"scheduler_recv_interval": 5}, requests).requests
    assert table.why_queue_window_s.tolist() == [0, 4, 0]
    assert table.first_token_s[2] == 21.5


BY_PRIORITY = {"kind": "sglang", "enable_priority_scheduling": True, "max_running_requests": 1}


def test_a_request_takes_the_seat_of_one_more_than_ten_below_it():
    def evictions(priority, **options):
        requests = [(0, 4, 9, {"priority": 20}), (2, 4, 1, {"priority": priority})]
        return run(BY_PRIORITY | options, requests).summary["preemptions"]

    assert [evictions(priority) for priority in (9, 30, 31)] == [0, 0, 1]
    assert [evictions(priority, schedule_low_priority_values_first=True) for priority in (9, 10, 31)] == [
        1,
        0,
        0,
    ]
    assert evictions(21, priority_scheduling_preemption_threshold=0) == 1


def test_a_victim_loses_its_token_in_flight_even_if_that_is_its_first_or_its_last():
    def victim(output_tokens, arrival_s, max_tokens):
        requests = [(0, 4, output_tokens, {"priority": 0}), (arrival_s, 4, 1, {"priority": 50})]
        return run(BY_PRIORITY, requests, {"max_tokens": max_tokens}).requests.iloc[0]

    # The plan at 2 s evicts it while its third token is computed. Request 1 runs from 3 to 4 s.
    assert victim(3, 2, "exact")[["first_token_s", "finish_s", "max_itl_ms"]].tolist() == [1, 5, 3000]
    # An end of sequence is not foreseen, so request 1 wastes a decode too.
    assert victim(3, 2, 9)[["finish_s", "generated_tokens", "why_preempted_s"]].tolist() == [6, 3, 3]
    # The second of two chunks runs from 1 to 2 s, and the plan at 1 s evicts it. The first stays cached.
    requests = [(0, 8, 2, {"priority": 0}), (1, 4, 1, {"priority": 50})]
    table = run(BY_PRIORITY | {"chunked_prefill_size": 4}, requests, {"max_tokens": "exact"}).requests
    assert table.first_token_s.tolist() == [4, 3]


def test_priorities_do_not_go_with_lpm():
    with pytest.raises(simkit.InputError, match=r"schedule_policy.*only with fcfs or lof"):
        run(BY_PRIORITY | {"schedule_policy": "lpm"}, [(0, 1, 1)])


def test_a_prompt_hits_only_steps_whose_results_are_in():
    requests = [(time, 17, 5, {"hash_ids": [1, 2, 3]}) for time in (0, 0, 1, 2)]
    policy, workload = {"prefill_max_requests": 1}, {"hash_block_size": 8}
    assert run(SGLANG, requests, workload).requests.cached_tokens.tolist() == [0, 0, 16, 16]
    assert run(SGLANG | policy, requests, workload).requests.cached_tokens.tolist() == [0, 16, 16, 16]
    overlapped = run({"kind": "sglang"} | policy, requests, workload)
    assert overlapped.requests.cached_tokens.tolist() == [0, 0, 16, 16]


@pytest.mark.parametrize(
    ("mode", "defaults"),
    [
        ({"hardware": {"data_parallel_size": 2}}, (2048, None, 0.3, False)),
        ({"hardware": {"pipeline_parallel_size": 2}}, (4096, None, 1, True)),
        ({"speculative": {"method": "ngram", "num_speculative_tokens": 2}}, (4096, 48, 1, False)),
    ],
)
def test_serving_modes_change_the_defaults_as_at_the_engines_start(mode, defaults):
    settings = {"cost_model": {"kind": "linear", "step_ms": 1}, "workload": {"requests": rows((0, 1, 1))}}
    policy = plan(settings | mode | {"policies": {"p": "sglang"}}).runs[0].scenario().pools[0].policy
    names = "chunked_prefill_size max_running_requests schedule_conservativeness disable_overlap_schedule"
    assert tuple(getattr(policy, name) for name in names.split()) == defaults


def test_a_full_queue_drops_its_least_urgent_request_for_a_more_urgent_one():
    policy = SGLANG | {
        "max_running_requests": 1,
        "max_queued_requests": 2,
        "enable_priority_scheduling": True,
    }
    requests = [(0, 4, 9), *((second, 4, 1, {"priority": p}) for second, p in enumerate((1, 1, 1, 2), 1))]
    # Request 3 is no more urgent than those that wait. Request 4 is, and the later of them makes way.
    assert [reason is not None for reason in reasons(policy, requests)] == [False, False, True, True, False]


def test_a_retracted_request_that_finds_the_queue_full_is_rejected():
    # Requests 0 and 1 outgrow the 60 tokens, while request 2 waits for a seat.
    policy = SGLANG | {"max_running_requests": 2, "max_total_tokens": 60, "schedule_conservativeness": 0}
    requests = [(0, 4, 40), (1, 5, 40), (3, 4, 1)]
    assert reasons(policy | {"max_queued_requests": 2}, requests, {"max_tokens": 40}) == [None] * 3
    first, second, third = reasons(policy | {"max_queued_requests": 1}, requests, {"max_tokens": 40})
    assert (first, third) == (None, None)
    assert "queue was full" in second
