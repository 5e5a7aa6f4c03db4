"""Turns `policies` and `sweep` into a grid of labelled runs."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path
from typing import Any

from simkit.core.errors import InputError, Key, suggest
from simkit.core.scenario import Scenario
from simkit.experiments.config.entries import run_settings, targets
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.settings import ENTRY_KEYS, MAX_RUNS, ExperimentSettings, SharedSettings
from simkit.experiments.config.tree import ABSENT, Tree, dotted, get, is_within, leaves, put, show, split_key


@dataclass(frozen=True)
class Axis:
    name: str
    """The dotted key, as written."""
    values: list[Any]
    targets: Mapping[str, Key]
    """The key that it sets in the experiment, for each policy that it sweeps."""


def read_axes(experiment: Tree, folder: Path) -> list[Axis]:
    axes = []
    for name, values in (experiment.get("sweep") or {}).items():
        try:
            _check_values(name, values)
            axes.append(Axis(name, values, _targets(split_key(name, experiment), values, experiment, folder)))
        except InputError as error:
            if error.key[:1] == ("policies",) and name.startswith("policy."):
                raise
            raise InputError(error.message, ("sweep", name)) from None
    for first, second in combinations(axes, 2):
        if set(first.targets.items()) & set(second.targets.items()):
            raise InputError(f"{first.name} sweeps the same setting. Remove one.", ("sweep", second.name))
    return axes


def grid(experiment: Tree, axes: list[Axis], repeats: int, folder: Path) -> Iterator[PlannedRun]:
    """Each policy in turn, at every combination of the axes that sweep it. The last axis moves fastest."""
    sweeping = {
        policy: [axis for axis in axes if policy in axis.targets] for policy in experiment["policies"]
    }
    size = repeats * sum(math.prod(len(axis.values) for axis in own) for own in sweeping.values())
    if size > MAX_RUNS:
        message = f"this makes {size:,} runs, past the limit of {MAX_RUNS:,}. Use fewer values or repeats."
        raise InputError(message, ("sweep",) if axes else ("repeats",))
    labels: set[str] = set()
    for policy, own in sweeping.items():
        for values in product(*(axis.values for axis in own)):
            words = (
                f"{_short_name(axis, own)}={show(value)}" for axis, value in zip(own, values, strict=True)
            )
            label = ",".join([policy, *words])
            if label in labels:
                raise InputError(
                    f"two runs would be labelled {label!r}. Rename this one.", ("policies", policy)
                )
            labels.add(label)
            by_name = {axis.name: value for axis, value in zip(own, values, strict=True)}
            yield PlannedRun(label, policy, by_name, _settings_at(experiment, policy, own, by_name), folder)


def check_effect(run: PlannedRun, axes: list[Axis], scenario: Scenario) -> None:
    """Refuse a swept key that an engine's option or the pools overrule: the run's label would be untrue."""
    for key in (axis.targets[run.policy] for axis in axes if run.policy in axis.targets):
        if key[0] == "policies" and key[2:]:
            key = key[2:] if key[2] in ENTRY_KEYS else ("policy", *key[2:])
        is_kv = key[0] == "kv_cache" and key[1:]
        if is_kv and all(key[1] in pool.policy.kv_options() for pool in scenario.pools):
            mend = "Remove that option, or sweep it instead. `simkit list policies` shows which it is."
            raise InputError(f"an option of the policy {run.policy!r} overrules this key. {mend}", key)
        own = [get(run.settings, ("fleet", role, *key)) for role in ("prefill", "decode")]
        if key[0] in ("policy", "hardware") and all(value not in (ABSENT, None) for value in own):
            mend = f"Remove theirs, or sweep fleet.prefill.{dotted(key)} or fleet.decode.{dotted(key)}."
            raise InputError(f"both pools set their own value of this key. {mend}", key)


def origin(key: Key, policy: str, experiment: Tree, axes: list[Axis]) -> Key:
    """Where the user wrote a key of a run's settings: in the sweep, in the policy's entry, or at the top."""
    in_entry: Key = ("policies", policy, *(key[1:] if key[:1] == ("policy",) else key))
    own = sorted(
        (axis for axis in axes if policy in axis.targets), key=lambda axis: -len(axis.targets[policy])
    )
    for axis, candidate in product(own, (in_entry, key)):
        target = axis.targets[policy]
        is_misspelt = is_within(target, candidate) and get(experiment, candidate) is ABSENT
        if is_within(candidate, target) or is_misspelt:
            return ("sweep", axis.name)
    depth = _depth_given(experiment, in_entry) - 2
    is_own = key[:1] == ("policy",) or (depth > 0 and depth >= _depth_given(experiment, key))
    return in_entry if is_own else key


def _depth_given(experiment: Tree, key: Key) -> int:
    return sum(get(experiment, key[: n + 1]) is not ABSENT for n in range(len(key)))


def _check_values(name: str, values: object) -> None:
    if isinstance(values, dict) and values:
        raise InputError(f"give a list of values, under one dotted key such as {name}.{next(iter(values))}.")
    if not isinstance(values, list) or not values:
        raise InputError(f"give a list of one or more values, such as [1, 2, 4], not {show(values):.60}.")
    seen: set[str] = set()
    for text in map(show, values):
        if text in seen:
            raise InputError(f"{text} is in the list twice. Remove one.")
        seen.add(text)


def _targets(key: Key, values: list[Any], experiment: Tree, folder: Path) -> dict[str, Key]:
    policies = experiment["policies"]
    if key[0] == "policy":
        return targets(key, experiment, folder)
    if key[0] == "policies" and key[1:]:
        if key[1] not in policies:
            raise InputError(f"no policy has the label {key[1]!r}. {suggest(str(key[1]), policies)}")
        return {str(key[1]): key}
    if key[0] in ExperimentSettings.model_fields and key[0] not in SharedSettings.model_fields:
        raise InputError(f"{key[0]} belongs to the whole experiment, and cannot be swept. Remove this key.")
    if key[0] not in SharedSettings.model_fields:
        raise InputError(f"unknown key {key[0]!r}. {_whole_key(key, experiment)}")
    swept = {policy: key for policy in policies if not _is_overruled(key, values, experiment, policy)}
    if not swept:
        raise InputError(
            f"every policy sets its own {dotted(key)}. Remove theirs, or sweep policy.{dotted(key)}."
        )
    return swept


def _whole_key(key: Key, experiment: Tree) -> str:
    """The mend for a key that starts wrongly. It may be the end of one that the experiment has."""
    shared = {name: value for name, value in experiment.items() if name in SharedSettings.model_fields}
    if whole := next((given for given, _ in leaves(shared) if given[-len(key) :] == key), None):
        return f"Write it in full: {dotted(whole)}."
    mend = suggest(str(key[0]), [*SharedSettings.model_fields, "policy", "policies"])
    return f"{mend} For a policy's option, write policy.{key[-1]}."


def _is_overruled(key: Key, values: list[Any], experiment: Tree, policy: str) -> bool:
    """Whether the policy's own settings hide the swept ones, so that its runs would differ only in label."""
    if key[0] not in experiment["policies"][policy]:
        return False
    probes = values if len(values) > 1 else [*values, "another value"]
    first, *others = (run_settings(put(experiment, key, value), policy) for value in probes)
    return all(other == first for other in others)


def _short_name(axis: Axis, axes: list[Axis]) -> str:
    """The shortest ending of the key that no other axis shares."""
    parts = axis.name.split(".")
    endings = (".".join(parts[-n:]) for n in range(1, len(parts)))
    others = [f".{other.name}" for other in axes if other is not axis]
    distinct = (
        end for end in endings if not end.isdecimal() and not any(o.endswith(f".{end}") for o in others)
    )
    return next(distinct, axis.name)


def _settings_at(experiment: Tree, policy: str, axes: list[Axis], values: Mapping[str, Any]) -> Tree:
    # Whole sections go first, so that an axis within one is not overwritten.
    for axis in sorted(axes, key=lambda axis: len(axis.targets[policy])):
        try:
            experiment = put(experiment, axis.targets[policy], values[axis.name])
        except InputError as error:
            raise InputError(str(error), ("sweep", axis.name)) from None
    return run_settings(experiment, policy)
