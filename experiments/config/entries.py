"""The entries of `policies`: their options, and the settings that they have of their own."""

from pathlib import Path

from simkit.core.errors import InputError, Key, suggest
from simkit.core.options import Options
from simkit.core.plugins import Registry, T
from simkit.experiments.config.settings import ENTRY_KEYS, SharedSettings
from simkit.experiments.config.tree import Tree, merge
from simkit.policies import POLICIES


def option_names(kind: type[Options]) -> list[str]:
    return [field.alias or name for name, field in kind.model_fields.items()]


def find_kind(registry: Registry[T], settings: object, folder: Path) -> type[T]:
    """The class that `{kind: ..., option: value}` names."""
    if not isinstance(settings, dict) or "kind" not in settings:
        raise InputError(f"this key is required. {suggest('', registry.built_in)}", ("kind",))
    return registry.find(settings["kind"], folder)


def run_settings(experiment: Tree, label: str) -> Tree:
    """One entry's settings over the experiment's, with its kind and options under `policy`."""
    entry = experiment["policies"][label]
    if not isinstance(entry, dict):
        entry = {"kind": entry}
    shared = {key: value for key, value in experiment.items() if key in SharedSettings.model_fields}
    own = {key: value for key, value in entry.items() if key in ENTRY_KEYS}
    options = {key: value for key, value in entry.items() if key not in ENTRY_KEYS}
    merged: Tree = merge(shared, own)
    return merged | {"policy": options}


def targets(key: Key, experiment: Tree, folder: Path) -> dict[str, Key]:
    """For a key `policy.OPTION...`, the same key in each entry that has the option, by label."""
    known = {"kind", *ENTRY_KEYS}
    found: dict[str, Key] = {}
    for label, entry in experiment["policies"].items():
        try:
            options = option_names(find_kind(POLICIES, _with_kind(entry, folder), folder))
        except InputError as error:
            raise error.under("policies", label) from error.__cause__
        known.update(options)
        if key[1:] and key[1] in ("kind", *ENTRY_KEYS, *options):
            found[label] = ("policies", label, *key[1:])
    if not found:
        option = str(key[1]) if key[1:] else ""
        raise InputError(f"no policy here has the option {option!r}. {suggest(option, known)}")
    return found


def _with_kind(entry: object, folder: Path) -> object:
    """Overrides are applied before an entry's `server` is replaced by its keys."""
    if not isinstance(entry, dict) or "server" not in entry:
        return entry
    from simkit.experiments.config.servers.entry import read_server

    return {"kind": read_server(entry["server"], folder).kind} | entry
