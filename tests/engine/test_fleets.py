"""Replicas, routers, and separate prefill and decode pools."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import simkit
from simkit.core.deployment import Deployment
from simkit.core.pool import build_pool
from simkit.core.specs.loading import load_model
from simkit.core.streams import stream
from simkit.policies import POLICIES, ROUTERS
from simkit.testing import check_scenario, random_scenario
from tests.helpers import run
from tests.models import with_window

CONTINUOUS = {"kind": "continuous"}
COSTS = {
    "kind": "linear",
    "step_ms": 10,
    "prefill_token_ms": 0.05,
    "decode_seq_ms": 0.1,
    "kv_token_ms": 0.001,
}
SPLIT = {"prefill": {"replicas": 1}, "decode": {"replicas": 1}}
TRAFFIC = [(0.03 * i + 0.01 * (i % 3), 1 + 577 * i % 2000, 1 + 31 * i % 90) for i in range(90)]
POLICY_SETTINGS = [
    {"kind": "chunked_prefill", "max_num_batched_tokens": 32, "max_num_seqs": 5},
    {"kind": "continuous", "prefill_first": True, "preemption": "swap", "max_wait_ms": 15},
    {"kind": "vllm", "max_num_batched_tokens": 48},
    {"kind": "static", "batch_size": 4, "stream": True},
]


def random_fleet(case):
    random = stream(0, "fleet", case)
    policy = POLICIES.build(POLICY_SETTINGS[case % len(POLICY_SETTINGS)])
    scenario = random_scenario(policy, random)
    pool = scenario.pools[0]
    model = with_window(load_model("smollm2-135m", Path()), 24, int(random.choice([0, 10, 30])))
    pool = build_pool(
        policy, pool.cost_model, Deployment(model, max_model_len=256), pool.kv_cache.model_dump()
    )
    num_pools = 1 if policy.is_lockstep else random.integers(1, 3)
    return replace(
        scenario,
        pools=tuple(replace(pool, replicas=int(random.integers(1, 4))) for _ in range(num_pools)),
        router=ROUTERS.build({"kind": str(random.choice(list(ROUTERS.built_in)))}),
        kv_transfer_gb_per_s=[None, 0.05][random.integers(2)],
    )


@pytest.mark.parametrize("first", range(0, 80, 20))
def test_invariants_hold_across_fleets_and_leaping_changes_nothing(first):
    for case in range(first, first + 20):
        check_scenario(random_fleet(case), f"fleet {case}")


def test_one_replica_is_no_fleet():
    alone, fleet = (
        run(CONTINUOUS, TRAFFIC, cost_model=COSTS, **more)
        for more in ({}, {"fleet": {"replicas": 1, "router": "least_tokens"}})
    )
    assert alone.requests.equals(fleet.requests)
    assert alone.steps.equals(fleet.steps)


@pytest.mark.parametrize("policy", POLICY_SETTINGS, ids=lambda policy: policy["kind"])
def test_round_robin_is_separate_runs_on_the_split_trace(policy):
    more = {"workload": {"max_tokens": 100}, "cost_model": COSTS}
    together = run(policy, TRAFFIC, fleet={"replicas": 3}, **more).requests.drop(
        columns=["id", "replica", "blocker_id"]
    )
    for replica in range(3):
        apart = run(policy, TRAFFIC[replica::3], **more).requests
        assert together[replica::3].reset_index(drop=True).equals(apart[together.columns])


def test_a_router_sees_a_replica_in_mid_leap():
    seen = []

    class Spy(simkit.Router):
        def choose(self, request, replicas, random):
            seen.append((replicas[0].num_requests, replicas[0].num_tokens))
            return min(request.id, 1)

    run(
        CONTINUOUS,
        [(0, 10, 100), (20.5, 1, 1), (30, 1, 1), (100, 1, 1)],
        fleet={"replicas": 2, "router": {"kind": Spy}},
    )
    assert seen == [(0, 0), (1, 30), (1, 40), (0, 0)]


@pytest.mark.parametrize(
    ("router", "expected"), [("least_requests", [0, 1, 0, 1]), ("least_tokens", [0, 1, 1, 1])]
)
def test_routers_that_look(router, expected):
    requests = [(0, 500, 9), (1, 10, 9), (2, 10, 9), (3, 10, 9)]
    assert (
        run(CONTINUOUS, requests, fleet={"replicas": 2, "router": router}).requests.replica.tolist()
        == expected
    )


def test_session_affinity_keeps_a_session_on_its_first_replica():
    requests = [(i, 1, 1, {"session_id": session}) for i, session in enumerate([7, 7, 8, 7, 8])]
    assert run(
        CONTINUOUS, requests, fleet={"replicas": 2, "session_affinity": True}
    ).requests.replica.tolist() == [0, 0, 1, 0, 1]


def test_separate_pools_keep_prefill_out_of_the_gaps():
    result = run(CONTINUOUS, TRAFFIC, cost_model=COSTS, fleet=SPLIT)
    by_replica = result.steps.groupby("replica")[["prefill_tokens", "decode_seqs"]].max()
    assert (by_replica.decode_seqs[0], by_replica.prefill_tokens[1]) == (0, 0)
    assert result.summary["max_itl_ms"] < run(CONTINUOUS, TRAFFIC, cost_model=COSTS).summary["max_itl_ms"] / 2


def test_transfers_take_the_link_in_turn_and_show_as_the_first_gap():
    fleet = {**SPLIT, "kv_transfer_gb_per_s": 0.131072}  # 1,000 tokens of this model a second
    requests = run(CONTINUOUS, [(0, 4000, 3), (0, 5000, 3)], model="llama-3.1-8b", fleet=fleet).requests
    assert requests.first_token_s.tolist() == [1, 1]
    assert requests.why_transfer_s.tolist() == pytest.approx([4, 9])
    assert requests.max_itl_ms.tolist() == pytest.approx([5000, 10_000])
    assert requests.blocker_id.fillna(-1).tolist() == [-1, 0]


def test_a_decode_replica_short_of_memory_still_computes_no_prompt():
    result = run(CONTINUOUS, [(0, 16, 40)] * 3, kv_cache={"num_blocks": 6}, fleet=SPLIT)
    assert result.summary["preemptions"] > 0
    assert result.replicas.prefill_tokens.tolist() == [48, 0]


def test_a_prefill_replica_holds_kv_until_the_decode_replica_has_room():
    kv_cache = {"num_blocks": 100, "block_size": 1}
    requests = run(CONTINUOUS, [(0, 60, 11), (2, 60, 2), (4, 60, 1)], kv_cache=kv_cache, fleet=SPLIT).requests
    assert requests.why_queue_decode_s.tolist() == [0, 8, 0]
    assert (requests.why_queue_kv_s[2], requests.blocker_id[2], requests.blocker_id[1]) == (7, 1, 0)


@pytest.mark.parametrize(
    ("policy", "fleet", "message"),
    [
        (CONTINUOUS, {**SPLIT, "decode": {"replicas": 0}}, "replicas"),
        (CONTINUOUS, {"replicas": 2, "router": "least_token"}, "least_tokens"),
        ({"kind": "static"}, SPLIT, "lockstep"),
    ],
)
def test_fleets_that_cannot_work_are_refused(policy, fleet, message):
    with pytest.raises(simkit.InputError, match=message):
        run(policy, [(0, 1, 1)], fleet=fleet)


def test_prefix_aware_routing_caches_more_and_still_spreads_the_load(shared_data):
    def routed(router):
        experiment = {
            "model": "llama-3.1-8b",
            "hardware": "h100-sxm",
            "kv_cache": {"enable_prefix_caching": True},
            "workload": {
                "trace": str(shared_data / "traces/mooncake/conversation_trace.jsonl"),
                "num_requests": 2500,
            },
            "fleet": {"replicas": 8, "router": router},
            "policies": {"p": {"kind": "chunked_prefill"}},
        }
        return simkit.run(experiment).runs["p"]

    aware = routed("prefix_aware")
    assert aware.summary["cached_tokens"] > 1.5 * routed("round_robin").summary["cached_tokens"]
    assert np.all(aware.replicas.requests.between(2500 / 16, 2500 / 4))
