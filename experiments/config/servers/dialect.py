"""One engine's way to state its settings. Reading and printing go by the same `Flag`s."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, get_args, get_origin

from simkit.core.errors import InputError
from simkit.core.markers import Flag, LaunchCommand, declared
from simkit.core.policy import Policy
from simkit.core.pool import Pool
from simkit.experiments.config.servers.arguments import (
    Argument,
    from_mapping,
    is_unset,
    plain_name,
    split_words,
)
from simkit.experiments.config.servers.launch import Launch
from simkit.experiments.config.servers.passed_over import is_passed_over
from simkit.experiments.config.yaml_text import parse_yaml

Values = dict[str, Any]
"""By the names of `Dialect.flags`."""
NAMES = ("model", "drafter", "revision", "served_model_name")
"""The values that are text, whatever they look like."""
SIZES = ("tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size", "expert_parallel_size")
MODEL, DRAFTER = "MODEL", "DRAFTER"
"""In a printed command, these stand for checkpoints that the experiment does not name."""
_WORDS = {"true": True, "false": False, "none": None, "null": None, "": None}


@dataclass
class Server:
    """What a command or a log says."""

    kind: str
    values: Values = field(default_factory=dict)
    written: dict[str, str] = field(default_factory=dict)
    """The flag that gave each value."""
    notes: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """The flags that may bear on timing, and are not simulated."""
    logged_tokens: int | None = None
    logged_gib: float | None = None

    def count(self, name: str, default: int = 1, least: int = 1) -> int:
        """Takes a whole number out of the values."""
        if type(value := self.values.pop(name, default)) is not int or value < least:
            raise InputError(
                f"{self.written[name]} should be a whole number from {least} up, not {value!r:.40}."
            )
        return value

    def amount(self, name: str) -> float:
        """Takes a number out of the values; 0 if it is absent."""
        if type(value := self.values.pop(name, 0)) not in (int, float) or value < 0:
            raise InputError(f"{self.written[name]} should be a number from 0 up, not {value!r:.40}.")
        return float(value)

    def leave_out(self, name: str) -> None:
        if (value := self.values.pop(name, None)) is not None:
            self.left_out.append(self.written[name] + f" {value}"[:41] * (value is not True))


@dataclass
class Printing:
    """A command in the making."""

    values: Values
    pool: Pool
    role: str
    """`prefill` or `decode`, in a fleet that has both."""
    remarks: list[str] = field(default_factory=list)


class Dialect:
    """By itself, that of an engine whose every flag stands for one setting."""

    own_flags: ClassVar[Mapping[str, Flag]] = {}
    """For the values that `read` turns into settings, and `write` makes of them."""
    kv_options: ClassVar[Mapping[str, str]] = {}
    """By `kv_cache` key, the option that sets it, where the policy's `kv_names` lacks one."""
    synonyms: ClassVar[Mapping[str, str]] = {}
    """Other names for the flags that take JSON."""
    defaults: ClassVar[Mapping[str, object]] = {}
    """Flags that are not simulated, with the value at which they do nothing. None is any value."""
    multiples: ClassVar[Mapping[str, int]] = {}
    """What a letter after a number stands for."""
    variables: ClassVar[str] = ""
    """The pattern of the environment variables that it reads."""
    file_flags: ClassVar[tuple[str, ...]] = ()
    takes_abbreviations: ClassVar[bool] = False
    nodes_remark: ClassVar[str] = ""
    proxy: ClassVar[str] = ""
    """What joins its prefill and decode servers."""

    def __init__(self, policy: type[Policy]) -> None:
        self.policy = policy
        self.command = policy.launch_command or LaunchCommand("", "")
        self.flags = {**self.command.flags, **declared(policy, Flag), **self.own_flags}
        self.options_by_kv_key = {
            **{key: option for option, key in getattr(policy, "kv_names", {}).items()},
            **self.kv_options,
        }

    def read(self, server: Server) -> None:
        """Turn the values of `own_flags` into settings."""

    def write(self, printing: Printing) -> None:
        """Turn settings into the values of `own_flags`."""

    def spell_keys(self, tree: Values, role: str) -> tuple[list[str], list[str]]:
        """The words before and after the command that give the values of flags with a `key`."""
        raise InputError(f"{self.command.title} takes no keys. Give each Flag a name.")

    def arguments(self, launch: Launch, folder: Path, server: Server) -> list[Argument]:
        """In rising order of precedence: variables, side files, and flags."""
        given, loose = split_words(launch.words)
        variables = [
            Argument(name.lower(), value, name)
            for name, value in launch.environment.items()
            if re.fullmatch(self.variables, name)
        ]
        files = [
            argument
            for each in given
            if each.name in self.file_flags
            for argument in _side_file(each, launch, folder)
        ]
        given = [each for each in given if each.name not in self.file_flags]
        if loose and not any(self.setting_of(each.name) == "model" for each in given):
            given.append(Argument("model", loose.pop(0), "the model"))
        for word in loose:
            if not is_unset(word):
                raise InputError(f"{word!r:.40} belongs to no flag. Check the dashes and quotes around it.")
            server.notes.append(f"The command does not set {word:.40}, so any flags in it are left out.")
        return [*variables, *self.with_files(given, files, launch, server)]

    def with_files(
        self, given: list[Argument], files: list[Argument], launch: Launch, server: Server
    ) -> list[Argument]:
        return files + given

    def take(self, arguments: Iterable[Argument], server: Server) -> None:
        """Give the server the values of these arguments. The last one for a setting counts."""
        for name, given, written in arguments:
            root, dot, rest = name.partition(".")
            name = (self.synonyms.get(root, root) + dot + rest).lstrip(".")
            is_negated = self.command.has_negations and name.startswith("no_")
            setting = self.setting_of(name[3:] if is_negated else name)
            if setting is None:
                self._leave_out(name, given, written, server)
            elif is_unset(given) and setting not in NAMES:
                raise InputError(
                    f"{written} is {given:.40}, which the command does not set. Write its value."
                )
            else:
                value = False if is_negated else self._value(setting, given)
                server.values[setting], server.written[setting] = value, written
        server.values = {name: value for name, value in server.values.items() if value is not None}
        for name, option in self.policy.model_fields.items():
            if get_origin(option.annotation) is Literal and name in server.values:
                choices = [choice.lower() for choice in get_args(option.annotation)]
                if str(server.values[name]).lower() not in choices:
                    server.leave_out(name)

    def setting_of(self, name: str) -> str | None:
        if name in self._settings or is_passed_over(name) or not self.takes_abbreviations or len(name) < 4:
            return self._settings.get(name)
        begun = {s for spelling, s in self._settings.items() if spelling.partition(".")[0].startswith(name)}
        return begun.pop() if len(begun) == 1 else None

    @cached_property
    def _settings(self) -> dict[str, str]:
        """By each spelling."""
        return {"model": "model"} | {
            plain_name(spelling): setting
            for setting, flag in self.flags.items()
            for spelling in (flag.name_for(setting), flag.key, flag.variable.lower(), *flag.aliases)
            if spelling
        }

    def _leave_out(self, name: str, given: object, written: str, server: Server) -> None:
        root, value = name.partition(".")[0], self._scalar(given)
        if not (value is None or is_passed_over(name) or self.defaults.get(name, ...) in (None, value)):
            # Of JSON that is not read at all, one name is enough.
            is_read = any(spelling.startswith(f"{root}.") for spelling in self._settings)
            server.left_out.append(written if is_read else written.partition(".")[0])

    def _value(self, setting: str, given: Any) -> Any:
        if setting in NAMES:
            name = given[0] if given and isinstance(given, list) else given
            return None if name in (True, None, "None", []) else str(name)
        if isinstance(given, list):
            return [self._scalar(each) for each in given]
        ours = {word: value for value, word in self.flags[setting].values.items()}
        return ours[given] if isinstance(given, str) and given in ours else self._scalar(given)

    def _scalar(self, given: object) -> object:
        if not isinstance(given, str):
            return given
        if number := re.fullmatch(r"([-+]?\d[\d_]{0,24})(\.\d{1,24})?([A-Za-z]{0,2})", given):
            whole, fraction, unit = number[1].replace("_", ""), number[2], number[3]
            if unit in self.multiples:
                return round(float(whole + (fraction or "")) * self.multiples[unit])
            if not (fraction or unit):
                return int(whole)
        with suppress(ValueError):
            if abs(float(given)) < 2**63:
                return float(given)
        return _WORDS.get(given.lower(), given)


def _side_file(argument: Argument, launch: Launch, folder: Path) -> list[Argument]:
    if not isinstance(argument.value, str):
        raise InputError(f"{argument.written} should be followed by one file's name.")
    text, source = launch.side_file(argument.value, folder)
    values = parse_yaml(text, source).value or {}
    if not isinstance(values, dict):
        raise InputError(f"{source}, which {argument.written} names, should consist of `key: value` lines.")
    return from_mapping(values)


def one_side(server: Server, name: str) -> None:
    """Note a flag that makes this a prefill or a decode server."""
    if server.values.pop(name, None):
        server.notes.append(
            f"By {server.written[name]}, this server shares its KV with others. It is simulated as one that "
            "does all its own prefill and decode. For separate pools, set fleet.prefill and fleet.decode."
        )
