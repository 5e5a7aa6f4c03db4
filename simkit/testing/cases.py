"""Small random cases: tight memory, shared prefixes, pauses, impatient clients and long prompts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from simkit.core.deployment import Deployment
from simkit.core.disturbances import Disturbance, MemoryStall, SlowClient, ThermalThrottle, ToolCall
from simkit.core.policy import Policy
from simkit.core.pool import build_pool
from simkit.core.scenario import Scenario
from simkit.core.specs.speculation import Speculation
from simkit.core.workload import Workload
from simkit.cost_models.linear import Linear

_MAX_MODEL_LEN = 256
_LONG_MODEL_LEN = 20_000
_LARGEST_USUAL_BUDGET = 16_384


def random_scenario(policy: Policy, random: np.random.Generator) -> Scenario:
    block_size = _pick(random, 1, 4, 16)
    kv_cache = {"block_size": block_size, "num_blocks": _pick(random, 120, 270, 500, 50_000) // block_size}
    kv_cache |= _pick(
        random, {"enable_prefix_caching": False}, {"enable_prefix_caching": True}, {}, {"kind": "contiguous"}
    )
    # Whole-number times make ties common, and that is where engines go wrong.
    costs = _pick(
        random,
        {"step_ms": 10},
        {
            "step_ms": 5,
            "prefill_token_ms": 0.125,
            "decode_seq_ms": 0.5,
            "kv_token_ms": 0.003,
            "swap_token_ms": 0.1,
        },
    )
    pool = build_pool(policy, Linear.parse(costs), Deployment(max_model_len=_MAX_MODEL_LEN), kv_cache)
    disturbances: list[Disturbance] = [
        SlowClient(share=0.3, tokens_per_s=40, buffer_tokens=_pick(random, 1, 6)),
        ToolCall(share=0.3, duration_ms=70, calls=2, keep_kv=_pick(random, True, False)),
        MemoryStall(every_s=0.3, duration_ms=20),
        ThermalThrottle(slowdown=1.5, start_s=0.1, duration_s=0.2, every_s=0.5),
    ]
    chosen = tuple(disturbance for disturbance in disturbances if random.random() < 0.2)
    return Scenario(_random_workload(random), (pool,), disturbances=chosen, seed=int(random.integers(1000)))


def long_scenario(policy: Policy, random: np.random.Generator) -> Scenario:
    """A few prompts that usual token budgets cut, with replies short enough to keep the case quick."""
    count = int(random.integers(2, 5))
    prompts = random.integers(1, _pick(random, 600, 3000), count)
    prompts[random.integers(count)] = _LARGEST_USUAL_BUDGET + random.integers(1, 1000)
    outputs = random.integers(1, 30, count)
    workload = Workload(
        arrival_s=np.sort(random.integers(0, 40, count)) / 200,
        prompt_tokens=prompts,
        output_tokens=outputs,
        max_tokens=outputs,
        max_tokens_rule="exact",
        priority=random.integers(0, 3, count),
        deadline_ms=random.integers(10, 2000, count).astype(float),
    )
    costs = Linear.parse({"step_ms": 10, "prefill_token_ms": 0.01})
    kv_cache = {"block_size": 16, "num_blocks": 4 * _LONG_MODEL_LEN // 16}
    pool = build_pool(policy, costs, Deployment(max_model_len=_LONG_MODEL_LEN), kv_cache)
    return Scenario(workload, (pool,), seed=int(random.integers(1000)))


def with_labels(
    scenario: Scenario, extra_columns: Mapping[str, Sequence[object]], random: np.random.Generator
) -> Scenario:
    """The requests get classes, and one of each column's values."""
    count = len(scenario.workload)
    names, classes = np.unique(random.choice(["a", "b", "c"], count), return_inverse=True)
    extra = {name: random.choice(np.array(values, object), count) for name, values in extra_columns.items()}
    workload = replace(scenario.workload, class_index=classes, class_names=tuple(names.tolist()), extra=extra)
    return replace(scenario, workload=workload)


def with_serving_mode(scenario: Scenario, random: np.random.Generator) -> Scenario:
    """With speculation, ranks or stages, or as it was."""
    pool = scenario.pools[0]
    mode = _pick(
        random,
        {},
        {"speculation": Speculation("eagle", (0.8, 0.6, 0.3), None)},
        {"data_parallel_size": 2},
        {"pipeline_parallel_size": 2},
    )
    deployment, kv_cache = replace(pool.deployment, **mode), pool.kv_cache.model_dump(exclude_defaults=True)
    return replace(scenario, pools=(build_pool(pool.policy, pool.cost_model, deployment, kv_cache),))


def _random_workload(random: np.random.Generator) -> Workload:
    count = int(random.integers(1, 30))
    prompts = random.integers(1, _pick(random, 8, 60, 150, 280), count)
    outputs = random.integers(1, _pick(random, 3, 30, 120), count)
    rule = _pick(random, "exact", "given")
    return Workload(
        arrival_s=np.sort(random.integers(0, _pick(random, 1, 40, 400), count)) / 200,
        prompt_tokens=prompts,
        output_tokens=outputs,
        max_tokens=outputs if rule == "exact" else np.full(count, _pick(random, 20, 120)),
        max_tokens_rule=rule,
        priority=random.integers(0, 3, count),
        deadline_ms=random.integers(10, 2000, count).astype(float),
        timeout_s=_pick(random, None, None, None, random.integers(1, 200, count) / 200),
        hash_ids=[(random.random(-(-prompt // 8)) < 0.15).astype(int).tolist() for prompt in prompts],
        hash_block_size=8,
        concurrency=_pick(random, None, None, None, 1, 5),
    )


def _pick(random: np.random.Generator, *choices: Any) -> Any:
    return choices[random.integers(len(choices))]
