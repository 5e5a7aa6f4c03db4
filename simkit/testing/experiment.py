"""Writes a random case as an experiment."""

import inspect
from collections.abc import Mapping
from typing import Any

import yaml

from simkit.core.scenario import Scenario
from simkit.core.workload import Workload

_COLUMNS = ("arrival_s", "prompt_tokens", "output_tokens", "priority", "deadline_ms", "timeout_s")
_RANKS_AND_STAGES = ("data_parallel_size", "pipeline_parallel_size")


def experiment_of(scenario: Scenario, policy: Mapping[str, object]) -> dict[str, Any]:
    pool = scenario.pools[0]
    deployment, speculation = pool.deployment, pool.deployment.speculation
    settings = {
        "workload": _workload(scenario.workload),
        "policies": {"p": dict(policy)},
        "cost_model": {"kind": "linear", **pool.cost_model.model_dump(exclude_defaults=True)},
        "kv_cache": pool.kv_cache.model_dump(exclude_unset=True),
        "max_model_len": deployment.max_model_len,
        "hardware": {name: size for name in _RANKS_AND_STAGES if (size := getattr(deployment, name)) > 1},
        "speculative": speculation
        and {
            "method": speculation.method,
            "num_speculative_tokens": speculation.num_drafts,
            "acceptance_rate": list(speculation.accepted_shares),
        },
        "disturbances": [each.model_dump(exclude_none=True) for each in scenario.disturbances],
        "seed": scenario.seed,
    }
    return {key: value for key, value in settings.items() if value}


def yaml_of(experiment: Mapping[str, Any]) -> str:
    policy = {key: _plain(value) for key, value in experiment["policies"]["p"].items()}
    settings = {**experiment, "policies": {"p": policy}}
    return yaml.safe_dump(settings, sort_keys=False, default_flow_style=None, width=200)


def _plain(value: Any) -> object:
    if isinstance(value, type):
        file = getattr(inspect.getmodule(value), "__file__", None)
        return f"{file or 'my_policy.py'}:{value.__name__}"
    return value if isinstance(value, str | int | float | list | dict | None) else repr(value)


def _workload(workload: Workload) -> dict[str, Any]:
    is_exact = workload.max_tokens_rule == "exact"
    names = [name for name in _COLUMNS if getattr(workload, name) is not None] + ["max_tokens"] * (
        not is_exact
    )
    rows = []
    for id in range(len(workload)):
        row = {name: getattr(workload, name)[id].item() for name in names}
        if workload.hash_ids is not None and (hash_ids := workload.hash_ids[id]):
            row["hash_ids"] = list(hash_ids[: -(-row["prompt_tokens"] // workload.hash_block_size)])
        rows.append({**row, "class": workload.class_of(id), **workload.extra_of(id)})
    settings = {
        "max_tokens": is_exact and "exact",
        "hash_block_size": workload.hash_ids and workload.hash_block_size,
        "arrivals": workload.concurrency and {"kind": "closed_loop", "concurrency": workload.concurrency},
        "extra_columns": list(workload.extra),
        "requests": rows,
    }
    return {key: value for key, value in settings.items() if value}
