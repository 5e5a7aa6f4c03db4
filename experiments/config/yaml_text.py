"""Reads and writes YAML, keeping each value's line.

Values follow YAML 1.2: `1e-3` is a number, `010` is ten, and `off`, `no`, `1:30` and dates are text, which
on/off options then read as flags. Keys are always text. The tree is built from the parser's events, so that
the limits hold before any work is done for what lies past them.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import yaml

from simkit.core.errors import InputError, Key
from simkit.core.files import read_text

MAX_BYTES = 64 << 20
MAX_DEPTH = 32
MAX_VALUES = 2_000_000
"""Counted with aliases expanded."""
MAX_ALIASED_VALUES = 200_000

_INT = re.compile(r"[-+]?[0-9](?:_?[0-9]){0,99}$")
_HEX = re.compile(r"0x[0-9a-fA-F]{1,99}$")
_FLOAT = re.compile(r"[-+]?(?:[0-9](?:_?[0-9])*\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?$")
_NOT_FINITE = re.compile(r"[-+]?\.(?:inf|nan)$", re.IGNORECASE)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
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
_ODD_SPACES = str.maketrans(dict.fromkeys("\u00a0\u2007\u202f", " "))


@dataclass(slots=True)
class Node:
    """A value, with where it and its parts stand. Aliases share one value, so treat it as read-only."""

    value: Any
    line: int
    parts: dict[Any, "Node"] | None = None
    size: int = 1
    depth: int = 1

    def line_of(self, key: Key) -> int:
        """The line of a key or, if it is absent, of the nearest thing that encloses it."""
        node = self
        for part in key:
            if node.parts is None or part not in node.parts:
                break
            node = node.parts[part]
        return node.line


def read_yaml(path: Path) -> Node:
    return parse_yaml(read_text(path, MAX_BYTES), str(path))


def parse_yaml(text: str, name: str) -> Node:
    """One YAML document. `name` stands for it in errors."""
    # Text copied from a web page is often indented with no-break spaces.
    text = text.translate(_ODD_SPACES)
    try:
        return _Reader(text, name).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text.split("\n"), name) from None
    except yaml.YAMLError:
        control = re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]", text)
        line = text.count("\n", 0, control.start() if control else 0) + 1
        raise InputError("there is a control character here. Remove it.", place=at(name, line)) from None


def format_yaml(value: object) -> str:
    """Text that `parse_yaml`, and any other reader, reads back as this value."""
    text = yaml.dump(value, None, _Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None)
    # Text with such spaces is in double quotes, where an escape keeps them from being read as plain ones.
    return text.translate({code: f"\\u{code:04x}" for code in _ODD_SPACES})


def at(name: str, line: int) -> str:
    return f"{name}, line {line}"


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    is_plain = isinstance(_plain_value(text), str) and text[0] not in _CURLY_QUOTES
    style = '"' if not text.isprintable() else None if is_plain else "'"
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def _plain_value(text: str) -> object:
    if _INT.match(text):
        return int(text)
    if _FLOAT.match(text):
        return float(text)
    if _HEX.match(text):
        return int(text, 16)
    if _NOT_FINITE.match(text):
        return float(text.replace(".", ""))
    return _WORDS.get(text.lower(), text)


class _Reader:
    def __init__(self, text: str, name: str) -> None:
        self.events: Iterator[Any] = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self.name = name
        self.anchors: dict[str, Node] = {}
        self.num_values = self.num_aliased = 0

    def document(self) -> Node:
        root = Node(None, 1)
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                node = self.node(event, ())
                if root.value is not None and node.value is not None:
                    self.fail("a second document starts here. Keep one experiment in a file.", node.line)
                root = root if node.value is None else node
        return root

    def node(self, event: Any, key: Key) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            return self.alias(str(event.anchor), line, key)
        self.count(Node(None, line), key)
        if event.tag is not None and event.tag not in _TAGS:
            self.fail(f"the tag {event.tag} has no meaning here. Remove it, or quote the text.", line, key)
        if isinstance(event, yaml.ScalarEvent):
            node = Node(self.scalar(event, line, key), line)
        elif isinstance(event, yaml.SequenceStartEvent):
            parts = {index: self.node(item, (*key, index)) for index, item in enumerate(self.contents())}
            node = _collection([part.value for part in parts.values()], line, parts)
        else:
            parts = self.pairs(key)
            node = _collection({name: part.value for name, part in parts.items()}, line, parts)
        if event.anchor is not None:
            self.anchors[event.anchor] = node
        return node

    def contents(self) -> Iterator[Any]:
        """The first event of each entry of the open list or mapping."""
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def alias(self, anchor: str, line: int, key: Key) -> Node:
        if anchor not in self.anchors:
            self.fail(
                f"*{anchor} needs a finished &{anchor} above it. Add one, or quote the text.", line, key
            )
        named = self.anchors[anchor]
        node = Node(named.value, line, named.parts, named.size, named.depth)
        self.num_aliased += node.size
        if self.num_aliased > MAX_ALIASED_VALUES:
            self.fail(f"aliases expand past the limit of {MAX_ALIASED_VALUES:,} values. Use fewer.", line)
        self.count(node, key)
        return node

    def count(self, node: Node, key: Key) -> None:
        self.num_values += node.size
        if len(key) + node.depth > MAX_DEPTH:
            self.fail(_TOO_DEEP, node.line, key[:2])
        if self.num_values > MAX_VALUES:
            self.fail(f"this is past the limit of {MAX_VALUES:,} values. Put requests in a trace.", node.line)

    def scalar(self, event: Any, line: int, key: Key) -> object:
        is_text = event.tag.endswith(":str") if event.tag else event.style
        if is_text:
            return event.value
        if event.value.startswith(tuple(_CURLY_QUOTES)):
            self.fail(_CURLY_MEND, line, key)
        return _plain_value(event.value)

    def pairs(self, key: Key) -> dict[Any, Node]:
        parts: dict[Any, Node] = {}
        merged: dict[Any, Node] = {}
        for event in self.contents():
            line = event.start_mark.line + 1
            if not isinstance(event, yaml.ScalarEvent):
                self.fail("a key must be plain text. Remove the brackets, or quote it.", line, key)
            name = event.value
            self.scalar(event, line, key)
            if name in parts:
                message = f"duplicate key: it is also on line {parts[name].line}. Remove or rename one."
                self.fail(message, line, (*key, name))
            node = self.node(next(self.events), (*key, name))
            if name == "<<" and not event.style:
                merged = self.merge(node, key) | merged
                continue
            if node.value is None and not event.style:
                self.check_bare_key(name, line, key)
            parts[name] = Node(node.value, line, node.parts, node.size, node.depth)
        return merged | parts

    def merge(self, node: Node, key: Key) -> dict[Any, Node]:
        merged: dict[Any, Node] = {}
        for source in (node.parts or {}).values() if isinstance(node.value, list) else [node]:
            if not isinstance(source.value, dict):
                self.fail("<< merges mappings only. Give it an alias of one.", node.line, key)
            merged = (source.parts or {}) | merged
        return merged

    def check_bare_key(self, name: str, line: int, key: Key) -> None:
        """Within braces, a slip of punctuation makes a key with no value."""
        if name.isdigit():
            self.fail(
                f"the comma before {name} ends the number. Write 1000 or 0.5, with no comma.", line, key
            )
        if re.match(r"\w+[:=]\S", name):
            self.fail(f"{name!r} needs a colon and a space. Write key: value.", line, key)

    def fail(self, message: str, line: int, key: Key = ()) -> NoReturn:
        raise InputError(message, key, at(self.name, line))


def _collection(value: object, line: int, parts: dict[Any, Node]) -> Node:
    size = sum(part.size for part in parts.values())
    return Node(value, line, parts, size + 1, max((part.depth for part in parts.values()), default=0) + 1)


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
