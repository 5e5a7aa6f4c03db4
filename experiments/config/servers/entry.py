"""An entry's `server`, as the keys that it stands for."""

import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from math import ceil
from pathlib import Path
from typing import NamedTuple

from simkit.core.errors import InputError, Key
from simkit.core.policy import Policy
from simkit.core.specs.cache import cache_shape
from simkit.core.specs.gpu import GIB
from simkit.core.specs.loading import HardwareSettings, load_model
from simkit.core.specs.model import Model
from simkit.core.state.kv.settings import SIZE_KEYS, KVSettings
from simkit.experiments.config.servers import models
from simkit.experiments.config.servers.command import dialect_of, read_command
from simkit.experiments.config.servers.dialect import SIZES, Server
from simkit.experiments.config.servers.vllm_log import is_log, read_log
from simkit.experiments.config.tree import (
    ABSENT,
    Tree,
    dotted,
    expand,
    get,
    is_within,
    leaves,
    merge,
    put,
    show,
)
from simkit.policies import POLICIES
from simkit.policies.engines.vllm_releases import LATEST, counts_longest_requests, release

_DECIDE_THE_POOL: tuple[Key, ...] = (
    *(("hardware", size) for size in SIZES),
    *(("model", "dtype"), ("model", "kv_cache_dtype")),
    *(("speculative", "method"), ("speculative", "model")),
    *(("gpu_memory_utilization",), ("kv_cache", "gpu_memory_utilization")),
)
_MOST_NAMED = 20


class Expansion(NamedTuple):
    entry: Tree
    flags: dict[Key, str]
    """The flag behind each key that the server gave."""
    notes: list[str]


@contextmanager
def _at_server() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise (error if error.key or error.place else error.under("server")) from error.__cause__


@_at_server()
def read_server(setting: object, folder: Path) -> Server:
    if isinstance(setting, list) and not any(isinstance(word, dict | list) for word in setting):
        setting = shlex.join(map(show, setting))
    if isinstance(setting, str):
        if is_log(setting):
            raise InputError("this is a log. Save it as a file, and write {log: FILE}.")
        return read_command(setting, folder)
    if isinstance(setting, dict) and list(setting) == ["log"] and isinstance(setting["log"], str):
        return read_log(folder / os.path.expanduser(setting["log"]))
    raise InputError("give a launch command as text, or {log: FILE}. If it holds a colon, start it with `|`.")


def expand_entry(entry: Tree, experiment: Tree, varied: Iterable[Key], folder: Path) -> Expansion:
    """`varied` has the keys that are swept or tuned. Errors' keys are relative to the entry."""
    own = {key: value for key, value in entry.items() if key != "server"}
    server = read_server(entry["server"], folder)
    with _at_server():
        given, model = _settings(server, own, experiment, folder)
    policy = POLICIES.find(server.kind)
    if own.get("kind", server.kind) != server.kind:
        given = _for_other_kind(given, server, own["kind"], folder)
    _drop_overruled(given, own, policy)
    if server.logged_tokens is not None:
        given = _with_logged_pool(given, own, list(varied), server, model)
    if any(get(given, ("kv_cache", key)) is not ABSENT for key in SIZE_KEYS):
        sized = [key for key in SIZE_KEYS if get(experiment, ("kv_cache", key)) is not ABSENT]
        given["kv_cache"] = dict.fromkeys(sized) | given["kv_cache"]

    for key, value in leaves(given):
        is_same = (shared := get(experiment, key)) in (ABSENT, None, value) or key == ("model", "name")
        if not is_same and value is not None and get(own, key) is ABSENT:
            server.notes.append(f"The server sets {dotted(key)} to {show(value)}, not {show(shared)}.")
    if names := list(dict.fromkeys(server.left_out)):
        more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
        server.notes.append(
            f"Not simulated, of the server's settings: {', '.join(names[:_MOST_NAMED])}{more}."
        )
    flags = {key: server.written.get(str(key[-1]), "") for key, _ in leaves(given) if get(own, key) is ABSENT}
    return Expansion(merge(given, own), flags, server.notes)


