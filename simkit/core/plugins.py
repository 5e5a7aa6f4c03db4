"""Finds a policy, cost model or router by its `kind`."""

import hashlib
import importlib
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Generic, TypeVar

from simkit.core.errors import InputError, suggest
from simkit.core.files import read_text
from simkit.core.options import Options

T = TypeVar("T", bound=Options)


class Registry(Generic[T]):
    """Built-in kinds as `module:Class`, imported only when chosen, and users' own kinds."""

    def __init__(self, base: type[T], built_in: Mapping[str, str]) -> None:
        self.base = base
        self.built_in = built_in

    def find(self, kind: object, folder: Path = Path()) -> type[T]:
        """The class for a built-in name, `file.py:Class` (from `folder`), `module:Class` or a class."""
        found = kind
        if isinstance(kind, str):
            source, _, name = self.built_in.get(kind, kind).rpartition(":")
            if not source:
                mend = f"{suggest(kind, self.built_in)} For your own, write file.py:Class."
                raise InputError(f"unknown kind {kind!r}. {mend}", ("kind",))
            module = _load(source, folder)
            if not hasattr(module, name):
                classes = [key for key, value in vars(module).items() if self._is_kind(value)]
                raise InputError(f"{source} defines no {name!r}. {suggest(name, classes)}", ("kind",))
            found = getattr(module, name)
        if not (isinstance(found, type) and issubclass(found, self.base)):
            raise InputError(f"{kind!r} must name a subclass of simkit.{self.base.__name__}.", ("kind",))
        if found.__abstractmethods__:
            missing = ", ".join(sorted(found.__abstractmethods__))
            raise InputError(f"{found.__name__} must define {missing}.", ("kind",))
        return found

    def build(self, settings: Mapping[str, object], folder: Path = Path()) -> T:
        """An instance from `{kind: ..., option: value}`."""
        if "kind" not in settings:
            raise InputError(f"this key is required. {suggest('', self.built_in)}", ("kind",))
        options = {key: value for key, value in settings.items() if key != "kind"}
        return self.find(settings["kind"], folder).parse(options)

    def _is_kind(self, value: object) -> bool:
        return isinstance(value, type) and issubclass(value, self.base) and value is not self.base


def _load(source: str, folder: Path) -> ModuleType:
    try:
        return _load_file(folder / source) if source.endswith(".py") else importlib.import_module(source)
    except InputError as error:
        raise error.under("kind") from None
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if source in frame.filename]
        line = f", line {frames[-1].lineno}" if frames else ""
        raise InputError(f"cannot load {source}{line}: {type(error).__name__}: {error}", ("kind",)) from error


def _load_file(path: Path) -> ModuleType:
    text = read_text(path)
    # Named by path and content, so that an edited file is loaded afresh and shadows no installed module.
    name = f"simkit_plugin_{hashlib.sha256(bytes(path.resolve()) + text.encode()).hexdigest()[:16]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(text, str(path), "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
