"""The cache of models with windows or a recurrent state."""

from dataclasses import replace
from pathlib import Path

import pytest

import simkit
from simkit.core.deployment import Deployment
from simkit.core.pool import build_pool
from simkit.core.specs.cache import CacheShape
from simkit.core.specs.loading import load_model
from simkit.core.streams import stream
from simkit.policies import POLICIES
from simkit.testing import check_scenario, random_scenario
from tests.helpers import run
from tests.models import with_window

CASES = Path(__file__).parents[1] / "specs/cases"
HYBRID = str(CASES / "hybrid-state-dense/config.json")
STATE_BYTES = 48 * (48 * 128 * 128 * 4 + 10_240 * 3 * 2)
TOKEN_BYTES = 16 * 2 * 4 * 256 * 2


def case(name, **overrides):
    return simkit.run(CASES / name / "experiment.yaml", overrides=overrides).runs["p"]


def test_states_limit_how_many_run():
    assert case("hybrid-state-dense").steps.running.max() == pytest.approx(105, abs=3)


def test_a_prefix_shorter_than_an_enlarged_block_never_hits():
    assert case("hybrid-prefix-27b").summary["cached_tokens"] == 0


def test_a_system_prompt_does_not_stop_windows_from_being_freed():
    shared, plain = (
        case("window-with-prefix-gemma", **overrides) for overrides in ({}, {"workload.system_prompt": None})
    )
    assert shared.summary["cached_tokens"] > 0
    assert shared.steps.running.max() == plain.steps.running.max() >= 10


def hybrid_hits(*hash_ids):
    requests = [
        (10 * n, 784 * len(ids) + 1, 1, {"hash_ids": [*ids, 99 + n]}) for n, ids in enumerate(hash_ids)
    ]
    policy = {"kind": "vllm", "block_size": 16, "max_num_batched_tokens": 8192}
    result = run(policy, requests, {"hash_block_size": 784}, model=HYBRID, hardware="h100-sxm")
    return (result.requests.cached_tokens // 784).tolist()


def test_long_prefixes_lose_their_windowed_layers_first():
    # Half of the layers have windows. The second prompt takes the pool's 2,000 unused tokens, 4,000 from the
    # first's windowed layers and 2,000 from its others. That leaves those layers half of the first prompt.
    requests = [(100 * turn, 8001, 1, {"hash_ids": [turn % 2, 9 + turn]}) for turn in range(3)]
    kv_cache = {"num_tokens": 10_000, "enable_prefix_caching": True}
    hashes = {"hash_block_size": 8000}
    result = run({"kind": "chunked_prefill"}, requests, hashes, model="gpt-oss-20b", kv_cache=kv_cache)
    assert result.requests.cached_tokens.tolist() == [0, 0, 4000]


def test_a_hybrid_hits_only_where_a_state_was_saved():
    # The first saves its state after block 3. The second forks at block 2, and saves one there for the third.
    assert hybrid_hits([1, 2, 3], [1, 2, 4], [1, 2, 5], [1, 2, 3, 6], [1, 7]) == [0, 0, 2, 3, 0]


def test_a_transfer_moves_the_state_too():
    fleet = {"prefill": {}, "decode": {}, "kv_transfer_gb_per_s": 1}
    result = run({"kind": "continuous"}, [(0, 100, 2)], model=HYBRID, fleet=fleet)
    assert result.requests.why_transfer_s[0] == pytest.approx((100 * TOKEN_BYTES + STATE_BYTES) / 1e9)


def test_a_swap_moves_the_state_too():
    state_tokens = STATE_BYTES / TOKEN_BYTES
    result = run(
        {"kind": "continuous", "preemption": "swap"},
        [(0, 2, 3), (0, 2, 3)],
        model=HYBRID,
        kv_cache={"block_size": 1, "num_blocks": 6 + 2 * -int(-state_tokens // 1)},
        cost_model={"kind": "linear", "step_ms": 1000, "swap_token_ms": 1},
    )
    lengths_s = result.halts.end_s - result.halts.start_s
    assert lengths_s.tolist() == pytest.approx([(3 + state_tokens) / 1e3] * 2, abs=1e-3)


POLICY_SETTINGS = [
    {"kind": "chunked_prefill", "max_num_batched_tokens": 32},
    {"kind": "vllm", "max_num_batched_tokens": 48, "scheduler_reserve_full_isl": False},
    {"kind": "continuous", "preemption": "swap"},
    {"kind": "vllm_v0", "max_num_batched_tokens": 256},
    {"kind": "trtllm", "max_num_tokens": 70, "capacity_scheduler_policy": "MAX_UTILIZATION"},
    {"kind": "sglang", "chunked_prefill_size": 32},
    {"kind": "dynamic", "max_batch_size": 4},
]


def random_hybrid(number):
    """Shapes far smaller than a real model's, so that short requests cross windows and fill the pool."""
    random = stream(0, "hybrid", number)
    policy = POLICIES.build(POLICY_SETTINGS[number % len(POLICY_SETTINGS)])
    scenario = random_scenario(policy, random)
    given = scenario.pools[0]
    kv_cache = given.kv_cache.model_dump() | {"enable_prefix_caching": given.kv_cache.kind == "paged"}
    full, windowed, state = [(1, 0, 3), (1, 5, 0), (0, 1, 0), (2, 1, 7)][random.integers(4)]
    model = with_window(load_model("smollm2-135m", Path()), 24, 10 if windowed else 0)
    pool = build_pool(policy, given.cost_model, Deployment(model, max_model_len=256), kv_cache)
    vars(pool)["cache"] = CacheShape(pool.cache.block_size, full, windowed, 24 * bool(windowed), state, state)
    return replace(scenario, pools=(pool,))


@pytest.mark.parametrize("first", range(0, 84, 21))
def test_invariants_hold_and_leaping_changes_nothing(first):
    for number in range(first, first + 21):
        check_scenario(random_hybrid(number), f"hybrid {number}")
