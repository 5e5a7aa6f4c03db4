"""manifest.json: it marks a folder as simkit's, and says what the folder holds."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from simkit.core.errors import InputError
from simkit.core.files import write_text
from simkit.core.version import VERSION

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_GENERATOR = "simkit"
_LOCK = ".simkit-lock"
_KINDS = {"name": str, "repeats": int, "runs": dict, "inputs": dict, "failures": dict}
_LISTS_OF_NAMES = ("folders", "derived", "swept")
_DAMAGED = "it is damaged. Run the experiment into a new folder."


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """The manifest, or None if the folder is not simkit's. It has no `runs` until the results are whole."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except OSError:
        return None
    except ValueError:
        manifest = None
    if not isinstance(manifest, dict) and any(folder.glob("runs/*/run.json")):
        raise InputError(_DAMAGED, place=str(folder / MANIFEST))
    if not isinstance(manifest, dict) or manifest.get("generator") != _GENERATOR:
        return None
    if (version := manifest.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"these results have format version {version!r}, and simkit {VERSION} knows "
            f"versions up to {FORMAT_VERSION}. Upgrade simkit, or use another folder.",
            place=str(folder / MANIFEST),
        )
    if not _is_well_formed(manifest):
        raise InputError(_DAMAGED, place=str(folder / MANIFEST))
    return manifest


def _is_well_formed(manifest: dict[str, Any]) -> bool:
    lists = [manifest.get(field, []) for field in _LISTS_OF_NAMES]
    return all(isinstance(manifest.get(field, kind()), kind) for field, kind in _KINDS.items()) and all(
        isinstance(names, list) and all(isinstance(name, str) for name in names) for names in lists
    )


def write_manifest(folder: Path, contents: dict[str, Any]) -> None:
    head = {"generator": _GENERATOR, "format_version": FORMAT_VERSION, "package_version": VERSION}
    write_text(folder / MANIFEST, json.dumps(head | contents, indent=1) + "\n")


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Mark a folder as simkit's, unless it is somebody else's. A new one that stays empty goes again."""
    is_new = not os.path.exists(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if read_manifest(folder) is None:
            if any(not file.name.startswith((f".{MANIFEST}", ".DS_Store")) for file in folder.iterdir()):
                message = "this folder holds files, and is not simkit's. Name a new or empty one with --out."
                raise InputError(message, place=str(folder))
            write_manifest(folder, {})
    except OSError as error:
        message = f"cannot write results here: {error.strerror}. Name another folder with --out."
        raise InputError(message, place=str(folder)) from None
    try:
        yield
    finally:
        if is_new and [file.name for file in folder.glob("*")] == [MANIFEST]:
            shutil.rmtree(folder)


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Claim a folder, and keep other processes out of it."""
    with claimed(folder), ExitStack() as cleanup:
        try:
            cleanup.enter_context(FileLock(folder / _LOCK, timeout=0))
        except Timeout:
            message = "another simkit is writing here. Wait for it, or name another folder with --out."
            raise InputError(message, place=str(folder)) from None
        except OSError:
            pass  # Some network file systems have no locks.
        try:
            yield
        finally:
            with suppress(OSError):
                (folder / _LOCK).unlink()
