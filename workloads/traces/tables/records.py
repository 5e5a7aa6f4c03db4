"""JSON: an object per line, a list of objects, such a list under a key, or an object of columns."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np
from pydantic_core import from_json

from simkit.core.errors import InputError
from simkit.workloads.limits import MAX_JSON_CHARS
from simkit.workloads.rows import objects
from simkit.workloads.traces.tables.nested import Record, unnest
from simkit.workloads.traces.tables.table import Chunk, IsHeader, Table, Wanted, plain

_CHUNK_ROWS = 10_000
_BETWEEN = re.compile(r"(?:[\s,\x1a]+|(?://|#|```)[^\n]*)*+")
"""What may stand between records: space, commas, comments and the fences of a pasted block."""
_ITEM_BITS = 32
"""A position is a line number, then which record it is within a wrapper on that line (0 for none)."""


class RecordTable(Table):
    def __init__(self, path: Path, file: TextIO, is_header: IsHeader, first_line: int = 1) -> None:
        self.title = str(path)
        self._file = file
        self._is_header = is_header
        self._uneven: set[str] = set()
        """Lists, in an object of columns, that are not as long as the lists of lengths."""
        batches = _batches(self._read(first_line))
        if (first := next(batches, None)) is None:
            raise InputError(f"{path} holds no requests. Export it again.")
        self._batches = chain([first], batches)
        self.names = list({plain(key): key for key in dict.fromkeys(chain.from_iterable(first[1]))}.values())

    def chunks(self, wanted: Wanted) -> Iterator[Chunk]:
        for positions, records in self._batches:
            if uneven := sorted(key for key in self._uneven if plain(key) in wanted.columns):
                raise InputError(
                    f"in {self.title}, {uneven[0]} has not one value per request. Export it again."
                )
            cells: dict[str, list[object]] = {}
            for key in dict.fromkeys(chain.from_iterable(records)):
                if (name := plain(key)) in wanted.columns:
                    found = cells.get(name) or [None] * len(records)
                    cells[name] = [record.get(key, cell) for record, cell in zip(records, found, strict=True)]
            yield Chunk({name: objects(column) for name, column in cells.items()}, np.array(positions))

    def error(self, message: str, position: int, column: str) -> InputError:
        line, item = divmod(position, 1 << _ITEM_BITS)
        within = f", request {item}" if item else ""
        return InputError(message, place=f"{self.title}, line {line}{within}, column {self.spelling(column)}")

    def _read(self, first_line: int) -> Iterator[tuple[int, Record]]:
        is_wrapped = None
        for line, number, value in self._values(first_line):
            if not isinstance(value, dict):
                message = f"a request should be an object with named values, not {value!r:.60}."
                raise InputError(message, place=f"{self.title}, line {line}")
            inner = self._unwrap(value, line, number) if is_wrapped is not False else None
            is_wrapped = inner is not None
            if inner is None:
                yield line << _ITEM_BITS | number, value
            else:
                yield from ((line << _ITEM_BITS | item, record) for item, record in enumerate(inner, 1))

    def _values(self, first_line: int) -> Iterator[tuple[int, int, object]]:
        """Each top-level value or list item, after its line and, if it shares that line, its number."""
        line = first_line - 1
        while text := self._file.readline(MAX_JSON_CHARS):
            line += 1
            try:
                value = from_json(text)  # Several times faster than `json`, whose errors say more.
            except ValueError:
                value = None
            if isinstance(value, dict):
                yield line, 0, value
            elif not _BETWEEN.fullmatch(text):
                yield from self._scan(text + self._file.read(MAX_JSON_CHARS - len(text) + 1), line)
                return

    def _scan(self, text: str, first_line: int) -> Iterator[tuple[int, int, object]]:
        """The same for text that is not one object per line."""
        decode = json.JSONDecoder().raw_decode
        line, counted, end, number, in_list = first_line, 0, 0, 0, False
        is_one_line = "\n" not in text.rstrip()
        while (between := _BETWEEN.match(text, end)) and (start := between.end()) < len(text):
            line, counted = line + text.count("\n", counted, start), start
            if text[start] == "[]"[in_list]:
                in_list, end = not in_list, start + 1
                continue
            try:
                value, end = decode(text, start)
            except (ValueError, RecursionError) as error:
                raise self._malformed(error, text, first_line, line) from None
            if len(text) > MAX_JSON_CHARS:
                raise self._malformed(ValueError(), text, first_line, line)
            number += 1
            yield line, number if is_one_line else 0, value
        if in_list:
            raise InputError(
                "the list is never closed: the file is cut off.", place=f"{self.title}, line {line}"
            )

    def _malformed(self, error: Exception, text: str, first_line: int, line: int) -> InputError:
        place, cause = f"line {line}", "it is nested too deeply, or holds a number of thousands of digits"
        if len(text) > MAX_JSON_CHARS:
            cause = f"only JSON Lines, with one object per line, may be over {MAX_JSON_CHARS >> 20:,} MiB"
        elif isinstance(error, json.JSONDecodeError):
            place = f"line {first_line + error.lineno - 1}, character {error.colno}"
            is_last_comma = re.fullmatch(r"(?s).*,\s*[]}]", text[max(error.pos - 200, 0) : error.pos + 1])
            fault = "a comma after the last item" if is_last_comma else error.msg.lower()
            cause = f"{fault}, in the value that starts on line {line}"
        return InputError(
            f"cannot read this as JSON: {cause}. Mend it there.", place=f"{self.title}, {place}"
        )

    def _unwrap(self, value: Record, line: int, number: int) -> list[Record] | None:
        """The requests within `value`, or None if it is one itself."""
        place = f"{self.title}, line {line}" + f", item {number}" * bool(number)
        records, notes = unnest(value, place)
        if records is not None:
            self.notes += tuple(notes)
            return records
        columns = {key: item for key, item in value.items() if isinstance(item, list | dict)}
        if self._is_header(list(columns)):
            return self._transpose(value, columns, line)
        for items in columns.values():
            if isinstance(items, list) and all(isinstance(item, dict) for item in items):
                keys = {key for item in items[:_CHUNK_ROWS] for key in _flatten(item)}
                if self._is_header(list(keys)):
                    session = {key: value[key] for key in value.keys() & {"session_id"}}
                    return [session | item for item in items] if session else items
        return None

    def _transpose(self, value: Record, columns: Record, line: int) -> list[Record]:
        lists = {
            key: list(item.values()) if isinstance(item, dict) else item for key, item in columns.items()
        }
        for size in {len(items) for items in lists.values()}:
            even = {key: items for key, items in lists.items() if len(items) == size}
            if self._is_header(list(even)):
                self._uneven |= {key for key in lists if key not in even and lists[key]}
                common = {key: item for key, item in value.items() if key not in lists}
                return [
                    common | dict(zip(even, row, strict=True)) for row in zip(*even.values(), strict=True)
                ]
        message = "the lists of prompt and output lengths are not equally long. Export the file again."
        raise InputError(message, place=f"{self.title}, line {line}")


def _batches(numbered: Iterator[tuple[int, Record]]) -> Iterator[tuple[list[int], list[Record]]]:
    while pairs := list(islice(numbered, _CHUNK_ROWS)):
        records = [record for _, record in pairs]
        is_nested = dict in set(map(type, chain.from_iterable(map(dict.values, records))))
        yield [position for position, _ in pairs], [*map(_flatten, records)] if is_nested else records


def _flatten(record: Record, depth: int = 8) -> Record:
    """Nested keys joined by dots. An `error` object stays too, as the mark of a failure."""
    if not depth or dict not in map(type, record.values()):
        return record
    flat = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat.update({f"{key}.{name}": item for name, item in _flatten(value, depth - 1).items()})
        if not isinstance(value, dict) or plain(key) == "error":
            flat[key] = value
    return flat
