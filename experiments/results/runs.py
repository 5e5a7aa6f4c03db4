"""One run's files: its tables, and a record of each repeat that says what it is and that it is whole."""

import hashlib
import json
import os
import re
import shutil
import unicodedata
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simkit.core.errors import InputError
from simkit.core.files import write_text, writing_to
from simkit.core.run import TABLES, Run, blocks_of, no_verifications
from simkit.experiments.overwriting import refuse_others
from simkit.experiments.results.tables import read_table, write_table

if TYPE_CHECKING:
    import pandas as pd

# People read the others. These are the largest, and only programs read them.
_FILES = {
    table: f"{table}.npz" if table in ("phases", "verifications") else f"{table}.csv" for table in TABLES
}
_OWN_FILE = re.compile(rf"(\.tmp\.)?({'|'.join(map(re.escape, _FILES.values()))})|run\.json|repeat-\d+\.json")
_RESERVED_ON_WINDOWS = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
_MAX_NAME_BYTES = 200
_NO_VERDICT = {"meets_slo": None, "slo_reason": None}


class SavedRun(Run):
    """A run whose tables are read when they are first used."""

    def __init__(self, path: Path, record: dict[str, Any]) -> None:
        self.path = path.absolute()
        self.key: str = record["key"]
        self.summary = record["summary"]
        self.notes = record["notes"]

    def __getattr__(self, table: str) -> "pd.DataFrame":
        if table not in TABLES:
            raise AttributeError(table)
        record = _read_record(self.path, 0)
        if not record and self.path.is_dir():
            message = "it is missing or damaged. Run the experiment again."
            raise InputError(message, place=str(_record_path(self.path, 0)))
        if record.get("key") != self.key:
            message = "this run has since been replaced or removed. Load it again, or simulate it again."
            raise InputError(message, place=str(self.path))
        from simkit.experiments.results.upgrade import halts_between_steps, with_all_columns  # needs pandas

        if table == "halts" and table not in record["tables"]:
            self.halts = halts_between_steps(self)
            return self.halts
        if table == "verifications" and table not in record["tables"]:
            return no_verifications()
        path = self.path / _FILES[table]
        try:
            frame = read_table(path, record["tables"][table]["columns"])
            if len(frame) != record["tables"][table]["rows"]:
                raise ValueError("rows have been added or removed")
            if table == "requests" and not frame["id"].is_monotonic_increasing:
                frame = frame.sort_values("id", ignore_index=True)  # as a spreadsheet may leave it
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            # NumPy takes any other file for a pickle, and would advise loading it unsafely.
            why = "" if path.suffix == ".npz" else f" ({error})"
            message = f"this is no longer the table that simkit wrote{why}. Run the experiment again."
            raise InputError(message, place=str(path)) from None
        frame = with_all_columns(table, frame)
        setattr(self, table, frame)
        return frame

    def read_repeats(self, count: int) -> list[dict[str, Any]]:
        """The run's row with each repeat's own figures, and no verdict."""
        row = {column: value for column, value in self.summary.items() if not column.endswith("_ci95")}
        records = (_read_record(self.path, repeat) for repeat in range(count))
        return [row | each.get("summary", dict.fromkeys(row)) | _NO_VERDICT for each in records]


def folder_names(labels: Iterable[str]) -> dict[str, str]:
    """A file name for each label, on any system: the label itself, where that is safe and distinct."""
    names: dict[str, str] = {}
    taken: set[str] = set()
    for label in labels:
        name = re.sub(r"^[^\w]|[^\w,=.+@() -]|[. ]$", "_", label).replace("..", "__")
        name = name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
        if _RESERVED_ON_WINDOWS.match(name):
            name = f"_{name}"
        if name != label or _folded(name) in taken:
            name += f"~{hashlib.sha256(label.encode(errors='surrogatepass')).hexdigest()[:8]}"
        taken.add(_folded(name))
        names[label] = name
    return names


def save_run(run: Run, path: Path, key: str, repeat: int = 0) -> None:
    """Save a run under `key`, the digest of all that decided it. Only the first repeat keeps its tables."""
    _clear(path, repeat)
    tables = {}
    for table in () if repeat else TABLES:
        with writing_to(file := path / _FILES[table]):
            num_rows, columns = write_table(blocks_of(run, table), file)
        tables[table] = {"rows": num_rows, **_fingerprint(file), "columns": columns}
    record = {"key": key, "summary": run.summary, "notes": run.notes, "tables": tables}
    write_text(_record_path(path, repeat), json.dumps(record | {"checksum": checksum(record)}))


def unpack_run(files: Mapping[str, bytes], path: Path, repeat: int = 0) -> None:
    """Save the files that `save_run` wrote on another machine, the record last."""
    for name in _clear(path, repeat):
        with writing_to(path / name):
            (path / name).write_bytes(files[name])


def find_run(path: Path, key: str, repeat: int = 0) -> SavedRun | None:
    """The run saved here under this key. Its tables are not looked at."""
    record = _read_record(path, repeat)
    return SavedRun(path, record) if record.get("key") == key else None


def is_whole(path: Path, key: str, repeat: int = 0) -> bool:
    """Whether the run with this key is here, with each file just as it was written."""
    record = _read_record(path, repeat)
    try:
        return record["key"] == key and all(
            about.get(name, found) == found
            for table, about in record["tables"].items()
            for name, found in _fingerprint(path / _FILES[table]).items()
        )
    except (OSError, KeyError):
        return False


def checksum(value: object) -> int:
    """Of plain values, however their JSON has been laid out since."""
    return zlib.crc32(json.dumps(value, sort_keys=True).encode())


def check_run(path: Path) -> None:
    """Refuse a folder with files of a run's names, unless they are a run's."""
    if "key" not in _read_record(path, 0):
        refuse_others((file for file in path.glob("*") if _OWN_FILE.fullmatch(file.name)), lambda _: False)


def copy_run(source: Path, target: Path, repeat: int = 0) -> None:
    """Copy one repeat's files, its record last. Links cost nothing, and files are only ever replaced."""
    for name in _clear(target, repeat):
        if not (source / name).exists():  # format version 1 has fewer tables
            continue
        try:
            os.link(source / name, target / name)
        except OSError:
            shutil.copyfile(source / name, target / name)


def remove_run(path: Path) -> None:
    """Remove a run's own files. Any other file stays."""
    for file in path.glob("*"):
        if _OWN_FILE.fullmatch(file.name):
            file.unlink()
    with suppress(OSError):
        path.rmdir()


def _clear(path: Path, repeat: int) -> list[str]:
    """Remove one repeat's files, and name them in the order to write them. They may be links to others."""
    path.mkdir(parents=True, exist_ok=True)
    names = [*(() if repeat else _FILES.values()), _record_path(path, repeat).name]
    for name in reversed(names):
        (path / name).unlink(missing_ok=True)
    return names


def _record_path(path: Path, repeat: int) -> Path:
    return path / (f"repeat-{repeat}.json" if repeat else "run.json")


def _read_record(path: Path, repeat: int) -> dict[str, Any]:
    """Empty if it is missing or damaged. simkit 0.1.0 wrote no checksum."""
    try:
        record = dict(json.loads(_record_path(path, repeat).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
    return record if record.pop("checksum", None) in (None, checksum(record)) else {}


def _fingerprint(path: Path) -> dict[str, int]:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 18):
            crc = zlib.crc32(block, crc)
        return {"bytes": file.tell(), "crc32": crc}


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
