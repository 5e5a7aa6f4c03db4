"""Distributions of whole numbers from 1 up: prompt lengths, output lengths and turns."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import log
from pathlib import Path
from statistics import NormalDist
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError, model_validator

from simkit.core.errors import InputError, Key, suggest
from simkit.core.options import Options
from simkit.core.streams import stream
from simkit.core.workload import Ints
from simkit.workloads.kinds import parse_kind
from simkit.workloads.limits import MAX_TOKENS
from simkit.workloads.rows import Column
from simkit.workloads.traces.loading import load_trace
from simkit.workloads.traces.options import ReadOptions, TraceSource
from simkit.workloads.traffic.profiles import ProfileName, profile_lengths

Tokens = Annotated[int, Field(ge=1, le=MAX_TOKENS)]
_BATCH = 8192
"""Lengths are drawn in batches of one size, so that asking for more leaves the first ones alone."""
_MIN_SHARE_KEPT = 1e-3


@dataclass(frozen=True)
class Draw:
    """What lengths are being drawn for."""

    seed: int
    folder: Path
    scope: tuple[str | int, ...]
    """The names of the random stream, but for the column."""
    column: str

    def stream(self) -> np.random.Generator:
        return stream(self.seed, *self.scope, self.column)


class Distribution(Options):
    """Draws outside `min` and `max` are drawn again, never clipped."""

    min: Tokens | None = Field(None, description="Draw again below this.")
    max: Tokens | None = Field(None, description="Draw again above this.")

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.min and self.max and self.min > self.max:
            raise InputError(f"{self.max} is below min, {self.min}. Swap them or raise it.", ("max",))
        return self

    @abstractmethod
    def sample(self, draw: Draw) -> Iterator[Column]:
        """Batches of draws without end, before rounding and bounds."""

    def bounded(self, draw: Draw) -> Iterator[Ints]:
        """Batches of lengths without end."""
        low, high = self.min or 1, self.max or MAX_TOKENS
        kept = np.empty(0, np.int64)
        num_kept = 0
        for num_batches, batch in enumerate(self.sample(draw), 1):
            lengths = np.maximum(np.rint(batch), 1)
            lengths = lengths[(low <= lengths) & (lengths <= high)]
            kept = np.concatenate([kept, lengths.astype(np.int64)])
            num_kept += len(lengths)
            if num_batches >= 10 and num_kept < num_batches * _BATCH * _MIN_SHARE_KEPT:
                raise InputError(f"under 0.1% of the draws fall from {low:,} to {high:,}. Widen min and max.")
            if len(kept) >= _BATCH:
                yield kept[:_BATCH]
                kept = kept[_BATCH:]


class Formula(Distribution):
    """A distribution that needs only a random stream."""

    @abstractmethod
    def batch(self, rng: np.random.Generator) -> Column: ...

    def sample(self, draw: Draw) -> Iterator[Column]:
        rng = draw.stream()
        while True:
            yield self.batch(rng)


class Uniform(Formula):
    """Every length from `min` to `max` is as likely."""

    kind: Literal["uniform"] = "uniform"
    min: Tokens = Field(description="The shortest, included.")
    max: Tokens = Field(description="The longest, included.")

    def batch(self, rng: np.random.Generator) -> Column:
        return rng.integers(self.min, self.max, _BATCH, endpoint=True)


class Lognormal(Formula):
    """A long tail, set by two percentiles."""

    kind: Literal["lognormal"] = "lognormal"
    median: float = Field(ge=1, le=MAX_TOKENS, description="Half of the draws are shorter.")
    p90: float = Field(ge=1, le=MAX_TOKENS, description="Nine tenths of the draws are shorter.")

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.p90 < self.median:
            raise InputError(f"{self.p90:g} is below the median, {self.median:g}. Raise it.", ("p90",))
        return self

    def batch(self, rng: np.random.Generator) -> Column:
        return rng.lognormal(
            log(self.median), log(self.p90 / self.median) / NormalDist().inv_cdf(0.9), _BATCH
        )


class Exponential(Formula):
    """Each token is as likely to be the last."""

    kind: Literal["exponential"] = "exponential"
    mean: float = Field(ge=1, le=MAX_TOKENS, description="The mean, before any bounds.")

    def batch(self, rng: np.random.Generator) -> Column:
        # The exponential's form in whole numbers: rounding a continuous one would shift the mean.
        return rng.geometric(1 / self.mean, _BATCH)


class Normal(Formula):
    """A bell curve."""

    kind: Literal["normal"] = "normal"
    min: Tokens = Field(1, description="Draw again below this.")
    mean: float = Field(ge=1, le=MAX_TOKENS, description="The mean, before any bounds.")
    std: float = Field(ge=0, le=MAX_TOKENS, description="The standard deviation, before any bounds.")

    def batch(self, rng: np.random.Generator) -> Column:
        draws = rng.normal(self.mean, self.std, _BATCH)
        return draws[draws >= 0.5]


class Profile(Distribution):
    """The percentiles of a public trace, which need no download."""

    kind: Literal["profile"] = "profile"
    name: ProfileName = Field(description="The kind of traffic.")

    def sample(self, draw: Draw) -> Iterator[Column]:
        rng = draw.stream()
        while True:
            yield profile_lengths(self.name, draw.column, rng.uniform(0, 100, _BATCH))


class Sampled(Distribution, ReadOptions):
    """The lengths of rows picked at random from a trace."""

    kind: Literal["trace"] = "trace"
    path: TraceSource = Field(description="A trace, given as for `trace`.")

    def sample(self, draw: Draw) -> Iterator[Column]:
        lengths = load_trace(self.path, draw.folder, self, "path").columns[draw.column]
        # One stream for both columns, so that a prompt and an output from one trace come from one row.
        rng = stream(draw.seed, *draw.scope, "rows")
        while True:
            yield rng.choice(lengths, _BATCH)


class Component(Options):
    """One part of a mixture."""

    share: float = Field(1.0, gt=0, le=1e12, description="Its part of the draws, relative to the others.")
    tokens: "Lengths" = Field(description="Its lengths.")


class Mixture(Distribution):
    """Each draw comes from one of several distributions."""

    kind: Literal["mixture"] = "mixture"
    components: list[Component] = Field(min_length=1, description="The distributions and their shares.")

    def sample(self, draw: Draw) -> Iterator[Column]:
        rng = draw.stream()
        shares = np.array([component.share for component in self.components])
        sources = [
            _batches(
                component.tokens, replace(draw, scope=(*draw.scope, index)), ("components", index, "tokens")
            )
            for index, component in enumerate(self.components)
        ]
        while True:
            picks = rng.choice(len(shares), _BATCH, p=shares / shares.sum())
            yield np.stack([next(source) for source in sources])[picks, np.arange(_BATCH)]


_Form = Uniform | Lognormal | Exponential | Normal | Mixture | Sampled | Profile


def _parse(settings: Any) -> Any:
    profiles = get_args(ProfileName)
    if isinstance(settings, Mapping):
        return parse_kind(settings, get_args(_Form))
    if isinstance(settings, Distribution) or settings in profiles:
        return settings
    if isinstance(settings, str) and settings[:1].isalpha():
        raise InputError(f"{settings!r:.80} is not a number or a profile. {suggest(settings, profiles)}")
    return parse_tokens(
        settings, "a profile's name, or a distribution such as {kind: uniform, min: 1, max: 512}"
    )


def parse_tokens(value: object, other_forms: str) -> int:
    """A count of tokens, for an option that takes other forms too."""
    try:
        return int(TypeAdapter(Tokens).validate_python(value))
    except ValidationError:
        wanted = f"a whole number from 1 to {MAX_TOKENS:,}, {other_forms}"
        raise InputError(f"should be {wanted}, not {value!r:.80}.") from None


Lengths = Annotated[Tokens | ProfileName | _Form, BeforeValidator(_parse)]


def _batches(lengths: Lengths, draw: Draw, key: Key) -> Iterator[Ints]:
    if isinstance(lengths, int):
        lengths = Uniform(min=lengths, max=lengths)
    elif isinstance(lengths, str):
        lengths = Profile(name=lengths)
    try:
        yield from lengths.bounded(draw)
    except InputError as error:
        raise error.under(*key) from None


def draw_lengths(lengths: Lengths, count: int, draw: Draw, key: Key) -> Ints:
    """`count` lengths. `key` is the option's path, for errors."""
    batches = _batches(lengths, draw, key)
    return np.concatenate([next(batches) for _ in range(count // _BATCH + 1)])[:count]
