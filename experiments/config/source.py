"""An experiment as the user gave it, and where each of its settings came from."""

import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from simkit.core.errors import InputError, Key, suggest
from simkit.experiments.config.tree import ABSENT, Tree, dotted, get, is_within, put
from simkit.experiments.config.yaml_text import MAX_DEPTH, MAX_VALUES, Document, at, read_yaml
from simkit.experiments.recipes import recipes

ExperimentLike = str | os.PathLike[str] | Mapping[str, Any]
"""A YAML file, a recipe's name, or a mapping of the same shape."""


@dataclass(frozen=True)
class Source:
    settings: Tree
    folder: Path
    """What its paths are relative to, unless it sets `base_dir`."""
    name: str = "experiment"
    file: str = ""
    root: Document | None = None
    changes: Mapping[Key, str] = field(default_factory=dict)
    """The keys set from outside the file, each with the words that stand for its place."""

    @property
    def base_dir(self) -> Path:
        given = self.settings.get("base_dir")
        return self.folder / os.path.expanduser(given) if isinstance(given, str) else self.folder

    def with_value(self, key: Key, value: object, place: str) -> "Source":
        # The outermost key that the change brings into being is the change's too: it may be misspelt.
        new = next((key[:n] for n in range(1, len(key)) if get(self.settings, key[:n]) is ABSENT), key)
        return replace(self, settings=put(self.settings, key, value), changes={**self.changes, new: place})

    def locate(self, error: InputError) -> InputError:
        """The error, with the place of its key."""
        if error.place:
            return error
        changed = [place for key, place in self.changes.items() if is_within(error.key, key)]
        place = changed[-1] if changed else at(self.file, self.root.line_of(error.key)) if self.root else ""
        return type(error)(error.message + ("" if changed else self._hint(error.key)), error.key, place)

    def _hint(self, key: Key) -> str:
        """For a key that suited its section until the section's kind or source was changed."""
        for changed, place in self.changes.items():
            if changed[-1] in ("kind", "trace", "requests") and changed[:-1] == key[:-1]:
                section = f"{dotted(key[:-1])}={{{changed[-1]}: ...}}"
                return f' ({place} keeps the keys beside it. To replace them all, set "{section}".)'
        return ""

    @contextmanager
    def locating(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise self.locate(error) from error.__cause__


def read_source(experiment: ExperimentLike) -> Source:
    if isinstance(experiment, Mapping):
        return _checked(Source({}, Path.cwd()), experiment)
    if not isinstance(experiment, str | os.PathLike):
        raise InputError(f"an experiment is a path, a recipe's name or a dict, not {experiment!r:.60}.")
    name = os.fspath(experiment)
    path = Path(os.path.expanduser(name))
    if os.path.isfile(path / "experiment.yaml") and name not in recipes():
        path /= "experiment.yaml"
    folder = path.absolute().parent
    if not os.path.exists(path) or os.path.isdir(path):
        if name not in recipes():
            fault = "this folder holds no experiment.yaml" if os.path.isdir(path) else "there is no such file"
            mend = f"Check the path, or name a recipe. {suggest(name, recipes())}"
            raise InputError(f"{fault}. {mend}", place=name)
        path, folder = recipes()[name], Path.cwd()
    root = read_yaml(path)
    return _checked(Source({}, folder, path.stem, str(path), root), root.value)


def plain(value: object, key: Key = ()) -> Any:
    """A copy in YAML's types, from Python's and NumPy's. Classes pass, as plug-ins. NaN does not."""
    count = 0

    def copy(value: Any, key: Key) -> Any:
        nonlocal count
        count += 1
        if len(key) >= MAX_DEPTH or count > MAX_VALUES:
            raise InputError(
                f"this is past the limit of {MAX_DEPTH} levels or {MAX_VALUES:,} values.", key[:2]
            )
        if isinstance(value, type) or value is None or type(value) in (bool, int, str):
            return value
        if isinstance(value, float):
            if not math.isfinite(value):
                raise InputError(f"{value} is not a finite number. Give one, or remove the key.", key)
            return float(value)
        if isinstance(value, Mapping):
            return {str(name): copy(inner, (*key, str(name))) for name, inner in value.items()}
        if isinstance(value, list | tuple | range):
            return [copy(inner, (*key, index)) for index, inner in enumerate(value)]
        return copy(_convert(value, key), key)

    return copy(value, key)


def _convert(value: Any, key: Key) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, str):
        return "".join(value)
    if hasattr(value, "columns") and hasattr(value, "to_dict"):
        rows = value.astype(object).where(value.notna(), None).to_dict("records")
        return [{name: cell for name, cell in row.items() if cell is not None} for row in rows]
    if hasattr(value, "tolist"):
        return value.tolist()
    mend = "Give numbers, text, lists and dicts; for a plug-in, give {'kind': the class, 'option': value}."
    raise InputError(f"a {type(value).__name__} cannot be a setting. {mend}", key)


def _checked(source: Source, settings: object) -> Source:
    with source.locating():
        if not isinstance(settings, Mapping):
            fault = "it is empty" if settings is None else "it does not consist of `key: value` lines"
            raise InputError(f"this is not an experiment: {fault}. Run `simkit init` to see one.")
        given = plain(settings)
    if isinstance(given.get("policies"), dict):
        entries = given["policies"].items()
        given["policies"] = {label: {"kind": e} if isinstance(e, str | type) else e for label, e in entries}
    return replace(source, settings=given)
