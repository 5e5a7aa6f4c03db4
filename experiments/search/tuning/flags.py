"""A run's settings as the real engine takes them."""

import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

from simkit.core.errors import InputError
from simkit.core.markers import Flag, Search, declared
from simkit.core.pool import Pool
from simkit.core.scenario import Scenario
from simkit.core.specs.dtypes import UNQUANTIZED, short_name
from simkit.core.specs.huggingface.hub import is_hub_id
from simkit.core.specs.loading import config_file, load_model
from simkit.core.specs.nodes import Nodes
from simkit.core.state.kv.settings import SIZE_KEYS, KVSettings
from simkit.experiments.config.facts import roles
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.servers.command import dialect_of
from simkit.experiments.config.servers.dialect import DRAFTER, MODEL, SIZES, Dialect, Printing, Values
from simkit.experiments.config.settings import FleetSettings
from simkit.experiments.config.tree import ABSENT, get, put, show

_ONLY_MODELLED = (
    "This shows only the flags that simkit models. Copy them into your own command, and keep the rest of it."
)


class Flags(NamedTuple):
    role: str
    """The pool that they are for, in a fleet that has two."""
    title: str
    text: str
    left_over: list[str]
    """The settings that the flags leave out."""
    remarks: list[str]
    """What else it takes to start the servers that were simulated."""


def engine_flags(run: PlannedRun) -> Iterator[Flags]:
    scenario = run.scenario()
    for role, pool in zip(roles(scenario), scenario.pools, strict=True):
        # Not inherited: no real engine is known to behave like a subclass.
        if vars(type(pool.policy)).get("launch_command") is not None:
            dialect = dialect_of(type(pool.policy))
            printing = Printing(_settings(run, pool, dialect), pool, role)
            dialect.write(printing)
            start = dialect.command.start.replace(MODEL, _hub_id(run, ("model", "name")) or MODEL)
            text, left_over = _command(start, printing, dialect)
            remarks = [*printing.remarks, *_remarks(printing, dialect)]
            if pool.replicas > 1:
                remarks.append(f"Start {pool.replicas:,} of these, behind {_router(run, scenario)}.")
            if run.is_twin:
                remarks.append(_ONLY_MODELLED)
            yield Flags(role, dialect.command.title, text, left_over, remarks)


def _settings(run: PlannedRun, pool: Pool, dialect: Dialect) -> Values:
    """The options that are searched, and whatever else was chosen. The rest is left to the engine."""
    policy, deployment = pool.policy, pool.deployment
    named = {*declared(type(policy), Search), *policy.model_dump(by_alias=True, exclude_unset=True)}
    options = {name: value for name, value in policy.model_dump(by_alias=True).items() if name in named}
    given = {
        **_kv_settings(run, pool, dialect),
        **{name: value for name, value in options.items() if value is not None},
        "max_model_len": run.settings.get("max_model_len"),
        **_formats(run, dialect),
        **{name: size for name in SIZES if (size := getattr(deployment, name)) > 1},
    }
    for name in dialect.command.always:
        given[name] = getattr(deployment if hasattr(deployment, name) else pool.kv_cache, name)
    if (speculation := deployment.speculation) is not None:
        given["method"], given["num_speculative_tokens"] = speculation.method, speculation.num_drafts
        if speculation.method != "mtp":
            given["drafter"] = _hub_id(run, ("speculative", "model", "name"))
    return {name: value for name, value in given.items() if value is not None and value is not ABSENT}


def _kv_settings(run: PlannedRun, pool: Pool, dialect: Dialect) -> Values:
    """Those that hold, under the names of the engine's options for them."""
    overruled, options = set(pool.policy.kv_options()), dialect.options_by_kv_key
    if overruled & set(SIZE_KEYS):
        overruled |= set(SIZE_KEYS)
    found: Values = {}
    for key, value in (run.settings.get("kv_cache") or {}).items():
        if key in overruled or value is None:
            continue
        if key in SIZE_KEYS and key not in options and "num_tokens" in options:
            key, value = "num_tokens", pool.kv_capacity_tokens
        default = pool.policy.kv_defaults.get(key, KVSettings.model_fields[key].default)
        if value != default or key in pool.policy.kv_defaults.keys() & {*options, *dialect.flags}:
            found[options.get(key, key)] = value
    return found


