"""Puts the keys that each `server` stands for in its place, so that all later steps see plain entries."""

from collections.abc import Iterator
from dataclasses import replace

from simkit.core.errors import InputError, Key
from simkit.experiments.config.source import Source
from simkit.experiments.config.tree import ABSENT, Tree, get, put, split_key


def expand_servers(source: Source) -> tuple[Source, dict[str, tuple[str, ...]]]:
    """The source without `server` keys, and by label what the user should know of each server."""
    experiment, notes = source.settings, {}
    policies = experiment.get("policies")
    for label, entry in policies.items() if isinstance(policies, dict) else ():
        if isinstance(entry, dict) and "server" in entry:
            from simkit.experiments.config.servers.entry import expand_entry

            key = ("policies", label)
            try:
                expansion = expand_entry(entry, experiment, _varied(experiment, label), source.base_dir)
            except InputError as error:
                raise (
                    error if error.place else source.locate(_placed(error, key, entry))
                ) from error.__cause__
            place = source.locate(InputError("", (*key, "server"))).place
            places = {
                (*key, *inner): ", ".join(filter(None, (place, f"from the server's {flag}" if flag else "")))
                for inner, flag in expansion.flags.items()
                if inner != ("kind",)
            }
            settings = put(source.settings, key, expansion.entry)
            source = replace(source, settings=settings, changes={**source.changes, **places})
            notes[label] = tuple(expansion.notes)
    return source, notes


def _placed(error: InputError, key: Key, entry: Tree) -> InputError:
    """A fault in the model's keys may lie in the experiment's own."""
    return error.under(*key) if error.key[0] != "model" or "model" in entry else error


def _varied(experiment: Tree, label: str) -> Iterator[Key]:
    """The keys of this entry that a sweep or a search varies."""
    for section in (("sweep",), ("tune", "ranges")):
        names = get(experiment, section)
        for name in names if names is not ABSENT and isinstance(names, dict) else ():
            key = split_key(name, experiment)
            if key[0] != "policies" or key[1:2] == (label,):
                yield key[{"policy": 1, "policies": 2}.get(str(key[0]), 0) :]
