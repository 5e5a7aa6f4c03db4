import pytest

from simkit import InputError
from tests.engines.schedules import reasons, steps
from tests.helpers import run

V0 = {"kind": "vllm_v0"}
SWAP = V0 | {"preemption_mode": "swap"}
TIGHT = V0 | {"max_num_batched_tokens": 10, "max_num_seqs": 3}


def test_prompts_go_first_and_stall_the_decodes():
    assert steps(V0, [(0, 4, 3), (1, 9, 2), (2, 5, 1)]) == ["0:4", "1:9", "2:5", "0:1 1:1", "0:1"]


def test_whole_prompts_are_taken_until_one_overruns_the_budget():
    # Request 2 would fit beside request 0, but does not overtake.
    requests = [(0, 6, 2), (0, 5, 1), (0, 4, 1)]
    assert steps(TIGHT, requests, max_model_len=10) == ["0:6", "1:5 2:4", "0:1"]


def test_running_requests_count_against_the_seats():
    assert steps(V0 | {"max_num_seqs": 1}, [(0, 4, 2), (0, 5, 1)]) == ["0:4", "0:1", "1:5"]


def test_admission_leaves_the_watermark():
    assert steps(V0, [(0, 2, 2), (0, 196, 1)], pool=(1, 200)) == ["0:2 1:196", "0:1"]
    assert steps(V0, [(0, 2, 2), (0, 197, 1)], pool=(1, 200)) == ["0:2", "0:1", "1:197"]


def test_a_decode_needs_a_free_block_though_its_last_has_room():
    # The pool is full, so request 1 goes. Prefill comes first, so it is back at once, with its first token.
    assert steps(V0, [(0, 2, 3), (0, 2, 2)], pool=(8, 2)) == ["0:2 1:2", "0:1 -1", "1:3", "0:1"]


def test_victims_return_in_their_running_order_ahead_of_the_queue():
    # Request 0 takes the block of request 2. Request 1 finds none, and evicts itself. Each needs 2 to return.
    requests = [(0, 4, 2), (0, 4, 2), (0, 4, 2), (0, 1, 1)]
    assert steps(V0, requests, pool=(4, 3)) == ["0:4 1:4 2:4", "0:1 -2 -1", "1:5", "2:5 3:1"]


def test_swapped_requests_bar_admission_and_return_in_decode_steps_as_they_left():
    # Request 3 would fit from step 2 on. Nothing is recomputed.
    requests = [(0, 4, 3), (0, 4, 2), (0, 4, 2), (0, 1, 1)]
    assert steps(SWAP, requests, pool=(4, 3)) == ["0:4 1:4 2:4", "0:1 -2 -1", "0:1", "2:1", "1:1", "3:1"]


def test_full_swap_space_stops_the_run_as_it_stops_the_engine():
    # A block of 16 tokens of this model takes 2 MiB.
    requests, pool = [(0, 16, 3), (0, 16, 3)], {"num_blocks": 3}
    enough = run(SWAP | {"swap_space": 2 / 1024}, requests, model="llama-3.1-8b", kv_cache=pool)
    assert enough.summary["preemptions"] == 1
    with pytest.raises(InputError, match="swap_space"):
        run(SWAP | {"swap_space": 1.9 / 1024}, requests, model="llama-3.1-8b", kv_cache=pool)


def test_the_delay_factor_lets_prompts_gather():
    # The last prefill took 1 s, so request 1 must wait for more than 2 s: until the step at 4 s.
    policy, requests = V0 | {"scheduler_delay_factor": 2}, [(0, 4, 6), (1, 5, 1), (3, 6, 1)]
    assert steps(policy, requests) == ["0:4", "0:1", "0:1", "0:1", "1:5 2:6", "0:1", "0:1"]


def test_chunked_prefill_puts_decodes_first_and_mixes():
    policy = TIGHT | {"enable_chunked_prefill": True}
    assert steps(policy, [(0, 4, 3), (0, 20, 1)]) == ["0:4 1:6", "0:1 1:9", "0:1 1:5"]


def test_chunking_turns_itself_on_above_32k():
    assert steps(V0, [(0, 600, 1)], max_model_len=32_768) == ["0:600"]
    assert steps(V0, [(0, 600, 1)], max_model_len=32_769) == ["0:512", "0:88"]
    assert steps(V0 | {"enable_chunked_prefill": False}, [(0, 600, 1)], max_model_len=32_769) == ["0:600"]


def test_prompts_that_can_never_run_are_rejected():
    assert "max_num_batched_tokens (10)" in reasons(TIGHT, [(0, 11, 1)])[0]
    assert "watermark" in reasons(V0, [(0, 199, 1)], kv_cache={"block_size": 1, "num_blocks": 200})[0]


def test_a_request_that_fills_the_pool_still_ends():
    # With no free block it can only evict itself, and each recomputation yields a token.
    assert steps(V0, [(0, 5, 3)], pool=(4, 2)) == ["0:5", "-0", "0:6", "-0", "0:7"]
