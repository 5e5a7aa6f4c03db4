"""Reads and writes YAML, keeping each value's line.

Values follow YAML 1.2: `1e-3` is a number, `010` is ten, and `off`, `no`, `1:30` and dates are text, which
on/off options then read as flags. Keys are always text.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import yaml

from simkit.core.errors import InputError, Key
from simkit.core.files import read_text

MAX_DEPTH = 32
MAX_VALUES = 2_000_000
"""Counted with aliases expanded."""
MAX_ALIASED_VALUES = 200_000

_NUMBERS: dict[re.Pattern[str], Callable[[str], float]] = {
    re.compile(r"[-+]?[0-9](?:_?[0-9]){0,99}$"): int,
    re.compile(r"[-+]?(?:[0-9](?:_?[0-9])*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?$"): float,
    re.compile(r"0x[0-9a-fA-F]{1,99}$"): lambda text: int(text, 16),
    re.compile(r"(?i)[-+]?\.(?:inf|nan)$"): lambda text: float(text.replace(".", "")),
}
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_TEXT = "tag:yaml.org,2002:str"
_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq")}
_TOO_DEEP = f"the nesting is past the limit of {MAX_DEPTH} levels. Flatten it."
_CURLY_QUOTES = "\u201c\u201d\u201e\u2018\u2019\u201a\u00ab"
_CURLY_MEND = 'curly quotes, as word processors type them, are not quotes in YAML. Type " instead.'
_LOOKALIKES = (
    (re.compile(r"^ *\t"), "YAML does not allow tabs as indentation. Use spaces."),
    (re.compile(rf"(?:^|[\s\[{{,])[{_CURLY_QUOTES}]"), _CURLY_MEND),
    (re.compile("\uff1a"), "a full-width colon is not a colon in YAML. Type : and a space."),
    (re.compile(r"^\s*[\u2013\u2014\u2022] "), "a list's entries start with a plain hyphen. Type - instead."),
    (re.compile(r"^\s*```"), "this is a Markdown fence. Remove the line."),
    (re.compile(r"^\s*[\w.]+:[^\s/\\]"), "a colon needs a space after it. Write key: value."),
    (re.compile(r"^\s*[\w.]+\s*="), "YAML has no = sign. Write key: value."),
    (re.compile(r'"[A-Za-z]:\\'), "a backslash in double quotes is an escape. Use single quotes."),
)
_BARE_KEY = re.compile(r"\d+$|\w+[:=]\S")
"""Within braces, a slip of punctuation makes such a key, with no value."""
ODD_SPACES = str.maketrans(dict.fromkeys("\u00a0\u2007\u202f", " "))
# Python holds each byte of a file name that is not UTF-8 as a lone surrogate, which YAML forbids.
# A private-use character stands in for it there.
STAND_INS = {code: code + 0xF0000 for code in range(0xDC80, 0xDD00)}
_STOOD_FOR = {stand_in: code for code, stand_in in STAND_INS.items()}


class Document(NamedTuple):
    value: Any
    """Aliases share one value, so treat it as read-only."""
    line: int
    parts: Mapping[Any, "Document"]

    def line_of(self, key: Key) -> int:
        """The line of a key or, if it is absent, of the nearest thing that encloses it."""
        return self.parts[key[0]].line_of(key[1:]) if key and key[0] in self.parts else self.line


def read_yaml(path: Path) -> Document:
    return parse_yaml(read_text(path), str(path))


def parse_yaml(text: str, name: str) -> Document:
    """One YAML document. `name` stands for it in errors."""
    # Text copied from a web page is often indented with no-break spaces.
    text = text.translate(ODD_SPACES | STAND_INS)
    try:
        return _Reader(text, name).document()
    except yaml.YAMLError as error:
        raise explain_yaml(error, text, name) from None


def explain_yaml(error: yaml.YAMLError, text: str, name: str) -> InputError:
    """The slip behind the parser's error, with its line and its mend."""
    if isinstance(error, yaml.MarkedYAMLError):
        return _syntax_error(error, text.split("\n"), name)
    control = re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]", text)
    line = text.count("\n", 0, control.start() if control else 0) + 1
    return InputError("there is a control character here. Remove it.", place=at(name, line))


def format_yaml(value: object) -> str:
    """Text that `parse_yaml`, and any other reader, reads back as this value."""
    text = yaml.dump(value, None, _Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None)
    # Text with such spaces is in double quotes, where an escape keeps them from being read as plain ones.
    return text.translate({code: f"\\u{code:04x}" for code in ODD_SPACES})


def at(name: str, line: int) -> str:
    return f"{name}, line {line}"


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    is_plain = isinstance(_plain_value(text), str) and text[0] not in _CURLY_QUOTES
    style = '"' if not text.isprintable() else None if is_plain else "'"
    return dumper.represent_scalar(_TEXT, text.translate(STAND_INS), style)


_Dumper.add_representer(str, _represent_text)


def _plain_value(text: str) -> object:
    for pattern, read in _NUMBERS.items():
        if pattern.match(text):
            return read(text)
    return _WORDS.get(text.lower(), text)


