"""`vllm` against a plain block-by-block scheduler, on random cases that mix its features."""

import json
import random
from dataclasses import replace
from typing import ClassVar

import numpy as np
import pytest

from simkit.core.clock import PS_PER_S
from simkit.core.deployment import Deployment
from simkit.core.fleet.fleet import Fleet
from simkit.core.pool import build_pool
from simkit.core.scenario import Scenario
from simkit.core.workload import Workload
from simkit.cost_models.linear import Linear
from simkit.policies.engines.vllm import VLLM
from tests.helpers import run
from tests.policies.test_vllm_recordings import RECORDINGS
from tests.policies.vllm_reference import reference


def random_case(seed):
    draw = random.Random(seed)
    pick, between = draw.choice, draw.randint
    block_size, context, hashed = pick([1, 2, 4, 4, 8]), pick([12, 24, 48]), pick([2, 3, 4, 8])
    is_chunked, seats = draw.random() < 0.8, pick([1, 2, 3, 4, 8, 8])
    settings = {
        "max_num_seqs": seats,
        "max_num_batched_tokens": (seats if is_chunked else context) + pick([0, 1, 3, 8, 30]),
        "enable_chunked_prefill": is_chunked,
        "long_prefill_token_threshold": pick([0, 0, 1, 2, 3, 8]),
        "policy": pick(["fcfs", "priority"]),
        "block_size": block_size,
        "num_blocks": -(-context // block_size) + pick([0, 0, 1, 4, 12, 30]) // block_size,
        "enable_prefix_caching": draw.random() < 0.75,
        "max_model_len": context,
        "hash_block_size": hashed,
        "scheduler_reserve_full_isl": draw.random() < 0.6,
        "watermark": pick([0.0, 0.0, 0.1, 0.3]),
        "async_scheduling": draw.random() < 0.6,
    }
    longest_prompt, longest_output = pick([context // 4, context // 2, context - 1]), pick([2, 6, 16, 30])
    gaps, branching, slack = pick([[0], [0, 0, 0.5, 1], [0, 1, 2.25, 7]]), pick([0.05, 0.3]), pick([0, 0, 2])
    requests, time = [], 0.0
    for id in range(between(2, 10)):
        prompt, output = between(1, longest_prompt), between(1, longest_output)
        row = {"id": id, "arrival_s": time, "prompt_tokens": prompt, "output_tokens": output}
        row |= {"max_tokens": output + between(0, slack), "priority": between(0, 2)}
        if draw.random() < 0.85:
            row["hash_ids"] = [int(draw.random() < branching) for _ in range(-(-prompt // hashed))]
        requests.append(row)
        time += pick(gaps)
    return {"settings": settings, "requests": requests}


def simulated(case):
    """simkit's plans, and its outcomes stepped and leaping. Skips the tables, which would take most time."""
    scenario = scenario_of(case)
    Watched.plans.clear()
    stepped, plans = outcomes_of(replace(scenario, leap=False)), list(Watched.plans)
    return stepped, plans, outcomes_of(scenario)


class Watched(VLLM):
    plans: ClassVar[list] = []

    def plan(self, step):
        super().plan(step)
        grants = [[request.id, step.granted(request)] for request in step.running if step.granted(request)]
        if grants or step.preempted:
            self.plans.append((grants, [request.id for request in step.preempted]))


def scenario_of(case):
    settings, rows = dict(case["settings"]), case["requests"]
    kv_cache = {key: settings.pop(key) for key in ("block_size", "num_blocks", "enable_prefix_caching")}
    columns = ("arrival_s", "prompt_tokens", "output_tokens", "max_tokens", "priority")
    workload = Workload(
        **{key: np.array([row[key] for row in rows]) for key in columns},
        max_tokens_rule="given",
        hash_ids=[row.get("hash_ids") for row in rows],
        hash_block_size=settings.pop("hash_block_size"),
    )
    deployment = Deployment(max_model_len=settings.pop("max_model_len"))
    policy = Watched.parse({"scheduling_policy": settings.pop("policy"), **settings})
    return Scenario(workload, (build_pool(policy, Linear.parse({"step_ms": 1000}), deployment, kv_cache),))


def outcomes_of(scenario):
    table = Fleet(scenario).run()[0].table
    return [
        {
            "id": id,
            "first_token_s": table.first_token[id] / PS_PER_S,
            "finish_s": table.finish[id] / PS_PER_S,
            "preemptions": table.preemptions[id],
            "cached_tokens": table.cached_tokens[id],
        }
        for id in range(len(scenario.workload))
    ]


def check(case):
    steps, outcomes = reference(case)
    stepped, plans, leapt = simulated(case)
    assert plans == [(step["scheduled"], step["preempted"]) for step in steps], "plans"
    assert stepped == outcomes, "outcomes"
    assert leapt == outcomes, "outcomes when leaping"


def test_the_reference_reproduces_every_recording():
    for path in RECORDINGS:
        recording = json.loads(path.read_text())
        assert reference(recording) == (recording["steps"], recording["outcomes"]), path.stem


@pytest.mark.parametrize("first_seed", range(0, 250, 50))
def test_random_cases_match_the_reference(first_seed):
    for seed in range(first_seed, first_seed + 50):
        check(random_case(seed))


def test_the_block_that_a_wasted_decode_completes_is_not_cached():
    # Request 1's block is freed unlabelled, so request 2 takes it, and both of request 0's blocks survive.
    requests = [
        (0, 4, 1, {"max_tokens": 1, "hash_ids": [1]}),
        (5, 1, 1, {"max_tokens": 2}),
        (10, 1, 1, {"max_tokens": 1}),
        (15, 5, 1, {"max_tokens": 1, "hash_ids": [1, 2]}),
    ]
    result = run(
        {"kind": "vllm"}, requests, {"hash_block_size": 4}, kv_cache={"block_size": 2, "num_blocks": 3}
    )
    assert result.requests.cached_tokens.tolist() == [0, 0, 0, 4]
