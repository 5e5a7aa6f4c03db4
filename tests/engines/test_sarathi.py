from tests.engines.schedules import reasons, steps

SARATHI = {"kind": "sarathi"}


def test_decodes_then_started_prompts_then_new_ones_fill_the_chunk():
    assert steps(SARATHI | {"chunk_size": 8}, [(0, 3, 4), (0, 15, 1), (0, 6, 1)]) == [
        "0:3 1:5",
        "0:1 1:7",
        "0:1 1:3 2:4",
        "0:1 2:2",
    ]


def test_seats_limit_admission():
    assert steps(SARATHI | {"max_num_seqs": 1}, [(0, 3, 2), (0, 3, 1)]) == ["0:3", "0:1", "1:3"]


def test_the_whole_prompt_must_fit_and_leave_the_watermark():
    # 200 blocks of one token have a watermark of 2. Request 0 holds 2, then 3.
    policy, pool = SARATHI | {"chunk_size": 128}, (1, 200)
    assert steps(policy, [(0, 2, 2), (0, 196, 1)], pool=pool) == ["0:2 1:126", "0:1 1:70"]
    assert steps(policy, [(0, 2, 2), (0, 197, 1)], pool=pool) == ["0:2", "0:1", "1:128", "1:69"]


def test_a_decode_needs_a_free_block_and_evicts_a_started_prompt_that_holds_all_of_its_own():
    # Request 1 takes 3 of the 4 blocks for a first chunk of 2 tokens. Request 0's block has room, yet it
    # evicts request 1, which is admitted again in the same step.
    assert steps(SARATHI | {"chunk_size": 4}, [(0, 2, 3), (0, 9, 1)], pool=(4, 4)) == [
        "0:2 1:2",
        "0:1 1:3 -1",
        "0:1 1:3 -1",
        "1:4",
        "1:2",
    ]


def test_the_last_decode_evicts_itself_and_recomputes_its_output():
    # Request 0 takes the only free block. Request 1 needs 2 blocks to return, and 1 is free.
    requests = [(0, 4, 3), (0, 4, 2)]
    assert steps(SARATHI, requests, pool=(4, 3)) == ["0:4 1:4", "0:1 -1", "0:1", "1:5"]


def test_a_prompt_that_can_never_pass_the_watermark_is_rejected():
    first, second = reasons(
        SARATHI, [(0, 199, 1), (0, 198, 1)], kv_cache={"block_size": 1, "num_blocks": 200}
    )
    assert "watermark" in first
    assert second is None


def test_a_dynamic_schedule_shrinks_the_chunks_as_a_prompt_advances():
    # Three stages of 100 tokens have budgets of 96, 64 and 32.
    policy = SARATHI | {
        "enable_dynamic_chunking_schedule": True,
        "low_chunk_size": 32,
        "high_chunk_size": 96,
        "chunk_schedule_max_tokens": 300,
        "chunk_schedule_stages": 3,
    }
    assert steps(policy, [(0, 300, 1)]) == ["0:96", "0:96", "0:64", "0:32", "0:12"]
