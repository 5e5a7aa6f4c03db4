"""Compose files, Kubernetes manifests and Dockerfiles, as the shell commands that they stand for."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import yaml

from simkit.core.errors import InputError
from simkit.experiments.config.yaml_text import ODD_SPACES, explain_yaml

_IMAGE_KEY = re.compile(r"^[ \t-]*\"?image\"?:\s", re.MULTILINE)
_FROM = re.compile(r"^FROM\s+(?:--\S+\s+)*(\S+)", re.MULTILINE)
_INSTRUCTION = re.compile(r"^(ENV|ENTRYPOINT|CMD)\s+(.*)", re.MULTILINE)
_KUBERNETES_VARIABLE = re.compile(r"\$\((\w+)\)")


def as_commands(text: str) -> list[str] | None:
    """A `docker run` for each container. None if the text is a script."""
    text = text.translate(ODD_SPACES)
    if images := _FROM.findall(text):
        return [_from_dockerfile(text, images[-1])]
    if not _IMAGE_KEY.search(text):
        return None
    try:
        documents = list(yaml.compose_all(text, yaml.SafeLoader))
        if not all(isinstance(each, yaml.CollectionNode) or not each.value for each in documents):
            return None
        return [_from_container(each) for each in _containers(list(yaml.safe_load_all(text)), set())]
    except yaml.YAMLError as error:
        if not re.search(r"^(apiVersion|services):", text, re.MULTILINE):
            return None
        mend = " If this is a template, render it first." * ("{{" in text)
        raise InputError(f"{explain_yaml(error, text, 'the manifest')}{mend}") from None
    except (AttributeError, TypeError, KeyError, RecursionError):
        raise InputError("a container's command, args or variables are of the wrong kind.") from None


def _containers(value: object, seen: set[int]) -> Iterator[dict[str, Any]]:
    if not isinstance(value, dict | list) or id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, list):
        for item in value:
            yield from _containers(item, seen)
    elif isinstance(value.get("image"), str):
        yield value
    else:  # Compose keeps the parts that services share under `x-` keys.
        for key, item in value.items():
            yield from () if str(key).startswith("x-") else _containers(item, seen)


def _from_container(container: dict[str, Any]) -> str:
    is_kubernetes = "name" in container or "args" in container
    given = container.get("env") or container.get("environment") or {}
    if isinstance(given, list):
        pairs = [
            (each["name"], each.get("value")) if isinstance(each, dict) else each.partition("=")[::2]
            for each in given
        ]
        given = dict(pairs)
    variables = {name: _text(value) for name, value in given.items() if value not in (None, "")}
    options = [f"-e {_word(f'{name}={value}')}" for name, value in variables.items()]
    options += [f"-v {_word(each)}" for each in container.get("volumes") or () if isinstance(each, str)]
    keys = ("command", "args") if is_kubernetes else ("entrypoint", "command")
    entry_point, arguments = (_words(container.get(key)) for key in keys)
    if is_kubernetes:
        entry_point, arguments = (
            _KUBERNETES_VARIABLE.sub(lambda match: variables.get(match[1], match[0]), each)
            for each in (entry_point, arguments)
        )
    return _docker_run(options, container["image"], entry_point, arguments)


def _from_dockerfile(text: str, image: str) -> str:
    options, parts = [], {"ENTRYPOINT": "", "CMD": ""}
    for instruction, rest in _INSTRUCTION.findall(re.sub(r"\\[ \t\r]*\n", " ", text)):
        if instruction != "ENV":
            parts[instruction] = f"sh -c {shlex.quote(rest)}"
            with suppress(ValueError):
                parts[instruction] = _words(json.loads(rest))
        elif "=" in rest.partition(" ")[0]:
            options += [f"-e {each}" for each in re.findall(r"""\w+=(?:"[^"]*"|'[^']*'|\S*)""", rest)]
        else:
            options.append(f"-e {_word('='.join(rest.split(None, 1)))}")
    return _docker_run(options, image, parts["ENTRYPOINT"], parts["CMD"])


def _docker_run(options: list[str], image: str, entry_point: str, arguments: str) -> str:
    """Docker's own option takes one word, so a whole entry point goes after the image."""
    parts = ["docker run", *options, "--entrypoint env" * bool(entry_point), image, entry_point, arguments]
    return " \\\n  ".join(filter(None, parts))


def _words(given: Any) -> str:
    if isinstance(given, list):
        return " ".join(_word(_text(each)) for each in given)
    return re.sub(r"\\?\n", " ", (given or "").strip())


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _word(text: str) -> str:
    """Quoted, but for a variable, whose default may be of use."""
    return text if re.fullmatch(r"[\w=/.-]*\$\{[^{}\s]*\}[\w/.:-]*", text) else shlex.quote(text)
