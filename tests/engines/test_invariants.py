"""Every preset, on random cases: the invariants hold, and leaping changes nothing."""

import pytest

from simkit.testing import check_policy

CHUNKED = {"enable_chunked_prefill": True}
GREEDY = {"capacity_scheduler_policy": "MAX_UTILIZATION"}
PRIORITIES = {"enable_priority_scheduling": True, "priority_scheduling_preemption_threshold": 0}
BATCH_WAITING = {"batch_wait_timeout_iters": 5, "batch_wait_max_tokens_ratio": 0.8}
SCHEDULE = {
    "enable_dynamic_chunking_schedule": True,
    "low_chunk_size": 32,
    "high_chunk_size": 96,
    "chunk_schedule_max_tokens": 150,
    "chunk_schedule_stages": 3,
}
VARIANTS = [
    ("orca", {"max_bs": 6}),
    ("orca", {"reserve": "max_model_len"}),
    ("sarathi", {"chunk_size": 24, "max_num_seqs": 8}),
    ("sarathi", {"chunk_size": 3}),
    ("sarathi", SCHEDULE),
    ("vllm_v0", {"max_num_batched_tokens": 256}),
    ("vllm_v0", {"max_num_seqs": 6, "preemption_mode": "swap", "scheduler_delay_factor": 2.5}),
    ("vllm_v0", {**CHUNKED, "max_num_batched_tokens": 24, "max_num_seqs": 8, "preemption_mode": "swap"}),
    ("vllm_v0", {**CHUNKED, "max_num_batched_tokens": 12, "max_num_seqs": 12}),
    ("tgi", {"max_batch_prefill_tokens": 20, "max_concurrent_requests": 12}),
    ("tgi", {"prefill_chunking": False, "max_batch_prefill_tokens": 70, "max_batch_size": 9}),
    ("tgi", {"prefill_chunking": False, "waiting_served_ratio": 1.2, "max_waiting_tokens": 7}),
    ("trtllm", {"max_num_tokens": 70, "max_batch_size": 8}),
    ("trtllm", {**GREEDY, "max_num_tokens": 70, "disable_overlap_scheduler": True}),
    ("trtllm", {**GREEDY, **CHUNKED, "max_num_tokens": 22}),
    ("trtllm", {**GREEDY, **CHUNKED, "max_num_tokens": 40, "context_chunking_policy": "EQUAL_PROGRESS"}),
    ("trtllm", {**CHUNKED, "max_num_tokens": 40, "capacity_scheduler_policy": "STATIC_BATCH"}),
    ("sglang", {"chunked_prefill_size": 32, "max_running_requests": 8, "schedule_conservativeness": 1.4}),
    ("sglang", {"chunked_prefill_size": 16, "enable_mixed_chunk": True, "schedule_conservativeness": 0.1}),
    (
        "sglang",
        {"schedule_policy": "lpm", "disable_overlap_schedule": True, "schedule_conservativeness": 0.3},
    ),
    (
        "sglang",
        {
            "chunked_prefill_size": -1,
            "max_prefill_tokens": 60,
            "schedule_policy": "lof",
            "max_queued_requests": 9,
        },
    ),
    ("sglang", {"scheduler_recv_interval": 6, "schedule_conservativeness": 0}),
    ("sglang", {**PRIORITIES, "max_running_requests": 3, "chunked_prefill_size": 32}),
    (
        "sglang",
        {**PRIORITIES, "max_running_requests": 4, "max_queued_requests": 2, "schedule_conservativeness": 0},
    ),
    ("tgi", {"max_batch_prefill_tokens": 40, "generation_length": 7}),
    ("trtllm", {"max_num_tokens": 150, **BATCH_WAITING}),
    ("trtllm", {**GREEDY, "max_num_tokens": 150, **BATCH_WAITING}),
]


@pytest.mark.parametrize(("kind", "options"), VARIANTS, ids=str)
def test_invariants_hold_and_leaping_changes_nothing(kind, options):
    check_policy(kind, num_cases=15, seed=VARIANTS.index((kind, options)), **options)
