"""The experiment with its defaults written out, so that it gives the same runs wherever it is kept."""

import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from simkit.core.errors import Key
from simkit.core.options import Options
from simkit.core.pool import Pool
from simkit.core.scenario import Scenario
from simkit.cost_models.default import default_cost_model
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.settings import ENTRY_KEYS, FORMAT_VERSION, ExperimentSettings
from simkit.experiments.config.source import Source, plain
from simkit.experiments.config.sweep import Axis
from simkit.experiments.config.tree import ABSENT, Tree, get, is_within, leaves, put

Defaults = dict[Key, Any]

_ORDER = (
    "format_version",
    "name",
    "base_dir",
    "model",
    "hardware",
    "max_model_len",
    "cost_model",
    "kv_cache",
    "speculative",
    "front_end",
    "fleet",
    "workload",
)


def settled(run: PlannedRun, scenario: Scenario) -> Defaults:
    """The values that a run turned out to have, where its pools agree."""
    values = _agreed(dict(leaves(_pool_settings(pool, run.settings))) for pool in scenario.pools)
    if any(
        get(run.settings, ("fleet", role, "policy", "kind")) is not ABSENT for role in ("prefill", "decode")
    ):
        values = {key: value for key, value in values.items() if key[0] != "policy"}
    if run.settings.get("fleet") and scenario.router is not None:
        kind = get(run.settings, ("fleet", "router", "kind"))
        router = {"kind": "round_robin" if kind is ABSENT else kind, **_dump(scenario.router)}
        values |= leaves({"fleet": {"router": router, "session_affinity": scenario.session_affinity}})
    for index, disturbance in enumerate(scenario.disturbances):
        values |= leaves(_dump(disturbance), ("disturbances", index))
    if not isinstance(run.settings["workload"].get("arrivals"), str):
        values |= leaves(_dump(run.workload_settings().arrivals), ("workload", "arrivals"))
    return values


def resolve(
    name: str, source: Source, axes: list[Axis], runs: list[PlannedRun], defaults: Mapping[str, Defaults]
) -> Tree:
    """A default is written at the top if every run has it, and else in each entry whose runs all have it."""
    experiment = source.settings | {
        "format_version": FORMAT_VERSION,
        "name": name,
        "base_dir": os.path.abspath(source.base_dir),
    }
    experiment.pop("option_roles", None)  # The policies may have changed since these were written.
    swept = {target for axis in axes for target in axis.targets.values()}
    shared = {key: value for key, value in _agreed(defaults.values()).items() if key[0] != "policy"}
    shared |= {
        (key,): ExperimentSettings.model_fields[key].default
        for key in ("warmup_s", "seed", "repeats", "leap")
    }
    for key, value in shared.items():
        experiment = _fill(experiment, key, value, swept)
    for label in source.settings["policies"]:
        for key, value in _agreed(defaults[run.label] for run in runs if run.policy == label).items():
            is_given = key in shared or get(source.settings, key) is not ABSENT
            if not is_given and key[0] in ("policy", *ENTRY_KEYS) and not _is_swept(key, swept):
                experiment = _fill(experiment, ("policies", label, *key[key[0] == "policy" :]), value, swept)
    ordered = {key: experiment[key] for key in _ORDER if key in experiment} | experiment
    named: Tree = name_classes(ordered)
    return named


def _pool_settings(pool: Pool, given: Tree) -> Tree:
    deployment = pool.deployment
    kind = get(given, ("cost_model", "kind"))
    cost_model = default_cost_model(deployment) if kind is ABSENT else {"kind": kind}
    settings = {
        "policy": _dump(pool.policy, exclude_none=False),
        "kv_cache": {
            key: value for key, value in _dump(pool.kv_cache).items() if value or key != "offload_gib"
        },
        "cost_model": cost_model | _dump(pool.cost_model),
        "max_model_len": deployment.max_model_len,
        "hardware": {"tensor_parallel_size": deployment.tensor_parallel_size}
        if given.get("hardware")
        else None,
    }
    return {key: value for key, value in settings.items() if value}


def _dump(options: Options, exclude_none: bool = True) -> Tree:
    try:
        values: Tree = plain(options.model_dump(mode="json", by_alias=True, exclude_none=exclude_none))
        options.parse(values)
    except ValueError:
        return {}  # A plug-in's defaults need not be anything that a file could say.
    return values


def _agreed(each: Iterable[Defaults]) -> Defaults:
    first, *others = each
    agreed = {key: value for key, value in first.items() if all(o.get(key, ABSENT) == value for o in others)}
    # Options mean nothing without their kind, where kinds differ.
    kinds = {other.get(("cost_model", "kind")) for other in (first, *others)}
    return {key: value for key, value in agreed.items() if len(kinds) == 1 or key[0] != "cost_model"}


def _fill(experiment: Tree, key: Key, value: object, swept: set[Key]) -> Tree:
    is_free = get(experiment, key) is ABSENT and not _is_swept(key, swept)
    filled: Tree = put(experiment, key, value) if is_free else experiment
    return filled


def _is_swept(key: Key, swept: set[Key]) -> bool:
    return any(is_within(key, target) or is_within(target, key) for target in swept)


def name_classes(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: name_classes(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [name_classes(inner) for inner in value]
    if isinstance(value, type):
        script = (
            getattr(sys.modules["__main__"], "__file__", None) if value.__module__ == "__main__" else None
        )
        return f"{os.path.abspath(script) if script else value.__module__}:{value.__qualname__}"
    return value
