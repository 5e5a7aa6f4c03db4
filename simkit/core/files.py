"""Reads text as people save it, and writes files whole or not at all."""

import codecs
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from simkit.core.errors import InputError

CACHE_VARIABLE = "SIMKIT_CACHE"


def cache_folder() -> Path:
    """Where downloads are kept."""
    import pooch

    return Path(os.environ.get(CACHE_VARIABLE) or pooch.os_cache("simkit")).expanduser()


def detect_encoding(head: bytes) -> str:
    """The encoding of a text file that starts with these bytes."""
    # Not charset-normalizer: it silently takes some short files of UTF-8 for Windows-1252 or UTF-16.
    encoding = json.detect_encoding(head)
    try:
        codecs.getincrementaldecoder(encoding)().decode(head)
    except UnicodeDecodeError:
        return "cp1252" if encoding == "utf-8" else encoding
    return encoding


def read_text(path: Path, max_bytes: int = 64 << 20) -> str:
    """A small text file's content, with plain newlines."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > max_bytes:
        raise InputError(
            f"{path} is over the limit of {max_bytes >> 20} MiB. Check that it is the right file."
        )
    try:
        text = data.decode(detect_encoding(data))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not text. Save it as UTF-8.") from None
    if text.startswith("version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull` in its repository.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def explain_json(error: json.JSONDecodeError) -> str:
    """The slip behind the error, and its mend."""
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :].lstrip()
    if not after:
        return "the file is empty or cut short. Get a new copy."
    if after.startswith(("//", "/*", "#")):
        return "JSON allows no comments. Remove this one."
    if re.match(r",\s*[}\]]", before[-1:] + after) or re.match(r",\s*[}\]]", after):
        return "JSON allows no trailing comma. Remove the comma before the closing bracket."
    if after.startswith(tuple("'\u2018\u2019\u201c\u201d")):
        return 'JSON needs straight double quotes ("). Replace these.'
    if after.startswith(("True", "False", "None")):
        return "JSON writes true, false and null in lower case. Save it with json.dump."
    if after.startswith("```"):
        return "this is a Markdown code fence, not JSON. Remove the lines of backticks."
    if after.startswith("<") and not before:
        return "this is a web page, not JSON. Download the raw file."
    return f"not valid JSON at {after.splitlines()[0][:30]!r} ({error.msg}). Mend it, or get a new copy."


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Name the file in an error that names none, as that of a full disk."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename is None:
            error.filename = str(path)
        raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which then takes the file's place in one move. An interruption leaves the old one."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with writing_to(path):
            yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
