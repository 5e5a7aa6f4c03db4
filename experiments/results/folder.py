"""The results folder. Earlier results stay whole until later ones are, and users' own files stay for good.

Runs gather in `unfinished/` as they end, each under the key of all that decided it. One rename commits them.
Their files then move up to the documented paths, and the manifest is swapped last. Whoever next opens the
folder completes a move that was cut short.
"""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from simkit.core.errors import InputError
from simkit.core.files import write_text
from simkit.core.run import Run
from simkit.experiments.config.yaml_text import format_yaml, read_yaml
from simkit.experiments.overwriting import is_signed, refuse_others
from simkit.experiments.plots.catalog import CHROME_TRACE, FORMATS, PLOTS
from simkit.experiments.results.manifest import MANIFEST, claimed, holding, read_manifest, write_manifest
from simkit.experiments.results.results import Results
from simkit.experiments.results.runs import (
    SavedRun,
    check_run,
    checksum,
    copy_run,
    find_run,
    folder_names,
    is_whole,
    remove_run,
)
from simkit.experiments.results.tables import format_rows

_UNFINISHED = "unfinished"
_COMMITTED = ".committed"
_FIELDS = ("name", "swept", "repeats", "inputs", "failures")
_DAMAGED = "it is damaged. Run the experiment again."

Entries = dict[str, dict[str, Any]]
"""What the manifest holds of each run, by label."""


class ResultsFolder:
    """A folder that this process is writing to. Get one from `writing`."""

    def __init__(self, path: Path, labels: Iterable[str]) -> None:
        self.path = path
        self._names = folder_names(labels)
        self._keys: dict[str, str] = {}
        _check_tables(path, self._names.values())
        self._workspace = path / _UNFINISHED
        _remove_derived(self._workspace)
        # Only the folders listed here are ever tidied away.
        self._folders = sorted({*_folders(self._workspace), *self._names.values()})
        write_manifest(self._workspace, {"folders": self._folders})

    def run_path(self, label: str) -> Path:
        """Where `save_run` is to put a run."""
        return _run_path(self._workspace.absolute(), self._names[label])

    def reuse(self, label: str, key: str, repeat: int = 0) -> SavedRun | None:
        """The run with this key, if an earlier command saved it and it has not been damaged since."""
        path, earlier = self.run_path(label), _run_path(self.path, self._names[label])
        if not is_whole(path, key, repeat):
            if not is_whole(earlier, key, repeat):
                return None
            copy_run(earlier, path, repeat)
        return self.find(label, key, repeat)

    def find(self, label: str, key: str, repeat: int = 0) -> SavedRun | None:
        """The run with this key that has just been saved."""
        if repeat == 0:
            self._keys[label] = key
        return find_run(self.run_path(label), key, repeat)

    def publish(self, results: Results) -> tuple[Results, Path]:
        """Make whole results of runs that `find` has found. Returns them, and the folder that they are in.

        Results with failed runs stay in `unfinished/` rather than displace anything better.
        """
        folder = self._workspace
        entries = {label: self._entry(label, run) for label, run in results.runs.items()}
        # Where letter case is ignored, an old name and a new one can be the same folder.
        in_use = {path.stat().st_ino for label in self._names if (path := self.run_path(label)).is_dir()}
        for name in self._folders:
            if (path := _run_path(folder, name)).is_dir() and path.stat().st_ino not in in_use:
                remove_run(path)
        write_text(folder / "summary.csv", format_rows(results.rows))
        write_text(folder / "experiment.yaml", format_yaml(results.experiment))
        about = {field: getattr(results, field) for field in (*_FIELDS, "by_repeat")}
        about |= {"folders": sorted(self._names.values()), "runs": entries}
        write_manifest(folder, about | {"checksum": _checksum(about)})
        if not results.failures or self._is_bettered_by(entries):
            folder.rename(self.path / _COMMITTED)
            _complete_commit(self.path)
            folder = self.path
        in_memory = {label: run for label, run in results.runs.items() if not isinstance(run, SavedRun)}
        return replace(results, runs={**_saved_runs(folder, entries), **in_memory}), folder

    def _entry(self, label: str, run: Run) -> dict[str, Any]:
        name, key = self._names[label], self._keys[label]
        return {"folder": name, "key": key, "notes": run.notes, "summary": run.summary}

    def _is_bettered_by(self, entries: Entries) -> bool:
        """Whether the earlier results, if any, had failures too, and no run that the new ones lack."""
        earlier = read_manifest(self.path) or {}
        old, new = ({entry["key"] for entry in each.values()} for each in (earlier.get("runs", {}), entries))
        return not old or (bool(earlier["failures"]) and old <= new)


@contextmanager
def writing(path: Path, labels: Iterable[str]) -> Iterator[ResultsFolder]:
    """Take a new, empty or simkit folder for the runs with these labels."""
    with holding(path):
        _complete_commit(path)
        with claimed(path / _UNFINISHED):
            yield ResultsFolder(path, labels)


