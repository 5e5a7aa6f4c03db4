"""A command's words as named arguments, in the same form wherever they were written."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from simkit.core.errors import InputError
from simkit.experiments.config.servers.literals import is_balanced, literal

_FLAG = re.compile(r"--?[A-Za-z]")
_SWITCH = re.compile(r"(enable|disable|no|trust|enforce|skip|use|allow|async)_")
_TYPOGRAPHY = "\u2013\u2014\u2018\u2019\u201c\u201d"
_UNSET = re.compile(r"\$[({@*\w]|^<.*>$|`")


class Argument(NamedTuple):
    name: str
    """With underscores, and with dots for the keys of a JSON value."""
    value: Any
    """True for a flag alone; a list if several words follow it."""
    written: str
    """What to call it when speaking to the user."""


def plain_name(flag: str) -> str:
    return flag.lstrip("-").replace("-", "_")


def is_unset(value: object) -> bool:
    """Whether this is a variable or a placeholder that nothing has filled in."""
    return isinstance(value, str) and _UNSET.search(value) is not None


def split_words(words: tuple[str, ...]) -> tuple[list[Argument], list[str]]:
    """The flags, and the words that belong to none."""
    groups: list[list[str]] = [[""]]
    for word in words:
        if word and word[0] in _TYPOGRAPHY:
            raise InputError(f"{word:.40} starts with a typographic mark. Type plain dashes and quotes.")
        if _FLAG.match(word):
            groups.append(word.split("=", 1))
        elif word != "--":
            groups[-1].append(word)
    arguments: list[Argument] = []
    loose = groups[0][1:]
    for flag, *values in groups[1:]:
        name = plain_name(flag)
        is_switch = _SWITCH.match(name) and values and values[0].lower() not in ("true", "false", "1", "0")
        # Variables after a value most likely hold further flags.
        count = 0 if is_switch else next((n for n, v in enumerate(values) if n and is_unset(v)), len(values))
        value: Any = values[:count] if count > 1 else values[0] if count else True
        if count and values[0].startswith("{"):
            if not is_balanced(values[0]):
                raise InputError(f"the JSON after {flag} is cut short. Put it whole in single quotes.")
            value, count = literal(values[0]), 1
        loose += values[count:]
        arguments += flatten(Argument(name, value, flag))
    return arguments, loose


def from_mapping(values: Mapping[str, Any]) -> list[Argument]:
    """Those of a side file or a log."""
    return [each for k, v in values.items() for each in flatten(Argument(plain_name(k), v, k))]


def flatten(argument: Argument) -> Iterator[Argument]:
    name, value, written = argument
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from flatten(Argument(f"{name}.{plain_name(key)}", inner, f"{written}.{key}"))
    else:
        yield argument