def _formats(run: PlannedRun, dialect: Dialect) -> Values:
    dtype, kv_dtype = (short_name(get(run.settings, ("model", key))) for key in ("dtype", "kv_cache_dtype"))
    found = {} if kv_dtype == "auto" else {"kv_cache_dtype": kv_dtype}
    if dtype in (ABSENT, "auto"):
        return found
    if "dtype" in dialect.flags and not dialect.flags["dtype"].values:
        return {"dtype": dtype} | found
    own = _checkpoint_dtype(run)
    if own not in UNQUANTIZED:  # No flag changes the format of a quantised checkpoint.
        return {"weights": None if own == dtype else dtype} | found
    is_online = dtype in dialect.flags.get("quantization", Flag()).values
    return {"dtype" if dtype in UNQUANTIZED else "quantization" if is_online else "weights": dtype} | found


def _checkpoint_dtype(run: PlannedRun) -> str:
    try:
        return load_model(get(run.settings, ("model", "name")), run.folder).dtype
    except InputError:  # Its format is not modelled, which is why the experiment names another.
        return "unknown"


def _hub_id(run: PlannedRun, key: tuple[str, ...]) -> str | None:
    """A preset or a config stands for any of several checkpoints."""
    name = get(run.settings, key)
    is_id = isinstance(name, str) and is_hub_id(name) and "@" not in name
    return name if is_id and not config_file(name, run.folder) else None


def _command(start: str, printing: Printing, dialect: Dialect) -> tuple[str, list[str]]:
    defaults = {field.alias or name: field.default for name, field in dialect.policy.model_fields.items()}
    before, words, left_over = [], [start], []
    keys: Values = {}
    for name, value in printing.values.items():
        flag, default = dialect.flags.get(name), defaults.get(name, ABSENT)
        said = flag.values.get(value) if flag and flag.values else value
        if flag and flag.key and said is not None:
            keys = keys if value == default else put(keys, tuple(flag.key.split(".")), said)
        elif flag and flag.variable and said is not None:
            before.append(f"{flag.variable}={shlex.quote(str(said))}")
        elif flag and (word := _spell(flag, name, said, dialect.command.has_negations)):
            words.append(word)
        elif value != default and not (flag and value is False and default is not True):
            left_over.append(f"{'dtype' if name == 'weights' else name}={show(value)}")
    if keys:
        first, last = dialect.spell_keys(keys, printing.role)
        before, words = first + before, words + last
    return " ".join(before + words).strip(), left_over


def _spell(flag: Flag, setting: str, value: Any, has_negations: bool) -> str:
    """Empty if the flag has no words for this value."""
    name = flag.name_for(setting)
    if value is None or isinstance(value, bool):
        off = flag.off or name.replace("--", "--no-", 1) * has_negations
        return "" if value is None else name if value else off
    values = value if isinstance(value, list) else [value]
    text = shlex.join(str(each if flag.scale == 1 else round(each * flag.scale)) for each in values)
    return text and (name.replace("{}", text) if "{}" in name else f"{name} {text}")


def _remarks(printing: Printing, dialect: Dialect) -> Iterator[str]:
    values, deployment = printing.values, printing.pool.deployment
    if "weights" in values:
        yield f"The model must be a checkpoint in {values['weights']}."
    if values.get("drafter") == DRAFTER:
        yield f"{DRAFTER} stands for the drafter's checkpoint."
    nodes = Nodes.of(deployment, deployment.gpu, deployment.num_gpus).count if deployment.gpu else 1
    if nodes > 1 and dialect.nodes_remark:
        yield f"A replica spans {nodes} nodes: {dialect.nodes_remark}."
    if printing.role == "decode" and dialect.proxy:
        yield f"Give each server its own ports, and send requests through {dialect.proxy}."
    elif printing.role == "decode":
        yield "These commands start whole servers: simkit knows no flags that make separate pools of them."


def _router(run: PlannedRun, scenario: Scenario) -> str:
    kind = get(run.settings, ("fleet", "router", "kind"))
    name = FleetSettings().router if kind is ABSENT else getattr(kind, "__name__", kind)
    options = scenario.router.model_dump(exclude_defaults=True) if scenario.router else {}
    if scenario.session_affinity:
        options["session_affinity"] = True
    words = ", ".join(f"{key}={show(value)}" for key, value in options.items())
    return f"a {name} router{words and f' ({words})'}"
