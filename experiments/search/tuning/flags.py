"""A run's settings as the real engine takes them."""

import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

from simkit.core.markers import Flag, Search, declared
from simkit.core.pool import Pool
from simkit.core.specs.dtypes import short_name
from simkit.experiments.config.facts import roles
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.tree import ABSENT, get, show


class Flags(NamedTuple):
    role: str
    """The pool that they are for, in a fleet that has two."""
    title: str
    text: str
    left_over: list[str]
    """The settings that the flags leave out."""


def engine_flags(run: PlannedRun) -> Iterator[Flags]:
    scenario = run.scenario()
    for role, pool in zip(roles(scenario), scenario.pools, strict=True):
        kind = type(pool.policy)
        # Not inherited: no real engine is known to behave like a subclass.
        if (command := vars(kind).get("launch_command")) is None:
            continue
        flags = {**command.flags, **declared(kind, Flag)}
        defaults = {field.alias or name: field.default for name, field in kind.model_fields.items()}
        words, left_over = [command.start], []
        for name, value in _settings(run, pool).items():
            default = defaults.get(name, ABSENT)
            is_off_unless_named = name in flags and value is False and default is not True
            if name in flags and (word := _spell(flags[name], name, value, command.has_negations)):
                words.append(word)
            elif value != default and not is_off_unless_named:
                left_over.append(f"{name}={show(value)}")
        yield Flags(role, command.title, " ".join(words).lstrip(), left_over)


def _settings(run: PlannedRun, pool: Pool) -> dict[str, Any]:
    """The options that are searched, and whatever else was chosen. The rest is left to the engine."""
    policy = pool.policy
    named = {*declared(type(policy), Search), *policy.model_dump(by_alias=True, exclude_unset=True)}
    given = {
        **(run.settings.get("kv_cache") or {}),
        **{name: value for name, value in policy.model_dump(by_alias=True).items() if name in named},
        "max_model_len": run.settings.get("max_model_len"),
        **{name: short_name(get(run.settings, ("model", name))) for name in ("dtype", "kv_cache_dtype")},
    }
    for name in (f"{kind}_parallel_size" for kind in ("tensor", "pipeline", "data", "expert")):
        if (size := getattr(pool.deployment, name)) > 1:
            given[name] = size
    if (speculation := pool.deployment.speculation) is not None:
        given["speculative"] = {
            "method": speculation.method,
            "num_speculative_tokens": speculation.num_drafts,
        }
    return {name: value for name, value in given.items() if value is not None and value is not ABSENT}


def _spell(flag: Flag, setting: str, value: Any, has_negations: bool) -> str:
    """Empty if the flag has no words for this value."""
    name = flag.name_for(setting)
    if flag.values:
        if (value := flag.values.get(value)) is None:
            return ""
    elif isinstance(value, bool):
        return name if value else name.replace("--", "--no-", 1) if has_negations else ""
    values = value if isinstance(value, list) else [value]
    text = shlex.join(str(each if flag.scale == 1 else round(each * flag.scale)) for each in values)
    return text and (name.replace("{}", text) if "{}" in name else f"{name} {text}")
