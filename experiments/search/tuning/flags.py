"""A run's settings as the real engine takes them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from simkit.core.pool import Pool
from simkit.core.specs.dtypes import short_name
from simkit.experiments.config.facts import roles
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.tree import ABSENT, get, show
from simkit.experiments.search.tuning.kinds import Engine, kind_of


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
        if (engine := kind_of(pool.policy).engine) is None:
            continue
        settings = _settings(run, pool)
        spelled = [name for name, value in settings.items() if _has_flag(engine, name, value)]
        words = [_spell(engine, name, settings[name]) for name in spelled]
        defaults = {name: field.default for name, field in type(pool.policy).model_fields.items()}
        left_over = [
            f"{name}={show(value)}"
            for name, value in settings.items()
            if name not in spelled and value != defaults.get(name, ABSENT)
        ]
        yield Flags(role, engine.title, " ".join(filter(None, [engine.command, *words])), left_over)


def _settings(run: PlannedRun, pool: Pool) -> dict[str, Any]:
    """The kind's main options, and whatever else was chosen. The rest is left to the engine."""
    named = {*kind_of(pool.policy).ranges, *pool.policy.model_fields_set}
    given = {
        **(run.settings.get("kv_cache") or {}),
        **pool.policy.model_dump(include=named),
        "max_model_len": run.settings.get("max_model_len"),
        **{name: short_name(get(run.settings, ("model", name))) for name in ("dtype", "kv_cache_dtype")},
    }
    if pool.deployment.tensor_parallel_size > 1:
        given["tensor_parallel_size"] = pool.deployment.tensor_parallel_size
    return {name: value for name, value in given.items() if value is not None and value is not ABSENT}


def _has_flag(engine: Engine, name: str, value: Any) -> bool:
    """Engines differ in their names for a cache's types, and only that of FP8 is known for each."""
    return name in engine.spelling and (name != "kv_cache_dtype" or value == "fp8")


def _spell(engine: Engine, name: str, value: Any) -> str:
    form = engine.spelling[name]
    if not isinstance(value, bool):
        return form.format(value, us=round(value * 1000) if name.endswith("_ms") else None)
    flag = form.removesuffix(" {}")
    return flag if value else flag.replace("--", "--no-", 1) if engine.has_negations else ""
