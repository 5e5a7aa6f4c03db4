"""Works out which of a table's columns is which, from its names and the user's options."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from simkit.core.errors import InputError, Key, suggest
from simkit.workloads.traces.formats import FORMATS, OWN, Format
from simkit.workloads.traces.options import Columns, ReadOptions, TimeUnit
from simkit.workloads.traces.tables.table import Table, plain

LENGTHS = ("prompt_tokens", "output_tokens")
_IGNORED = " "
"""No plain name is a space, so this matches no column."""
_UNIT_WORDS: Mapping[TimeUnit, str] = {
    "s": "s|secs?|seconds?",
    "ms": "ms|msecs?|millis|milliseconds?",
    "us": "us|[µμ]s|usecs?|micros|microseconds?",
    "ns": "ns|nanos?|nanoseconds?",
}


@dataclass(frozen=True)
class Layout:
    format: Format
    columns: Mapping[str, str]
    """Each field's column, by its plain name. An optional one may be absent from the table."""
    time_unit: TimeUnit | None
    is_unit_assumed: bool
    """Whether the unit is only the format's custom."""

    @property
    def has_turns(self) -> bool:
        """False if the user wants the recorded times, and not the pauses."""
        return self.columns["think_s"] != _IGNORED


def is_header(names: Sequence[str], options: ReadOptions) -> bool:
    """Whether a table with these column names has both lengths."""
    return _recognise(names, options) is not None


def find_layout(table: Table, options: ReadOptions) -> Layout:
    mapped = _mapped(options)
    for field, name in mapped.items():
        _check_present(table, name, ("columns", Columns.model_fields[field].alias or field))
    for name in options.where or ():
        _check_present(table, name, ("where", name))
    for index, name in enumerate(options.extra_columns or ()):
        _check_present(table, name, ("extra_columns", index))
    format = _recognise(table.names, options)
    if format is None:
        raise _unrecognised(table)
    names = _find_columns(format, table.names) | mapped
    columns = {field: plain(name) or _IGNORED for field, name in names.items()}
    for column in columns.values():
        if list(map(plain, table.names)).count(column) > 1:
            raise InputError(f"{table.title} has two columns named {table.spelling(column)!r}. Remove one.")
    unit = options.time_unit or _unit_in(names["arrival"])
    if unit is None and format.time_unit and columns["arrival"] == plain(format.columns["arrival"]):
        return Layout(format, columns, format.time_unit, True)
    return Layout(format, columns, unit, False)


def check_alike(table: Table, first: Table, options: ReadOptions) -> None:
    """One reader takes all of a trace's files, so they must name their times and lengths alike."""
    names = []
    for each in (table, first):
        columns = find_layout(each, options).columns
        present = {plain(name) for name in each.names}
        names.append([columns[field] for field in ("arrival", *LENGTHS) if columns[field] in present])
    if names[0] != names[1]:
        own, expected = (
            ", ".join(map(each.spelling, n)) for each, n in zip((table, first), names, strict=True)
        )
        raise InputError(
            f"{table.title} has the columns {own}, and {first.title} has {expected}. The files of one trace "
            "must have one format: rename the columns, or list only the files that belong together."
        )


def _check_present(table: Table, name: str, key: Key) -> None:
    if name and plain(name) not in map(plain, table.names):
        raise InputError(f"{table.title} has no column {name!r}. {suggest(name, table.names)}", key)


def _mapped(options: ReadOptions) -> dict[str, str]:
    return options.columns.model_dump(exclude_none=True) if options.columns else {}


def _find_columns(format: Format, names: Sequence[str]) -> dict[str, str]:
    """Each field's name in this format. Any format may have the optional columns of the project's own."""
    present = set(map(plain, names))
    choices = {field: spec.split("|") for field, spec in {**OWN.columns, **format.columns}.items()}
    choices["arrival"] += OWN.columns["arrival"].split("|")
    return {field: next((n for n in each if plain(n) in present), each[0]) for field, each in choices.items()}


def _recognise(names: Sequence[str], options: ReadOptions) -> Format | None:
    present, mapped = set(map(plain, names)), _mapped(options)

    def is_readable(format: Format) -> bool:
        needed = [mapped.get(field, "").replace("|", " ") or format.columns[field] for field in LENGTHS]
        return all(_has(present, spec) for spec in (*needed, *format.marks))

    # With both lengths mapped, any unmarked format would do. The first, the project's own, assumes no unit.
    return next(filter(is_readable, FORMATS), None)


def _has(present: set[str], spec: str) -> bool:
    return any(plain(name) in present for name in spec.split("|"))


def _unit_in(name: str) -> TimeUnit | None:
    """The unit that ends a name such as `time_ms`, `timeMs` or `Time (ms)`."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return next((u for u, spelled in _UNIT_WORDS.items() if words and re.fullmatch(spelled, words[-1])), None)


def _unrecognised(table: Table) -> InputError:
    present = set(map(plain, table.names))
    listed = ", ".join(f"{name!r:.40}" for name in islice(filter(None, table.names), 20))
    if {"completed", "totalinputtokens"} <= present:
        return InputError(f"{table.title} holds only totals. Run `vllm bench serve` with --save-detailed.")
    if "requestthroughputavg" in present:
        return InputError(f"{table.title} holds only totals. Give AIPerf's profile_export.jsonl.")
    if present & {"turns", "messages", "text", "textinput", "conversations"} and not any(
        _has(present, each.columns["prompt_tokens"]) for each in FORMATS
    ):
        return InputError(
            f"{table.title} holds text, and simkit has no tokenizer. Give the counts of tokens, as in a "
            "benchmark's results. If it has them, name them: "
            "`columns: {prompt_tokens: NAME, output_tokens: NAME}`."
        )
    if table.delimiter and len(table.names) == 1:
        mend = "Separate cells by commas, semicolons or tabs, and put no quotes around whole lines."
        return InputError(f"{table.title} has just one column, {listed}. {mend}")
    problem = "is in no known trace format"
    for format in (each for each in FORMATS if not each.marks):
        missing = [format.columns[field] for field in LENGTHS if not _has(present, format.columns[field])]
        if len(missing) == 1:
            problem = f"lacks the column {missing[0].partition('|')[0]!r} of the {format.name} format"
    return InputError(
        f"{table.title} {problem}. Its columns are {listed}. Check its header, or say which is "
        "which: `columns: {arrival: NAME, prompt_tokens: NAME, output_tokens: NAME}`, with a `time_unit`."
    )
