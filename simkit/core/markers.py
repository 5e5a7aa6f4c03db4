"""What a policy says of an option, on its field: its role, the values to search, and its engine's flag.

seats: Annotated[int, Role.SEATS, Search(min=8, max=1024), Flag("--max-num-seqs")] = 256
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any, Self, TypeVar, get_args

from pydantic import Field, model_validator

from simkit.core.errors import InputError
from simkit.core.options import Options

Marker = TypeVar("Marker")
_USAGE = "write it as in Role.SEATS, Search([1, 2]) or Flag()"


class Role(StrEnum):
    """What an option does, which tells `explain` the delays that it bears on."""

    SEATS = auto()  # the most requests that run at once; None leaves it to the engine
    BUDGET = auto()  # the most work in a step; None leaves it to the engine
    OPTIONAL_SEATS = auto()  # for these two, None is no limit
    OPTIONAL_BUDGET = auto()
    PADDED_BUDGET = auto()  # the most tokens in a batch, padding included
    PROMPT_CAP = auto()  # the most tokens of one prompt in a step
    PREFILL_SEATS = auto()  # the most prompts in a step
    BATCH_SIZE = auto()  # the size that starts a batch, and its largest
    MIN_BATCH = auto()  # how many prompts must gather
    WINDOW = auto()  # how long requests may gather
    TIMEOUT = auto()  # when a partial batch starts; None is never
    POOL_SIZE = auto()  # a bound on the KV pool
    HEADROOM = auto()  # the KV memory that admission leaves free
    RESERVATION = auto()  # the way to set KV memory aside
    PREEMPTION = auto()  # the way to evict
    CHUNKING = auto()  # on: prompts are cut to the budget
    MIXING = auto()  # on: decodes join the steps of prompts
    PREFILL_FIRST = auto()  # on: prompts run ahead of the decodes
    BUCKETING = auto()  # on: prompts of like length are batched together
    STREAMING = auto()  # on: tokens are sent as they come


class Range(Options):
    """Numbers from `min` to `max`: whole ones, unless either has a decimal point."""

    min: int | float = Field(ge=0, le=2**29, description="The least value to try.")
    max: int | float = Field(ge=0, le=2**29, description="The greatest value to try.")

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.max <= self.min:
            raise InputError(f"{self.max:g} is not above min, {self.min:g}. Raise it.", ("max",))
        return self


class Search:
    """What `tune` tries for an option: `Search([0, 10, 100])`, or `Search(min=8, max=1024)`."""

    def __init__(self, values: Sequence[Any] = (), **ends: float) -> None:
        if bool(values) == bool(ends) or not isinstance(values, list | tuple | range):
            raise InputError("Search takes either a list of values, or min= and max=.")
        self.values: list[Any] | Range = list(values) or Range.parse(ends)


@dataclass(frozen=True, eq=False)
class Flag:
    """How the real engine's command gives a setting."""

    name: str = ""
    """Default: the option's own, as `--max-num-seqs`. The value follows it, or stands in place of `{}`."""
    scale: int = field(default=1, kw_only=True)
    """The flag's units in one of the option's. A scaled value is rounded to a whole number."""
    values: Mapping[Any, str] = field(default_factory=dict, kw_only=True)
    """The engine's word for each value, where they differ. The flag cannot give any other value."""
    off: str = field(default="", kw_only=True)
    """The words that turn a switch off, where leaving it out does not."""
    variable: str = field(default="", kw_only=True)
    """The environment variable that gives it, in place of a flag."""
    key: str = field(default="", kw_only=True)
    """Its dotted key within a built-in engine's JSON argument or side file, in place of a flag."""
    aliases: tuple[str, ...] = field(default=(), kw_only=True)
    """Other flags and keys that are read as this one."""

    def name_for(self, setting: str) -> str:
        return self.name or f"--{setting.replace('_', '-')}"


@dataclass(frozen=True)
class LaunchCommand:
    """The command that starts the real engine.

    `flags` is for settings outside the policy, as in `{"tensor_parallel_size": Flag("--tp")}`. The others are
    the rest of `hardware`'s parallel sizes, `max_model_len`, `dtype`, `kv_cache_dtype` and the keys of
    `kv_cache`. With a flag for `quantization` too, that one gives the formats below 16 bits.
    """

    title: str
    start: str
    """What comes before the flags."""
    flags: Mapping[str, Flag] = field(default_factory=dict)
    has_negations: bool = False
    """Whether --no-FLAG turns a switch off. Otherwise it is off unless named."""
    always: tuple[str, ...] = ()
    """The settings to state even at simkit's defaults, because the engine has others."""


def declared(kind: type[Options], marker: type[Marker]) -> dict[str, Marker]:
    """Each option's marker of one type, by the name that users write, in the order of the fields.

    A subclass that restates a field keeps the markers that it does not replace.
    """
    found = {}
    for name, option in kind.model_fields.items():
        for base in reversed(kind.__mro__):
            if issubclass(base, Options) and (stated := base.model_fields.get(name)):
                # In `Annotated[int, ...] | None`, pydantic leaves the markers on the union's arm.
                nested = [each for arm in get_args(stated.annotation) for each in get_args(arm)]
                for each in (*nested, *stated.metadata):
                    if isinstance(each, type) and each in (Role, Search, Flag):
                        raise InputError(f"{kind.__name__}.{name} has a bare {each.__name__}: {_USAGE}.")
                    if isinstance(each, marker):
                        found[option.alias or name] = each
    return found