def load(folder: str | os.PathLike[str]) -> Results:
    """The results in a folder, as the run gave them. Each table is read when it is first used."""
    path = Path(folder).expanduser()
    if (path / _COMMITTED).is_dir():
        with holding(path):
            _complete_commit(path)
    manifest = read_manifest(path)
    if manifest is None:
        fault = f"it has no {MANIFEST} of simkit's" if path.is_dir() else "there is no such folder"
        raise InputError(f"{fault}. Name a folder that `simkit run` wrote.", place=str(path))
    is_begun = "folders" in manifest or (path / _UNFINISHED).is_dir()
    if not is_begun and (tables := sorted(file.name for file in path.glob("*.csv"))):
        message = f"it holds only a search's tables ({', '.join(tables)}). For runs, use `simkit run`."
        raise InputError(message, place=str(path))
    if "runs" not in manifest:
        raise InputError("the experiment has not finished. Run it again to resume it.", place=str(path))
    experiment = read_yaml(path / "experiment.yaml").value
    if not isinstance(experiment, dict) or not isinstance(experiment.get("policies", {}), dict):
        raise InputError(_DAMAGED, place=str(path / "experiment.yaml"))
    if manifest.get("checksum") not in (None, _checksum(manifest)):
        raise InputError(_DAMAGED, place=str(path / MANIFEST))
    try:
        about = {field: manifest[field] for field in _FIELDS}
        about["swept"] = tuple(about["swept"])
        runs = _saved_runs(path, manifest["runs"])
        about["by_repeat"] = manifest.get("by_repeat") or _stored_repeats(runs, about["repeats"])
        return Results(runs=runs, experiment=experiment, **about)
    except (KeyError, TypeError, AttributeError):
        raise InputError(_DAMAGED, place=str(path / MANIFEST)) from None


@contextmanager
def reopened(folder: Path) -> Iterator[Results]:
    """The results in a folder, which no other process may replace until the block ends."""
    load(folder)  # Refuses any other folder before it is claimed.
    with holding(folder):
        _complete_commit(folder)
        yield load(folder)


@contextmanager
def recording_files(folder: Path) -> Iterator[None]:
    """Note the plots written meanwhile, so that they go when the tables are replaced."""
    before = _stamps(folder)
    try:
        yield
    finally:
        written = {name for name, stamp in _stamps(folder).items() if before.get(name) != stamp}
        if manifest := read_manifest(folder):
            derived = sorted(written.union(manifest.get("derived", ())))
            write_manifest(folder, manifest | {"derived": derived})


def check_report(folder: Path, formats: Iterable[str] = (), also: Iterable[str] = ()) -> None:
    """Refuse a folder in which somebody else's file has the name of the report or of a plot."""
    if manifest := read_manifest(folder):
        names = {*_report_files(("png", *formats)), *also}.difference(manifest.get("derived", ()))
        refuse_others((folder / name for name in sorted(names)), option="")


def _checksum(manifest: Mapping[str, Any]) -> int:
    return checksum([manifest.get("runs"), manifest.get("by_repeat")])


def _report_files(formats: Sequence[str]) -> list[str]:
    return ["report.html", *(f"plots/{name}.{suffix}" for name in PLOTS for suffix in formats)]


def _check_tables(folder: Path, names: Iterable[str]) -> None:
    """A folder of simkit's may hold somebody else's files where no run has put its own yet."""
    known = _folders(folder)
    if "folders" not in (read_manifest(folder) or {}):
        refuse_others([folder / "summary.csv", folder / "experiment.yaml"], lambda _: False)
    for name in set(names).difference(known):
        check_run(_run_path(folder, name))


def _stamps(folder: Path) -> dict[str, int]:
    files = [*folder.glob("report.html"), *folder.glob("plots/**/*")]
    return {file.relative_to(folder).as_posix(): file.stat().st_mtime_ns for file in files if file.is_file()}


def _remove_derived(folder: Path) -> None:
    """A command that was killed while it drew has not listed its files, so their signatures count too."""
    signed = {name for name in (*_report_files(FORMATS), CHROME_TRACE) if is_signed(folder / name)}
    for name in _stamps(folder).keys() & signed.union((read_manifest(folder) or {}).get("derived", ())):
        (folder / name).unlink()
    with suppress(OSError):
        (folder / "plots").rmdir()


def _folders(folder: Path) -> list[str]:
    return list((read_manifest(folder) or {}).get("folders", ()))


def _run_path(folder: Path, name: str) -> Path:
    """The name may come from somebody else's manifest. On disk it is UTF-8, whatever the locale."""
    return folder / "runs" / os.fsdecode(Path(name).name.replace("..", "__").encode())


def _stored_repeats(runs: Mapping[str, SavedRun], repeats: int) -> dict[str, list[dict[str, Any]]]:
    """simkit 0.1.0 kept each repeat's figures only beside the run's tables, and judged only their means."""
    return {label: run.read_repeats(repeats) for label, run in runs.items() if repeats > 1}


def _saved_runs(folder: Path, entries: Entries) -> dict[str, SavedRun]:
    return {label: SavedRun(_run_path(folder, entry["folder"]), entry) for label, entry in entries.items()}


def _complete_commit(path: Path) -> None:
    """Put committed results in the place of the earlier ones. Safe to do again after stopping anywhere."""
    source = path / _COMMITTED
    if read_manifest(source):
        _remove_derived(path)
        # The summary moves before any run does, so until then every run here is an earlier one.
        for name in _folders(path) if (source / "summary.csv").exists() else ():
            remove_run(_run_path(path, name))
        files = [file for file in source.rglob("*") if file.is_file() and file != source / MANIFEST]
        for file in sorted(files, key=lambda file: len(file.parts)):
            target = path / file.relative_to(source)
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)
        (source / MANIFEST).replace(path / MANIFEST)
    shutil.rmtree(source, ignore_errors=True)
