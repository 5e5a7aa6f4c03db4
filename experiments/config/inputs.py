"""The files that a run reads: known by their hashes for resuming, and sent to workers that lack them."""

import hashlib
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from simkit.core.errors import InputError, Key
from simkit.core.plugins import Registry
from simkit.core.specs.huggingface.hub import fetch_config, is_hub_id
from simkit.core.specs.loading import config_file, preset_name, sidecar_file
from simkit.cost_models import COST_MODELS
from simkit.experiments.config.scenario import path_options
from simkit.experiments.config.tree import ABSENT, Tree, expand, get
from simkit.policies import POLICIES, ROUTERS
from simkit.workloads import public
from simkit.workloads.build import input_files
from simkit.workloads.settings import WorkloadSettings

SIDECAR_NAME = "hf_quant_config"
"""Ends the key of a file that no setting names: it is found beside a model's config."""

_MODELS: tuple[Key, ...] = (("model",), ("speculative", "model"))
_PLUGINS: dict[Key, Registry[Any]] = {
    ("policy",): POLICIES,
    ("cost_model",): COST_MODELS,
    ("fleet", "router"): ROUTERS,
    ("fleet", "prefill", "policy"): POLICIES,
    ("fleet", "decode", "policy"): POLICIES,
}


@dataclass(frozen=True)
class Input:
    path: Path
    sha256: str
    stamp: tuple[int, int]

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            stamp = _stamp(path)
            with path.open("rb") as file:
                return cls(
                    Path(os.path.abspath(path)), hashlib.file_digest(file, "sha256").hexdigest(), stamp
                )
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None

    def check_unchanged(self) -> None:
        """Otherwise a run would be saved under the hash of a file that it did not read."""
        if not self.path.exists() or (
            _stamp(self.path) != self.stamp and self.read(self.path).sha256 != self.sha256
        ):
            raise InputError(f"{self.path} changed while the experiment ran. Run it again.")


def find_files(settings: Tree, workload: WorkloadSettings, folder: Path) -> Iterator[tuple[Key, Path]]:
    """Each file that a run's checked settings name, by the key that names it."""
    for key, path in input_files(workload, folder).items():
        yield ("workload", *key), path
    if isinstance(workload.trace, str) and public.is_public(workload.trace, folder):
        yield ("workload", "trace"), public.fetch(workload.trace)
    for key in _MODELS:
        model = get(settings, (*key, "name"))
        if isinstance(model, str) and (config := config_file(model, folder) or _cached_config(model)):
            yield (*key, "name"), config
            if sidecar := sidecar_file(config):
                yield (*key, SIDECAR_NAME), sidecar
    for key, registry, given in _plugins(settings):
        if isinstance(kind := given["kind"], str) and kind not in registry.built_in:
            source = kind.rpartition(":")[0]
            file = (
                folder / source if source.endswith(".py") else getattr(sys.modules[source], "__file__", None)
            )
            if file:
                yield (*key, "kind"), Path(file)
        options = path_options(registry.find(kind, folder), given, folder)
        yield from (((*key, name), path) for name, path in options.items() if path.is_file())


def has_live_class(settings: Tree) -> bool:
    """Whether a plug-in came as a class from Python, so that no file says what it does."""
    return any(isinstance(given["kind"], type) for _, _, given in _plugins(settings))


def naming(copy: Path, key: Key, value: Any) -> Any:
    """What to write at `key`, in place of `value`, so that it names a copy of its file."""
    if key[-1] != "kind":
        return str(copy)
    module, _, name = value.rpartition(":")
    # A module within a package needs the rest of the package, which has to be installed.
    return f"{copy}:{name}" if module.endswith(".py") or module == copy.stem else value


def _cached_config(model: str) -> Path | None:
    source = fetch_config(model)[1] if is_hub_id(model) and not preset_name(model) else ""
    return Path(source) if os.path.isfile(source) else None


def _plugins(settings: Tree) -> Iterator[tuple[Key, Registry[Any], Tree]]:
    for key, registry in _PLUGINS.items():
        given = get(settings, key)
        if given is not ABSENT and given is not None:
            given = expand(key[-1], given)
            # A pool's own policy options go with the run's kind, unless it names another.
            yield key, registry, given if "kind" in given else {"kind": settings["policy"]["kind"], **given}


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
