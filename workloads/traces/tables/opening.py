"""Opens a file as what its content says that it is, whatever its name."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO, cast

from simkit.core.errors import InputError
from simkit.core.files import detect_encoding
from simkit.workloads.limits import MAX_REQUESTS, MAX_TITLE_LINES, too_many_rows
from simkit.workloads.traces.tables.delimited import DelimitedTable
from simkit.workloads.traces.tables.records import RecordTable
from simkit.workloads.traces.tables.table import IsHeader, Table

_HEAD_BYTES = 1 << 16
_BLOCK_BYTES = 1 << 20
_UNREADABLE = (
    (b"PK\x03\x04", "a zip archive or an Excel workbook. Unpack it, or save the sheet as CSV"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook. Save the sheet as CSV"),
    (b"\x28\xb5\x2f\xfd", "compressed with zstd. Unpack it, or use gzip"),
    (b"\xfd7zXZ", "compressed with xz. Unpack it, or use gzip"),
    (b"BZh9", "compressed with bzip2. Unpack it, or use gzip"),
)
_JSON_START = re.compile(r"(?:\s*(?://|#|```)[^\n]*\n)*\s*(?:\{|\[\s*[{\]])")
_TITLE_ABOVE_JSON = re.compile(rf'(?:[^{{}}\n]*\n){{1,{MAX_TITLE_LINES}}}?(?=[ \t]*(?:\[\s*)?\{{\s*")')


@contextmanager
def open_table(path: Path, is_header: IsHeader) -> Iterator[Table]:
    try:
        with path.open("rb") as file:
            yield _choose(path, file, is_header)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged or cut-off gzip file ({error}). Copy it again.") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}. Check the path.") from None


def _peek(file: BinaryIO) -> bytes:
    head = file.read(_HEAD_BYTES)
    file.seek(0)
    return head


def _choose(path: Path, raw: BinaryIO, is_header: IsHeader) -> Table:
    file = cast(BinaryIO, gzip.GzipFile(fileobj=raw)) if _peek(raw).startswith(b"\x1f\x8b") else raw
    head = _peek(file)
    if head.startswith(b"PAR1"):
        try:
            from simkit.workloads.traces.tables.parquet import ParquetTable
        except ImportError:
            raise InputError(f"{path} is Parquet, which needs: pip install 'llm-simkit[parquet]'.") from None
        return ParquetTable(path, file)
    for magic, what in _UNREADABLE:
        if head.startswith(magic):
            raise InputError(f"{path} is {what}.")
    _check_length(path, raw, file)
    # A stray byte in a column that is never read does no harm, and in any other it is reported.
    text: TextIO = io.TextIOWrapper(file, detect_encoding(head), errors="replace")
    start = text.read(_HEAD_BYTES)
    text.seek(0)
    if not start.strip():
        raise InputError(f"{path} is empty. Export or copy it again.")
    if start.startswith("version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull` in its repository.")
    if start.lstrip().lower().startswith(("<!doctype", "<html", "<?xml")):
        raise InputError(f"{path} is a web page or XML, not a trace. Download the raw file.")
    if "\0" in start:
        line = start.count("\n", 0, start.index("\0")) + 1
        raise InputError(
            f"{path} is not text: line {line} has a NUL byte. Remove it, or use CSV, TSV, JSON, JSONL or "
            "Parquet, gzipped or not."
        )
    if _JSON_START.match(start):
        return RecordTable(path, text, is_header)
    table = DelimitedTable(path, text, is_header)
    if not is_header(table.names) and (title := _TITLE_ABOVE_JSON.match(start)):
        text.seek(0)
        text.read(title.end())
        return RecordTable(path, text, is_header, first_line=title[0].count("\n") + 1)
    return table


def _check_length(path: Path, raw: BinaryIO, file: BinaryIO) -> None:
    """Refuse too long a file before parsing it. Lines are counted only if its start foretells very many."""
    num_lines = file.read(_BLOCK_BYTES).count(b"\n")
    if num_lines and num_lines * path.stat().st_size / raw.tell() > MAX_REQUESTS / 2:
        while block := file.read(_BLOCK_BYTES):
            num_lines += block.count(b"\n")
            if num_lines > MAX_REQUESTS + MAX_TITLE_LINES + 1:
                raise too_many_rows(path)
    file.seek(0)