class _Reader:
    """Builds values from the parser's events, so that the limits hold before what lies past them is read."""

    def __init__(self, text: str, file: str) -> None:
        self._file = file
        self._events: Iterator[Any] = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._anchors: dict[str, tuple[Document, int]] = {}
        self._num_values = self._num_aliased = 0

    def document(self) -> Document:
        starts = (next(self._events) for event in self._events if isinstance(event, yaml.DocumentStartEvent))
        roots = [root for event in starts if (root := self._read(event, ())).value is not None]
        if len(roots) > 1:
            self._fail("a second document starts here. Keep one experiment in a file.", (), roots[1].line)
        return roots[0] if roots else Document(None, 1, {})

    def _read(self, event: Any, key: Key, num_values: int = 1) -> Document:
        line, before = event.start_mark.line + 1, self._num_values
        if isinstance(event, yaml.AliasEvent):
            return self._follow(event.anchor, key, line)
        self._num_values += num_values
        if self._num_values > MAX_VALUES:
            self._fail(f"this is past the limit of {MAX_VALUES:,} values. Use a trace file.", key, line)
        if len(key) >= MAX_DEPTH:
            self._fail(_TOO_DEEP, key[:2], line)
        if event.tag is not None and event.tag not in _TAGS:
            self._fail(f"the tag {event.tag} has no meaning here. Remove it, or quote the text.", key, line)
        self._anchors.pop(event.anchor, None)  # An anchor's name may be used again.
        if isinstance(event, yaml.MappingStartEvent):
            entries = self._entries(key)
            found = Document({name: part.value for name, part in entries.items()}, line, entries)
        elif isinstance(event, yaml.SequenceStartEvent):
            items = {index: self._read(start, (*key, index)) for index, start in enumerate(self._within())}
            found = Document([item.value for item in items.values()], line, items)
        else:
            is_text = event.tag == _TEXT if event.tag else event.style
            if not is_text and event.value and event.value[0] in _CURLY_QUOTES:
                self._fail(_CURLY_MEND, key, line)
            text = event.value if event.value.isascii() else event.value.translate(_STOOD_FOR)
            found = Document(text if is_text else _plain_value(text), line, {})
        self._anchors[event.anchor] = found, self._num_values - before
        return found

    def _within(self) -> Iterator[Any]:
        return takewhile(lambda event: not isinstance(event, yaml.CollectionEndEvent), self._events)

    def _entries(self, key: Key) -> dict[str, Document]:
        """A mapping's own entries, over those that it merges."""
        own: dict[str, Document] = {}
        merged: dict[str, Document] = {}
        for event in self._within():
            line = self._read(event, key, num_values=0).line
            if not isinstance(event, yaml.ScalarEvent):
                self._fail("a key must be plain text. Remove the brackets, or quote it.", key, line)
            name = event.value.translate(_STOOD_FOR)
            part = self._read(next(self._events), (*key, name))
            if name == "<<" and not event.style:
                for source in part.parts.values() if isinstance(part.value, list) else [part]:
                    if not isinstance(source.value, dict):
                        self._fail("<< merges mappings only. Give it an alias of one.", key, line)
                    merged = {**source.parts, **merged}
            elif name in own:
                message = f"duplicate key: it is also on line {own[name].line}. Remove or rename one."
                self._fail(message, (*key, name), line)
            elif part.value is None and not event.style and _BARE_KEY.match(name):
                comma = f"the comma before {name} ends the number. Write 1000 or 0.5, with no comma."
                colon = f"{name!r} needs a colon and a space. Write key: value."
                self._fail(comma if name.isdigit() else colon, key, line)
            else:
                own[name] = Document(part.value, line, part.parts)
        return merged | own

    def _follow(self, name: Any, key: Key, line: int) -> Document:
        if name not in self._anchors:
            self._fail(f"*{name} needs a finished &{name} above it. Add one, or quote the text.", key, line)
        found, size = self._anchors[name]
        self._num_values += size
        self._num_aliased += size
        if self._num_aliased > MAX_ALIASED_VALUES:
            self._fail(f"aliases expand past the limit of {MAX_ALIASED_VALUES:,} values.", key, line)
        return found

    def _fail(self, message: str, key: Key, line: int) -> NoReturn:
        raise InputError(message, key, at(self._file, line))


def _syntax_error(error: yaml.MarkedYAMLError, lines: list[str], name: str) -> InputError:
    marks = [min(mark.line, len(lines) - 1) for mark in (error.problem_mark, error.context_mark) if mark]
    found = marks[0] if marks else 0
    if "nesting depth" in (error.problem or ""):
        return InputError(_TOO_DEEP, place=at(name, found + 1))
    # The parser often stumbles on the line after the slip.
    for index in (found, max(found - 1, 0), *marks[1:]):
        for pattern, mend in _LOOKALIKES:
            if pattern.search(lines[index].partition(" #")[0]) and not lines[index].lstrip().startswith("#"):
                return InputError(mend, place=at(name, index + 1))
    context = f" {error.context} from line {marks[-1] + 1}" if error.context else ""
    mend = "Check the indentation, brackets and quotes."
    return InputError(f"not valid YAML: {error.problem}{context}. {mend}", place=at(name, found + 1))
