"""Changes to an experiment from outside its file: `--set`, and `overrides=` in Python."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from simkit.core.errors import InputError, Key, suggest
from simkit.experiments.config.entries import targets
from simkit.experiments.config.source import Source, plain
from simkit.experiments.config.tree import ABSENT, dotted, get, put, split_key
from simkit.experiments.config.yaml_text import parse_yaml

Overrides = Mapping[str, object] | Iterable[str]
"""Values by dotted key, or texts of the form KEY=VALUE whose values are YAML."""
_ARRIVALS: Key = ("workload", "arrivals")
_RATE: Key = (*_ARRIVALS, "rate")


def apply_overrides(source: Source, overrides: Overrides) -> Source:
    for item in [overrides] if isinstance(overrides, str) else overrides:
        place = "overrides" if isinstance(overrides, Mapping) else f"--set {item}"
        try:
            name, value = (item, overrides[item]) if isinstance(overrides, Mapping) else _parse(item)
            key = split_key(name, source.settings)
            source = _set(source, key, _from_working_folder(plain(value, key), source.base_dir), place)
        except InputError as error:
            if error.key[:1] == ("policies",) and item.startswith("policy."):
                raise source.locate(error) from error.__cause__
            raise InputError(error.message, error.key, place) from None
    return source


def _parse(assignment: str) -> tuple[str, object]:
    name, is_assignment, text = assignment.partition("=")
    if not is_assignment or not text.strip():
        raise InputError("write KEY=VALUE, such as workload.arrivals.rate=4. For no value, write null.")
    return name, parse_yaml(text, "").value


def _set(source: Source, key: Key, value: object, place: str) -> Source:
    settings = source.settings
    if len(key) == 2 and key[0] in ("policies", "sweep") and value is None:
        if get(settings, key) is ABSENT:
            raise InputError("there is no such entry to remove. Check its spelling.", key)
        value = ABSENT
    elif len(key) == 2 and key[0] == "policies" and isinstance(value, str | type):
        value = {"kind": value}
    elif key[0] == "policies" and key[2:] not in ((), ("kind",)) and get(settings, key[:2]) is ABSENT:
        labels = settings["policies"] if isinstance(settings.get("policies"), dict) else ()
        raise InputError(f"no policy has the label {key[1]!r}. {suggest(str(key[1]), labels)}", key[:2])
    # A value that is set is no longer swept: the sweep would overrule it unseen.
    for axis in settings["sweep"] if isinstance(settings.get("sweep"), dict) else ():
        if split_key(axis, settings) == key:
            source = replace(source, settings=put(source.settings, ("sweep", axis), ABSENT))
    if key in (_RATE, ("sweep", dotted(_RATE))) and value not in (None, ABSENT):
        source = _with_open_loop(source, place)
    is_option = key[0] == "policy" and isinstance(settings.get("policies"), dict)
    for target in targets(key, settings, source.base_dir).values() if is_option else [key]:
        source = source.with_value(target, value, place)
    return source


def _with_open_loop(source: Source, place: str) -> Source:
    """A closed loop has no rate, so to give it one is to ask for Poisson arrivals instead."""
    if get(source.settings, (*_ARRIVALS, "kind")) != "closed_loop":
        return source
    source = _set(source, (*_ARRIVALS, "concurrency"), ABSENT, place)
    return source.with_value(_ARRIVALS, {"kind": "poisson"}, place)


def _from_working_folder(value: object, base_dir: Path) -> object:
    """A file that is not beside the experiment may be where the user stands, as the shell completed it."""
    if isinstance(value, dict):
        return {name: _from_working_folder(inner, base_dir) for name, inner in value.items()}
    if isinstance(value, list):
        return [_from_working_folder(inner, base_dir) for inner in value]
    if isinstance(value, str) and any(mark in value for mark in "./\\"):
        file = value.rpartition(":")[0] if ".py:" in value else value
        if os.path.exists(file) and not os.path.exists(base_dir / file):
            return os.path.abspath(value)
    return value
