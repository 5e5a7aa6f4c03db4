"""Every policy, on random cases: the invariants hold, and leaping changes nothing."""

import pytest

from simkit.testing import check_policy

VARIANTS = [
    ("static", {"batch_size": 4}),
    ("static", {"batch_size": 7, "timeout_ms": 40, "stream": True}),
    ("static", {"batch_size": 3, "interval_ms": 35}),
    ("dynamic", {"max_batch_size": 6, "max_wait_ms": 30, "preferred_batch_sizes": [2, 4], "stream": True}),
    ("dynamic", {"max_batch_size": 5, "max_wait_ms": 15, "max_padded_tokens": 200, "bucket_by_length": True}),
    ("continuous", {"max_num_seqs": 4, "max_wait_ms": 25, "order": "priority"}),
    ("continuous", {"prefill_first": True, "preemption": "swap", "order": "shortest_first"}),
    ("continuous", {"prefill_first": True}),
    ("chunked_prefill", {"max_num_batched_tokens": 32}),
    ("chunked_prefill", {"max_num_batched_tokens": 6, "preemption": "swap", "order": "earliest_deadline"}),
    (
        "chunked_prefill",
        {"max_num_batched_tokens": 48, "long_prefill_token_threshold": 12, "prefill_order": "new_first"},
    ),
    ("chunked_prefill", {"step_budget_ms": 11}),
    ("vllm", {"max_num_batched_tokens": 32, "max_num_seqs": 8}),
    (
        "vllm",
        {"max_num_batched_tokens": 40, "long_prefill_token_threshold": 16, "scheduling_policy": "priority"},
    ),
    ("vllm", {"max_num_batched_tokens": 24, "scheduler_reserve_full_isl": False, "watermark": 0.1}),
    ("vllm", {"enable_chunked_prefill": False, "async_scheduling": False, "max_num_seqs": 5}),
]


@pytest.mark.parametrize(("kind", "options"), VARIANTS, ids=str)
def test_invariants_hold_and_leaping_changes_nothing(kind, options):
    check_policy(kind, num_cases=20, seed=VARIANTS.index((kind, options)), **options)
