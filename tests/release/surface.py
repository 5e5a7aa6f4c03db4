"""Every name that users may rely on. `python -m tests.release.surface` adds new ones to surface.txt."""

import inspect
from pathlib import Path
from types import MethodDescriptorType

import typer.main

import simkit
import simkit.testing
from simkit.core.run import TABLES
from simkit.experiments.cli import app
from simkit.experiments.config.schema import build_schema
from tests.helpers import run

RECORDED = Path(__file__).with_name("surface.txt")


def python_names():
    for name in simkit.__all__:
        yield from _members(f"simkit.{name}", getattr(simkit, name))
    yield from _members("simkit.testing.check_policy", simkit.testing.check_policy)


def _members(path, value):
    yield path
    if inspect.isfunction(value) or isinstance(value, MethodDescriptorType):  # the second, if compiled
        parameters = inspect.signature(value).parameters.values()
        for position, parameter in enumerate(p for p in parameters if p.name not in ("self", "cls")):
            place = "" if parameter.kind is parameter.KEYWORD_ONLY else f"{position}: "
            yield f"{path}({place}{parameter.name})"
    elif inspect.isclass(value):
        for owner in (owner for owner in value.__mro__ if owner.__module__.startswith("simkit")):
            names = {*vars(owner), *vars(owner).get("__annotations__", {})}
            for name in sorted(name for name in names if not name.startswith(("_", "model_"))):
                yield from _members(f"{path}.{name}", vars(owner).get(name))


def flags():
    for verb, command in typer.main.get_command(app).commands.items():
        yield f"simkit {verb}"
        yield from (
            f"simkit {verb} {flag}"
            for option in command.params
            for flag in option.opts
            if flag.startswith("-")
        )


def yaml_keys(schema, owner="experiment"):
    if isinstance(schema, dict):
        owner = schema.get("title", owner) if "properties" in schema else owner
        for key, value in schema.get("properties", {}).items():
            yield f"yaml {owner}.{key}"
            if isinstance(value, dict):
                yield from (f"yaml {owner}.{key}: {choice}" for choice in value.get("enum", ()))
    for inner in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from yaml_keys(inner, owner)


def columns():
    result = run({"kind": "continuous"}, [(0, 1, 2)])
    yield from (f"column summary.{name}" for name in result.summary)
    yield from (f"column {table}.{name}" for table in TABLES for name in getattr(result, table))


def surface():
    return {*python_names(), *flags(), *yaml_keys(build_schema()), *columns()}


if __name__ == "__main__":
    known = RECORDED.read_text().splitlines() if RECORDED.exists() else []
    RECORDED.write_text("\n".join(sorted({*known, *surface()})) + "\n")
