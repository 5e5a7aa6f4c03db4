"""manifest.json: it marks a folder as simkit's, and says what the folder holds."""

import json
from pathlib import Path
from typing import Any

from simkit.core.errors import InputError
from simkit.core.files import write_text
from simkit.core.version import VERSION

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_GENERATOR = "simkit"


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """The folder's manifest, or None if it has none of simkit's. It has no `runs` until the results are whole."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        return None
    if not isinstance(manifest, dict) or manifest.get("generator") != _GENERATOR:
        return None
    if manifest.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"these results have format version {manifest.get('format_version')}, and simkit {VERSION} knows "
            f"versions up to {FORMAT_VERSION}. Upgrade simkit, or use another folder.",
            place=str(folder / MANIFEST),
        )
    return manifest


def write_manifest(folder: Path, contents: dict[str, Any]) -> None:
    head = {"generator": _GENERATOR, "format_version": FORMAT_VERSION, "package_version": VERSION}
    write_text(folder / MANIFEST, json.dumps(head | contents, indent=1) + "\n")
