"""Reads and writes YAML, keeping each value's line.

Values follow YAML 1.2: `1e-3` is a number, `010` is ten, and `off`, `no`, `1:30` and dates are text, which
on/off options then read as flags. Keys are always text.
"""

import re
from collections.abc import Callable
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
_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_ODD_SPACES = str.maketrans(dict.fromkeys("\u00a0\u2007\u202f", " "))


@dataclass(frozen=True)
class Document:
    value: Any
    """Aliases share one value, so treat it as read-only."""
    root: yaml.Node | None = None

    def line_of(self, key: Key) -> int:
        """The line of a key or, if it is absent, of the nearest thing that encloses it."""
        found = node = self.root
        for part in key:
            if isinstance(node, yaml.MappingNode):
                found, node = {pair[0].value: pair for pair in node.value}.get(part, (found, None))
            elif isinstance(node, yaml.SequenceNode):
                node = dict[object, yaml.Node](enumerate(node.value)).get(part)
                found = node or found
        return _line(found) if found else 1


def read_yaml(path: Path) -> Document:
    return parse_yaml(read_text(path, MAX_BYTES), str(path))


def parse_yaml(text: str, name: str) -> Document:
    """One YAML document. `name` stands for it in errors."""
    # Text copied from a web page is often indented with no-break spaces.
    text = text.translate(_ODD_SPACES)
    try:
        return _Loader(text, name).document()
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
    return dumper.represent_scalar(_TEXT, text, style)


_Dumper.add_representer(str, _represent_text)


def _plain_value(text: str) -> object:
    for pattern, read in _NUMBERS.items():
        if pattern.match(text):
            return read(text)
    return _WORDS.get(text.lower(), text)


def _line(node_or_event: Any) -> int:
    return int(node_or_event.start_mark.line) + 1


class _Loader(_SafeLoader, yaml.composer.Composer):  # type: ignore[misc]
    """PyYAML's composer over its fast parser, so that the limits hold before what lies past them is read."""

    def __init__(self, text: str, file: str) -> None:
        _SafeLoader.__init__(self, text)
        self.file, self.anchors = file, {}
        self.key: Key = ()
        self.sizes: dict[str, int] = {}
        self.num_values = self.num_aliased = 0

    def document(self) -> Document:
        found = Document(None)
        while yaml.composer.Composer.check_node(self):
            root = self.compose_document()
            if (value := self.construct_document(root)) is not None:
                if found.root:
                    self.fail("a second document starts here. Keep one experiment in a file.", root)
                found = Document(value, root)
        return found

    def compose_node(self, parent: Any, index: Any) -> Any:
        event, outer, before = self.peek_event(), self.key, self.num_values
        is_key = parent is not None and index is None
        if is_key and not isinstance(event, yaml.ScalarEvent):
            self.fail("a key must be plain text. Remove the brackets, or quote it.", event)
        self.key = outer if index is None else (*outer, getattr(index, "value", index))
        if isinstance(event, yaml.AliasEvent):
            self.num_values += self.follow(event)
        else:
            self.num_values += not is_key
            self.retag(event, is_key)
        if self.num_values > MAX_VALUES:
            self.fail(f"this is past the limit of {MAX_VALUES:,} values. Put requests in a trace.", event)
        node: Any = super().compose_node(parent, index)
        if isinstance(event, yaml.MappingStartEvent):
            node.value = self.pairs(node)
        self.sizes[event.anchor], self.key = self.num_values - before, outer
        return node

    def follow(self, alias: Any) -> int:
        """The values that an alias stands for."""
        if (name := alias.anchor) not in self.sizes:
            self.fail(f"*{name} needs a finished &{name} above it. Add one, or quote the text.", alias)
        self.num_aliased += self.sizes[name]
        if self.num_aliased > MAX_ALIASED_VALUES:
            self.fail(f"aliases expand past the limit of {MAX_ALIASED_VALUES:,} values. Use fewer.", alias)
        return self.sizes[name]

    def retag(self, event: Any, is_key: bool) -> None:
        """Check the start of a value, and say how it is to be read, in place of YAML 1.1's rules."""
        if len(self.key) >= MAX_DEPTH:
            raise InputError(_TOO_DEEP, self.key[:2], at(self.file, _line(event)))
        if event.tag is not None and event.tag not in _TAGS:
            self.fail(f"the tag {event.tag} has no meaning here. Remove it, or quote the text.", event)
        for known in (self.anchors, self.sizes):
            known.pop(event.anchor, None)  # An anchor's name may be used again.
        if isinstance(event, yaml.ScalarEvent) and not (event.tag == _TEXT if event.tag else event.style):
            if event.value and event.value[0] in _CURLY_QUOTES:
                self.fail(_CURLY_MEND, event)
            event.tag = _TEXT if is_key else "plain"

    def pairs(self, mapping: yaml.MappingNode) -> list[Any]:
        """Its own entries, over those that it merges. PyYAML would drop all but one `<<` silently."""
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, node in mapping.value:
            if (name := key.value) == "<<" and not key.style:
                for source in node.value if isinstance(node, yaml.SequenceNode) else [node]:
                    if not isinstance(source, yaml.MappingNode):
                        self.fail("<< merges mappings only. Give it an alias of one.", key)
                    merged = {pair[0].value: pair for pair in source.value} | merged
            elif (first := own.setdefault(name, (key, node))[0]) is not key:
                message = f"duplicate key: it is also on line {_line(first)}. Remove or rename one."
                self.fail(message, key, name)
            if _BARE_KEY.match(name) and not (key.style or node.style) and node.value in ("", "~", "null"):
                comma = f"the comma before {name} ends the number. Write 1000 or 0.5, with no comma."
                colon = f"{name!r} needs a colon and a space. Write key: value."
                self.fail(comma if name.isdigit() else colon, key)
        return list((merged | own).values())

    def fail(self, message: str, where: object, *key: str) -> NoReturn:
        raise InputError(message, (*self.key, *key), at(self.file, _line(where)))


_Loader.add_constructor("plain", lambda loader, node: _plain_value(node.value))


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
