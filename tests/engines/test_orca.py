from tests.engines.schedules import reasons, steps
from tests.helpers import run

ORCA = {"kind": "orca"}


def test_a_whole_prompt_joins_the_decodes_with_no_budget():
    assert steps(ORCA, [(0, 4, 3), (1, 50_000, 2)]) == ["0:4", "0:1 1:50000", "0:1 1:1"]


def test_max_bs_limits_the_iteration_and_a_seat_is_refilled_at_once():
    requests = [(0, 3, 1), (0, 4, 3), (0, 5, 1)]
    assert steps(ORCA | {"max_bs": 2}, requests) == ["0:3 1:4", "1:1 2:5", "1:1"]


def test_slots_are_reserved_for_the_output_limit_and_nobody_overtakes():
    # With a limit of 10 they reserve 15, 16 and 11 slots. Request 2 would fit beside request 0.
    requests = [(0, 5, 2), (0, 6, 1), (0, 1, 1)]
    assert steps(ORCA | {"n_slots": 30}, requests, max_tokens=10) == ["0:5", "0:1", "1:6 2:1"]
    assert steps(ORCA | {"n_slots": 31}, requests, max_tokens=10) == ["0:5 1:6", "0:1 2:1"]


def test_reserving_the_context_batches_seven_in_the_pool_of_the_vllm_paper():
    policy = ORCA | {"n_slots": 15_700, "reserve": "max_model_len"}
    assert run(policy, [(0, 10, 2)] * 20, max_model_len=2048).steps.running.max() == 15_700 // 2048


def test_a_reservation_above_the_pool_is_rejected_and_blocks_nobody():
    first, second = reasons(ORCA | {"n_slots": 20}, [(0, 11, 1), (0, 10, 1)], {"max_tokens": 10})
    assert "reservation of 21" in first
    assert second is None
