"""Finds a trace by path or by name, and reads it once per process."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from functools import lru_cache, partial
from pathlib import Path

from simkit.core.errors import InputError
from simkit.workloads import public
from simkit.workloads.rows import Rows
from simkit.workloads.traces.layout import check_alike, find_layout, is_header
from simkit.workloads.traces.options import ReadOptions, TraceSource
from simkit.workloads.traces.scrapes import Scraped, is_scrape, read_scrapes
from simkit.workloads.traces.tables.several import SeveralTables
from simkit.workloads.traces.tables.table import Table

_NOT_DATA = re.compile(
    r"[._].*|(readme|licen[cs]e|notice)(\..*)?|.*\.(md|ya?ml|py|sh|png)|thumbs\.db|desktop\.ini"
)
"""What else a folder of traces tends to hold."""
_Versions = tuple[tuple[Path, tuple[int, ...]], ...]


def resolve(source: str, folder: Path) -> Path:
    return (folder / os.path.expanduser(source)).absolute()


def trace_files(source: TraceSource, folder: Path) -> list[Path]:
    """The files that `source` names. A public trace is fetched."""
    paths = []
    for name in [source] if isinstance(source, str) else source:
        path = public.fetch(name) if public.is_public(name, folder) else resolve(name, folder)
        if not os.path.isfile(path) and not os.path.isdir(path):
            raise _missing(name, path)
        paths += [path] if os.path.isfile(path) else _within(path)
    if repeated := [path for path, count in Counter(map(os.path.realpath, paths)).items() if count > 1]:
        raise InputError(f"{repeated[0]} is named twice. Name it once; `repeat` plays a trace again.")
    return paths


def load_scrapes(source: TraceSource, folder: Path, options: ReadOptions, key: str) -> Scraped | None:
    """None if the files are not Prometheus scrapes."""
    with _blaming(key):
        paths = trace_files(source, folder)
        if is_scrape(paths[0]):
            return read_scrapes(paths, options)
        if options.scrape_interval_s is not None:
            raise InputError(f"{paths[0]} is no Prometheus scrape. Remove this key.", ("scrape_interval_s",))
    return None


def load_trace(source: TraceSource, folder: Path, options: ReadOptions, key: str) -> Rows:
    """The rows of files or of a public trace. `key` is the option that names it, for errors."""
    if scraped := load_scrapes(source, folder, options, key):
        return scraped.rows(None, 0)
    with _blaming(key):
        statuses = {path: path.stat() for path in trace_files(source, folder)}
        files = tuple(
            (path, (s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns)) for path, s in statuses.items()
        )
        rows = _read(files, options.model_dump_json(include=set(ReadOptions.model_fields), by_alias=True))
    names = [source] if isinstance(source, str) else source
    return rows.with_notes(
        *(f"Trace {name}: {public.TRACES[name].credit}." for name in names if public.is_public(name, folder))
    )


def load_table(table: Table, options: ReadOptions, key: str) -> Rows:
    from simkit.workloads.traces.reading import TraceReader  # Generated traffic need not wait for pandas.

    with _blaming(key):
        return TraceReader(table, options).read()


@lru_cache(maxsize=4)
def _read(files: _Versions, options_json: str) -> Rows:
    """The versions are only part of the cache's key: an edited file is read afresh."""
    from simkit.workloads.traces.reading import TraceReader
    from simkit.workloads.traces.tables.opening import open_table

    options = ReadOptions.model_validate_json(options_json)
    is_known = partial(is_header, options=options)
    path, *rest = (path for path, _ in files)

    @contextmanager
    def open_next(path: Path) -> Iterator[Table]:
        with open_table(path, is_known) as table:
            check_alike(table, first, options)
            yield table

    with open_table(path, is_known) as first:
        if not rest:
            return TraceReader(first, options).read()
        find_layout(first, options)  # So that a fault of the first file is told of that file alone.
        return TraceReader(SeveralTables(first, rest, open_next), options).read()


def _within(folder: Path) -> list[Path]:
    """A folder's files, and its folders', in the order of their names: 2 comes before 10."""
    paths = [
        path
        for path in folder.rglob("*")
        if path.is_file()
        and not any(_NOT_DATA.fullmatch(part.lower()) for part in path.relative_to(folder).parts)
    ]
    if not paths:
        raise InputError(f"the folder {folder} holds no trace files. Check the path.")
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(30), str(path)))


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
    if "*" in source:
        return InputError(
            f"no such file: {path}. Patterns are not expanded: name a folder, or list the files."
        )
    neighbours = os.listdir(path.parent) if os.access(path.parent, os.R_OK) and path.parent.is_dir() else []
    nearest = get_close_matches(path.name, [*neighbours, *public.TRACES], n=1)
    hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
    return InputError(
        f"no such file: {path}. {hint}Paths count from the experiment's folder. "
        f"The public traces are {', '.join(public.TRACES)}."
    )
