"""The results folder. Earlier results stay whole until later ones are, and users' own files stay for good.

Runs are saved as they finish: in the folder itself or, if it holds earlier results, in `unfinished/` within it.
One rename then commits those, and their files are moved up. Whoever next opens the folder completes a move
that was cut short.
"""

import os
import shutil
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from simkit.core.errors import InputError
from simkit.core.files import write_text
from simkit.core.run import Run
from simkit.experiments.config.yaml_text import format_yaml, read_yaml
from simkit.experiments.results.manifest import MANIFEST, read_manifest, write_manifest
from simkit.experiments.results.results import Results
from simkit.experiments.results.runs import SavedRun, copy_run, find_run, folder_names, remove_run, save_run
from simkit.experiments.results.tables import format_rows

_UNFINISHED = "unfinished"
_COMMITTED = ".committed"
_LOCK = ".simkit-lock"


class ResultsFolder:
    """A folder that this process is writing to. Get one from `writing`."""

    def __init__(self, path: Path, labels: Iterable[str]) -> None:
        self.path = path
        self._names = folder_names(labels)
        self._keys: dict[str, str] = {}
        self._earlier = read_manifest(path) or {}
        self._workspace = path / _UNFINISHED if "runs" in self._earlier else path
        _claim(self._workspace)
        write_manifest(self._workspace, {})

    def run_path(self, label: str) -> Path:
        """Where `save_run` is to put a run."""
        return self._workspace.absolute() / "runs" / self._names[label]

    def find(self, label: str, key: str, repeat: int = 0) -> SavedRun | None:
        """The run with this key, if it has been saved, now or by an earlier command."""
        path, earlier = self.run_path(label), self.path / "runs" / self._names[label]
        if find_run(path, key, repeat) is None and find_run(earlier, key, repeat) is not None:
            copy_run(earlier, path, repeat)
        if repeat == 0:
            self._keys[label] = key
        return find_run(path, key, repeat)

    def publish(self, results: Results) -> tuple[Results, Path]:
        """Make whole results of runs that `find` has found. Returns them, and the folder that they are in.

        Results with failed runs stay in `unfinished/` rather than displace anything better.
        """
        runs = {
            label: _entry(run, self._names[label], self._keys[label]) for label, run in results.runs.items()
        }
        about = {
            field: getattr(results, field) for field in ("name", "swept", "repeats", "inputs", "failures")
        }
        write_text(self._workspace / "summary.csv", format_rows(results.rows))
        write_text(self._workspace / "experiment.yaml", format_yaml(results.experiment))
        write_manifest(self._workspace, about | {"runs": runs})
        folder = self._workspace
        if not results.failures:
            _prune(folder, {entry["folder"] for entry in runs.values()}, results.repeats)
        if folder != self.path and (not results.failures or self._is_bettered_by(runs)):
            folder.rename(self.path / _COMMITTED)
            _complete_commit(self.path)
            folder = self.path
        saved = _saved_runs(folder, runs)
        moved = {
            label: saved[label] if isinstance(run, SavedRun) else run for label, run in results.runs.items()
        }
        return replace(results, runs=moved), folder

    def _is_bettered_by(self, runs: dict[str, Any]) -> bool:
        keys = {entry["key"] for entry in runs.values()}
        earlier = self._earlier["runs"].values()
        return bool(self._earlier["failures"]) and all(entry["key"] in keys for entry in earlier)


@contextmanager
def writing(path: Path, labels: Iterable[str]) -> Iterator[ResultsFolder]:
    """Take a new, empty or simkit folder for the runs with these labels."""
    _claim(path)
    with _locked(path):
        _complete_commit(path)
        try:
            yield ResultsFolder(path, labels)
        finally:
            _remove_if_unused(path / _UNFINISHED)
    _remove_if_unused(path)


def save(results: Results, folder: str | os.PathLike[str]) -> None:
    """Write the tables of results that are in memory."""
    with writing(Path(folder), results.runs) as target:
        for label, run in results.runs.items():
            key = run.key if isinstance(run, SavedRun) else uuid.uuid4().hex
            if target.find(label, key) is None:
                save_run(run, target.run_path(label), key)
        target.publish(results)


