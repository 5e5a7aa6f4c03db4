"""Reads the values of a `config.json`, as people save it."""

import json
import math
import re
from collections.abc import Mapping
from typing import Any, NoReturn, TypeVar

from simkit.core.errors import InputError
from simkit.core.files import explain_json

T = TypeVar("T")

_LARGEST = 2**31


def parse_json(text: str, source: str) -> Mapping[str, Any]:
    def refuse_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for key, value in pairs:
            if values.setdefault(key, value) is not value and values[key] != value:
                raise InputError(f"{source}: {key!r} is given twice, with different values. Keep one.")
        return values

    try:
        values = json.loads(text, object_pairs_hook=refuse_conflicts)
    except json.JSONDecodeError as error:
        raise InputError(f"{source}, line {error.lineno}: {explain_json(error)}") from None
    except InputError:
        raise
    except (RecursionError, ValueError):
        values = None
    if not isinstance(values, dict):
        raise InputError(f"{source} is not a model's config.json, which holds one object: {{...}}.")
    return values


def _as_number(value: Any) -> float:
    """NaN for anything that is not plainly a number."""
    # "32.000" is a decimal to some, and thousands to others.
    if isinstance(value, bool) or (isinstance(value, str) and re.fullmatch(r"\s*\d{1,3}\.\d{3}\s*", value)):
        return math.nan
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


class Fields:
    """Typed access to a config. Each getter takes the spellings of one key; a null counts as absent."""

    def __init__(self, values: Mapping[str, Any], source: str, asked: set[str] | None = None) -> None:
        self.values = values
        self.source = source
        self.asked = set() if asked is None else asked
        """The keys that have been looked for."""

    def overlaid(self, changes: Mapping[str, Any]) -> "Fields":
        """With these values in place of its own, but for nulls."""
        present = {key: value for key, value in changes.items() if value is not None}
        return Fields({**self.values, **present}, self.source, self.asked)

    def find(self, *keys: str) -> str | None:
        """The first of these keys that has a value."""
        self.asked.update(keys)
        return next((key for key in keys if self.values.get(key) is not None), None)

    def count(self, *keys: str, default: int | None = None, least: int = 1) -> int:
        if (key := self.find(*keys)) is None:
            if default is None:
                self.refuse(
                    keys[0], "is missing. Add it, or check that this is a language model's config.json"
                )
            return default
        value = self.values[key]
        number = _as_number(value)
        if not (least <= number <= _LARGEST and number.is_integer()):
            self.refuse(key, f"should be a whole number from {least} to {_LARGEST}, not {value!r:.40}")
        return int(number)

    def counts(self, key: str) -> list[int]:
        """A list of whole numbers; empty if absent."""
        return [Fields({key: item}, self.source).count(key, least=0) for item in self.items(key)]

    def number(self, key: str, default: float) -> float:
        number = _as_number(self.values[key]) if self.find(key) else default
        if not 0 < number <= _LARGEST:
            self.refuse(key, f"should be a positive number, not {self.values[key]!r:.40}")
        return number

    def flag(self, *keys: str, default: bool = False) -> bool:
        if (key := self.find(*keys)) is None:
            return default
        word = str(self.values[key]).strip().lower()
        if word not in ("true", "false", "1", "0"):
            self.refuse(key, f"should be true or false, not {self.values[key]!r:.40}")
        return word in ("true", "1")

    def word(self, *keys: str) -> str:
        """In lower case; empty if absent."""
        return self._typed(keys, str, "text").strip().lower()

    def items(self, *keys: str) -> list[Any]:
        return self._typed(keys, list, "a list")

    def section(self, *keys: str) -> "Fields":
        return Fields(self._typed(keys, dict, "an object"), self.source)

    def refuse(self, key: str, fault: str) -> NoReturn:
        raise InputError(f"{self.source}: {key} {fault}.")

    def _typed(self, keys: tuple[str, ...], kind: type[T], wanted: str) -> T:
        if (key := self.find(*keys)) is None:
            return kind()
        value = self.values[key]
        if not isinstance(value, kind):
            self.refuse(key, f"should be {wanted}, not {value!r:.40}")
        return value
