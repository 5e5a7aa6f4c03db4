"""Reads text as people save it, and writes files whole or not at all."""

import codecs
import os
from pathlib import Path

from simkit.core.errors import InputError

CACHE_VARIABLE = "SIMKIT_CACHE"

_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def cache_folder() -> Path:
    """Where downloads are kept."""
    import pooch

    return Path(os.environ.get(CACHE_VARIABLE) or pooch.os_cache("simkit")).expanduser()


def detect_encoding(head: bytes) -> str:
    """The encoding of a text file that starts with these bytes."""
    for mark, encoding in _BYTE_ORDER_MARKS:
        if head.startswith(mark):
            return encoding
    if head[1:4:2] == b"\0\0":
        return "utf-16-le"
    if head[0:4:2] == b"\0\0":
        return "utf-16-be"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(head)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8-sig"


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


def write_text(path: Path, text: str) -> None:
    """Replace a file in one move, so that an interruption leaves the old one whole."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        draft.write_text(text, encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