def _settings(server: Server, own: Tree, experiment: Tree, folder: Path) -> tuple[Tree, Model]:
    shared_name, own_name = (get(tree, ("model", "name")) for tree in (experiment, own))
    if own_name is ABSENT:
        name = models.model_name(server, folder, shared_name is not ABSENT and shared_name)
    else:
        name = None
        server.values = {k: v for k, v in server.values.items() if k not in ("model", "revision")}
        server.values.pop("served_model_name", None)
    named = {"name": name} if name else {}
    setting = merge(merge(expand("model", experiment.get("model")), named), own.get("model") or {}, "model")
    try:
        model = load_model(setting, folder)
    except InputError as error:
        if name and error.key in ((), ("name",)):
            mend = f"Or set model, beside server.{models.stand_in(name)}"
            raise models.UnknownModel(f"{error.message} {mend}") from None
        raise error.under("model") from None
    has_drafter = any(get(tree, ("speculative", "model")) is not ABSENT for tree in (own, experiment))
    sections = {
        "model": named | models.formats(server, model),
        "speculative": models.speculation(server, folder, has_drafter),
    }
    values, options = server.values, POLICIES.find(server.kind).model_fields
    if model.experts is None:
        values.pop("expert_parallel_size", None)
    for section, keys in (
        ("hardware", HardwareSettings.model_fields),
        ("kv_cache", KVSettings.model_fields),
        ("fleet", ("replicas", "router")),
    ):
        sections[section] = {key: values.pop(key) for key in keys if key in values and key not in options}
    return {"kind": server.kind, **values, **{name: keys for name, keys in sections.items() if keys}}, model


def _for_other_kind(given: Tree, server: Server, kind: object, folder: Path) -> Tree:
    """The entry's own kind takes those of the server's options that it has too."""
    try:
        theirs = POLICIES.find(kind, folder).model_fields
    except InputError as error:
        raise error.under(*(() if error.key else ("kind",))) from error.__cause__
    dialect = dialect_of(POLICIES.find(server.kind))
    kv_keys = getattr(dialect.policy, "kv_names", {})
    for name in [name for name in given if name in dialect.policy.model_fields and name not in theirs]:
        if name in kv_keys:
            given = put(given, ("kv_cache", kv_keys[name]), given[name])
        elif name in server.written:
            server.left_out.append(server.written[name])
        given = put(given, (name,), ABSENT)
    return given


def _drop_overruled(given: Tree, own: Tree, policy: type[Policy]) -> None:
    """An option beats the `kv_cache` key that it sets, but the entry's own keys must beat the server's."""
    keys = set(own["kv_cache"]) if isinstance(own.get("kv_cache"), dict) else set()
    options = dialect_of(policy).options_by_kv_key
    if keys & set(SIZE_KEYS) or any(options.get(key) in own for key in SIZE_KEYS):
        keys |= set(SIZE_KEYS)
    for key in keys & options.keys():
        given.pop(options[key], None)


def _with_logged_pool(given: Tree, own: Tree, varied: list[Key], server: Server, model: Model) -> Tree:
    sizing_options = ("num_gpu_blocks_override", "kv_cache_memory_bytes")
    if any(get(own, ("kv_cache", key)) is not ABSENT for key in SIZE_KEYS) or own.keys() & sizing_options:
        return given
    for key in (*_DECIDE_THE_POOL, ("hardware", "gpu"), ("model", "name")):
        logged = 1 if key[-1] in SIZES and get(given, key) is ABSENT else get(given, key)
        is_changed = key in _DECIDE_THE_POOL and get(own, key) not in (ABSENT, logged)
        if is_changed or any(is_within(key, other) for other in varied):
            server.notes.append(
                f"The log's KV pool does not hold for another {dotted(key)}, so it is derived."
            )
            return given
    if size := _logged_size(given, server, model.with_dtypes(**_dtypes(given))):
        given = {key: value for key, value in given.items() if key not in sizing_options}
        return put(given, ("kv_cache", size[0]), size[1])  # type: ignore[no-any-return]
    if not given.keys() & sizing_options:
        server.notes.append(
            "For this model the KV pool needs the line `Available KV cache memory`. It is derived."
        )
    return given


def _logged_size(given: Tree, server: Server, model: Model) -> tuple[str, int] | None:
    """The logged tokens are exact, but they are the pool only where every layer keeps every token."""
    tokens, version, context = (
        server.logged_tokens or 0,
        given.get("version", LATEST),
        given.get("max_model_len"),
    )
    block_size, tp = (
        given.get("block_size") or release(version).block_size,
        get(given, ("hardware", SIZES[0])),
    )
    if type(block_size) is not int or block_size < 1:
        return None
    cache = cache_shape(
        model, tp if type(tp) is int and model.can_split(tp) else 1, block_size, pads_pages=True
    )
    if not (cache.window or cache.state_bytes):
        if counts_longest_requests(version) and type(context) is int and context % block_size:
            tokens = round(tokens / context * ceil(context / block_size)) * block_size
        return "num_tokens", tokens
    if server.logged_gib is None:
        is_exact = not (cache.state_bytes or counts_longest_requests(version))
        return ("num_tokens", tokens) if is_exact else None
    # The logged GiB are rounded. Where the tokens come to the same, they give the further digits.
    by_tokens = tokens // cache.block_size * cache.block_bytes
    is_same = abs(by_tokens / GIB - server.logged_gib) < 0.01
    return "memory_bytes", by_tokens if is_same else round(server.logged_gib * GIB)


def _dtypes(given: Tree) -> dict[str, str]:
    return {key: value for key, value in given.get("model", {}).items() if key != "name"}