def load(folder: str | os.PathLike[str]) -> Results:
    """The results in a folder, as the run gave them. Each table is read when it is first used."""
    path = Path(folder).expanduser()
    if (path / _COMMITTED).is_dir():
        with _locked(path):
            _complete_commit(path)
    manifest = read_manifest(path)
    if manifest is None:
        fault = f"it has no {MANIFEST} of simkit's" if path.is_dir() else "there is no such folder"
        raise InputError(f"{fault}. Name a folder that `simkit run` wrote.", place=str(path))
    if "runs" not in manifest:
        raise InputError("the experiment has not finished. Run it again to resume it.", place=str(path))
    try:
        return Results(
            name=manifest["name"],
            runs=_saved_runs(path, manifest["runs"]),
            experiment=read_yaml(path / "experiment.yaml").value,
            swept=tuple(manifest["swept"]),
            repeats=manifest["repeats"],
            failures=manifest["failures"],
            inputs=manifest["inputs"],
        )
    except (KeyError, TypeError, AttributeError):
        raise InputError("it is damaged. Run the experiment again.", place=str(path / MANIFEST)) from None


@contextmanager
def recording_files(folder: Path) -> Iterator[None]:
    """Note the files written meanwhile, such as plots, so that they go when the tables are replaced."""
    before = _stamps(folder)
    try:
        yield
    finally:
        written = {name for name, stamp in _stamps(folder).items() if before.get(name) != stamp}
        if manifest := read_manifest(folder):
            write_manifest(folder, manifest | {"derived": sorted(written.union(manifest.get("derived", ())))})


def _stamps(folder: Path) -> dict[str, int]:
    files = [*folder.glob("report.html"), *folder.glob("plots/**/*")]
    return {file.relative_to(folder).as_posix(): file.stat().st_mtime_ns for file in files if file.is_file()}


def _entry(run: Run, name: str, key: str) -> dict[str, Any]:
    return {"folder": name, "key": key, "notes": run.notes, "summary": run.summary}


def _saved_runs(folder: Path, runs: dict[str, Any]) -> dict[str, Run]:
    return {
        label: SavedRun(folder / "runs" / Path(entry["folder"]).name, entry) for label, entry in runs.items()
    }


def _claim(path: Path) -> None:
    """Mark a folder as simkit's, unless it is somebody else's."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        if read_manifest(path) is None:
            if any(not file.name.startswith((f".{MANIFEST}", ".DS_Store")) for file in path.iterdir()):
                message = (
                    "this folder holds files, and is not simkit's. Choose a new or empty one with --out."
                )
                raise InputError(message, place=str(path))
            write_manifest(path, {})
    except OSError as error:
        message = f"cannot write results here: {error.strerror}. Choose another folder with --out."
        raise InputError(message, place=str(path)) from None


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Keep other processes out. The lock ends with its process, however that ends, and workers do not inherit it."""
    with (path / _LOCK).open("w") as file:
        if sys.platform != "win32":
            import fcntl

            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                message = "another simkit is writing here. Wait for it, or choose another folder with --out."
                raise InputError(message, place=str(path)) from None
            except OSError:
                pass  # Some network file systems have no locks.
        try:
            yield
        finally:
            with suppress(OSError):
                (path / _LOCK).unlink()


def _complete_commit(path: Path) -> None:
    """Move committed results up, over the earlier ones. Safe to do again after stopping anywhere."""
    source = path / _COMMITTED
    if manifest := read_manifest(source):
        derived = {"report.html", *(read_manifest(path) or {}).get("derived", ())}
        for name in derived.intersection(_stamps(path)):
            (path / name).unlink()
        with suppress(OSError):
            (path / "plots").rmdir()
        for file in [file for file in source.rglob("*") if file.is_file() and file != source / MANIFEST]:
            target = path / file.relative_to(source)
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)
        _prune(path, {entry["folder"] for entry in manifest["runs"].values()}, manifest["repeats"])
        (source / MANIFEST).replace(path / MANIFEST)
    shutil.rmtree(source, ignore_errors=True)


def _prune(folder: Path, names: set[str], repeats: int) -> None:
    """Remove the runs and repeats of other experiments."""
    for path in {
        record.parent
        for record in folder.glob("runs/*/*")
        if record.name in ("run.json", ".tmp.requests.csv")
    }:
        remove_run(path, repeats if path.name in names else 0)


def _remove_if_unused(folder: Path) -> None:
    if read_manifest(folder) is not None and [file.name for file in folder.iterdir()] == [MANIFEST]:
        (folder / MANIFEST).unlink()
        if folder.name == _UNFINISHED:
            folder.rmdir()
