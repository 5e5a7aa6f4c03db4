"""Finds a trace by path or by name, and reads it once per process."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from functools import lru_cache, partial
from pathlib import Path

from simkit.core.errors import InputError
from simkit.workloads import public
from simkit.workloads.rows import Rows
from simkit.workloads.traces.layout import is_header
from simkit.workloads.traces.options import ReadOptions
from simkit.workloads.traces.tables.table import Table


def resolve(source: str, folder: Path) -> Path:
    return (folder / os.path.expanduser(source)).absolute()


def load_trace(source: str, folder: Path, options: ReadOptions, key: str) -> Rows:
    """The rows of a file or of a public trace. `key` is the option that names it, for errors."""
    with _blaming(key):
        is_public = public.is_public(source, folder)
        path = public.fetch(source) if is_public else resolve(source, folder)
        if not os.path.isfile(path):
            raise _missing(source, path)
        status = path.stat()
        version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        rows = _read(
            path, version, options.model_dump_json(include=set(ReadOptions.model_fields), by_alias=True)
        )
    return rows.with_notes(f"Trace {source}: {public.TRACES[source].credit}.") if is_public else rows


def load_table(table: Table, options: ReadOptions, key: str) -> Rows:
    from simkit.workloads.traces.reading import TraceReader  # Generated traffic need not wait for pandas.

    with _blaming(key):
        return TraceReader(table, options).read()


@lru_cache(maxsize=4)
def _read(path: Path, version: tuple[int, ...], options_json: str) -> Rows:
    """`version` is only part of the cache's key: an edited file is read afresh."""
    from simkit.workloads.traces.reading import TraceReader
    from simkit.workloads.traces.tables.opening import open_table

    options = ReadOptions.model_validate_json(options_json)
    with open_table(path, partial(is_header, options=options)) as table:
        return TraceReader(table, options).read()


@contextmanager
def _blaming(key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        blames_option = error.key and error.key[0] in ReadOptions.model_fields
        raise error if blames_option else error.under(key) from None


def _missing(source: str, path: Path) -> InputError:
    if "://" in source:
        return InputError(f"{source} is a web address. Download the file, and give its path.")
    if os.path.isdir(path):
        return InputError(f"{path} is a folder. Name the trace file in it.")
    neighbours = os.listdir(path.parent) if os.access(path.parent, os.R_OK) and path.parent.is_dir() else []
    nearest = get_close_matches(path.name, [*neighbours, *public.TRACES], n=1)
    hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
    return InputError(
        f"no such file: {path}. {hint}Paths count from the experiment's folder. "
        f"The public traces are {', '.join(public.TRACES)}."
    )
