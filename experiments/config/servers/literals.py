"""Reads JSON arguments and logged reprs alike. A repr such as `Config(a=1)` is no Python literal."""

import ast
import re
from collections.abc import Iterator
from typing import Any

from simkit.core.errors import InputError

_PART = re.compile(
    r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+"|[][(){},]|<[^<>]*>|[^][(){},'"<]+|.""", re.DOTALL
)
_FIELD = re.compile(r"""\s*(?:'([^']*)'|"([^"]*)"|([\w-]+))\s*[:=](.*)""", re.DOTALL)
_OPENING = re.compile(r"\{|\w+\(")
_MOST_NESTED = 16


def fields(text: str, depth: int = 0) -> dict[str, Any]:
    """The `name=value` or `'name': value` pairs, up to the end or to a bracket that closes them."""
    matches = filter(None, map(_FIELD.fullmatch, _items(text)))
    return {match[1] or match[2] or match[3]: literal(match[4], depth + 1) for match in matches}


def literal(text: str, depth: int = 0) -> Any:
    """What is neither a mapping, a list nor a quoted string stays as its text."""
    text = text.strip()
    if depth > _MOST_NESTED:
        raise InputError(f"a value is nested more than {_MOST_NESTED} deep. Check its brackets.")
    if opening := _OPENING.match(text):
        return fields(text[opening.end() :], depth)
    if text.startswith("["):
        return [literal(item, depth + 1) for item in _items(text[1:]) if item.strip()]
    try:
        return ast.literal_eval(text) if text[:1] in ("'", '"') else text
    except (ValueError, SyntaxError):
        return text


def is_balanced(text: str) -> bool:
    parts = _PART.findall(text)
    return sum(part in "([{" for part in parts) == sum(part in ")]}" for part in parts)


def _items(text: str) -> Iterator[str]:
    start = level = 0
    for part in _PART.finditer(text):
        level += (part[0] in "([{") - (part[0] in ")]}")
        if level < 0 or (part[0] == "," and not level):
            yield text[start : part.start()]
            start = part.end()
        if level < 0:
            return
    yield text[start:]
