"""The errors that users are meant to read."""

import errno
import re
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import Any

Key = tuple[str | int, ...]

_MOST_LISTED = 30
_MAKERS = {"nvidia", "geforce", "amd", "instinct"}
"""Words that drivers put before a GPU's name."""
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class InputError(ValueError):
    """Bad input. The message says what is wrong and how to mend it.

    `key` is the path of the setting at fault, as far as the raiser knows it. `place` is a file, with
    its line where known; whoever read the file fills it in from the key.
    """

    def __init__(self, message: str, key: Key = (), place: str = "") -> None:
        super().__init__(message, key, place)
        self.message = message
        self.key = key
        self.place = place

    def __str__(self) -> str:
        return ": ".join(part for part in (self.place, ".".join(map(str, self.key)), self.message) if part)

    def under(self, *parents: str | int) -> "InputError":
        """The same error, as seen from the settings that enclose it."""
        return type(self)(self.message, (*parents, *self.key), self.place)


class PolicyError(InputError):
    """A plug-in broke one of the engine's rules."""


def describe_refusal(error: OSError | MemoryError) -> str:
    """What the system refused, with the mend where there is one."""
    if isinstance(error, MemoryError):
        return "the memory ran out. Use fewer or shorter requests, a smaller trace file, or fewer --jobs."
    if error.filename is None or error.strerror is None:
        return f"{type(error).__name__}: {error}"
    mend = " Make room, and run the command again." if error.errno in _NO_ROOM else ""
    return f"{error.filename2 or error.filename}: {error.strerror}.{mend}"


def suggest(name: str, valid: Iterable[str]) -> str:
    """The mend for an unknown name: the nearest valid one, and all of them unless that would bury it."""
    names = sorted(valid)
    # A name that is only cut short beats one that looks alike: h200 means h200-sxm, not b200.
    longer = [each for each in names if set() < _words(name) - _MAKERS <= _words(each)]
    nearest = get_close_matches(name.lower(), longer or names, n=1, cutoff=0 if longer else 0.6)
    hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
    if nearest and len(names) > _MOST_LISTED:
        return hint.strip()
    return f"{hint}Choose from: {', '.join(names)}."


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", name.lower()))


def guarded(function: Callable[..., Any]) -> Callable[..., Any]:
    """A user's function, for compiled code to call.

    Its result has no type for that code to insist on. And a `StopIteration`, as from a bare `next`, cannot
    end a compiled generator in silence.
    """

    def call(*arguments: object) -> Any:
        try:
            return function(*arguments)
        except StopIteration as error:
            raise RuntimeError("StopIteration: the iterator had nothing left") from error

    return call
