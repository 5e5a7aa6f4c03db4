"""Nested settings, addressed by key paths. Nothing here changes its arguments, so runs can share parts."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from simkit.core.errors import InputError, Key
from simkit.experiments.config.yaml_text import MAX_DEPTH

Tree = dict[str, Any]

ABSENT: Any = object()
_SHORTHANDS = {"model": "name", "hardware": "gpu", "cost_model": "kind", "router": "kind"}
"""`model: NAME` is short for `model: {name: NAME}`, and so on."""


def split_key(text: str, settings: Mapping[str, Any]) -> Key:
    """The path of a dotted key. Labels of policies, and keys in `sweep` and `tune`, may hold dots."""
    head, _, rest = text.strip().partition(".")
    if head == "sweep" and rest:
        return (head, rest)
    if head == "tune" and (inner := re.fullmatch(r"(ranges|gpu_hour_price)\.(.+)", rest)):
        return (head, *inner.groups())
    if head == "policies" and isinstance(settings.get(head), dict):
        labels = [label for label in settings[head] if f"{rest}.".startswith(f"{label}.")]
        if labels:
            label = max(labels, key=len)
            return (head, label, *split_key(head + rest[len(label) :], {})[1:])
    parts = re.sub(r"\[(\d+)\]", r".\1", text.strip()).split(".")
    if "" in parts or len(parts) > MAX_DEPTH:
        raise InputError(f"{text!r:.80} is not a key. Join names with dots, as in workload.arrivals.rate.")
    return tuple(int(part) if part.isdecimal() else part for part in parts)


def expand(name: object, value: Any) -> Any:
    """The value in its long form, if it is the shorthand of the key `name`."""
    is_short = name in _SHORTHANDS and value is not None and not isinstance(value, dict | list)
    return {_SHORTHANDS[str(name)]: value} if is_short else value


def get(tree: Any, key: Key) -> Any:
    """The value at a key, or `ABSENT`."""
    for index, part in enumerate(key):
        tree = expand(key[index - 1], tree) if index else tree
        parts = range(len(tree)) if isinstance(tree, list) else tree if isinstance(tree, dict) else ()
        if part not in parts:
            return ABSENT
        tree = tree[part]
    return tree


def put(tree: Any, key: Key, value: Any, depth: int = 0) -> Any:
    """A copy with this value at the key, or without the key if the value is `ABSENT`."""
    if depth == len(key):
        return value
    part = key[depth]
    tree = expand(key[depth - 1], tree) if depth else tree
    if isinstance(tree, list):
        if not isinstance(part, int) or part >= len(tree):
            message = f"this is a list of {len(tree)}. Name an entry by its position, counted from 0."
            raise InputError(message, key[:depth])
        return [*tree[:part], put(tree[part], key, value, depth + 1), *tree[part + 1 :]]
    if tree is not None and not isinstance(tree, dict):
        message = f"this is {tree!r:.60}, which has no key {part!r}. Set the whole value instead."
        raise InputError(message, key[:depth])
    tree = tree or {}
    changed = {**tree, str(part): put(tree.get(str(part)), key, value, depth + 1)}
    return {name: inner for name, inner in changed.items() if inner is not ABSENT}


def merge(base: Any, over: Any, name: object = None) -> Any:
    """Key by key, `over` beats `base`. Another kind of cost model, router or fleet inherits no options."""
    if base is None:
        return over
    base, over = expand(name, base), expand(name, over)
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    if name in ("cost_model", "router") and over.get("kind", base.get("kind")) != base.get("kind"):
        return over
    if name == "speculative":
        base = _inherited_speculation(base, over)
    if name == "fleet":
        split = {"prefill", "decode", "kv_transfer_gb_per_s"}
        other_shape = (
            split if "replicas" in over else {"replicas"} if over.keys() & {"prefill", "decode"} else ()
        )
        base = {key: value for key, value in base.items() if key not in other_shape}
    return base | {key: merge(base.get(key), value, key) for key, value in over.items()}


def _inherited_speculation(base: Tree, over: Tree) -> Tree:
    """Another method has another drafter, and either way of giving the acceptance replaces the other."""
    acceptance = {"acceptance_rate", "acceptance_length"}
    dropped = acceptance if over.keys() & acceptance else set()
    if over.get("method", base.get("method")) != base.get("method", over.get("method")):
        dropped = dropped | {"model"}
    return {key: value for key, value in base.items() if key not in dropped}


def leaves(tree: Mapping[str, Any], parents: Key = ()) -> Iterator[tuple[Key, Any]]:
    """Every value that is not itself a mapping with keys, in long form."""
    for name, value in tree.items():
        value = expand(name, value)
        if isinstance(value, dict) and value:
            yield from leaves(value, (*parents, name))
        else:
            yield (*parents, name), value


def is_within(key: Key, parent: Key) -> bool:
    return key[: len(parent)] == parent


def dotted(key: Key) -> str:
    return ".".join(map(str, key))


def show(value: object) -> str:
    """A value on one line, much as it would be typed."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{name}: {show(inner)}" for name, inner in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(show, value)) + "]"
    if isinstance(value, bool):
        return str(value).lower()
    text = "null" if value is None else value.__name__ if isinstance(value, type) else str(value)
    return text.encode(errors="backslashreplace").decode()  # Tables cannot hold a name that is not UTF-8.
