"""The `arrivals` option: when requests are sent."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from simkit.core.errors import InputError
from simkit.core.options import Options
from simkit.core.workload import Floats
from simkit.workloads.kinds import parse_kind
from simkit.workloads.limits import MAX_REQUESTS, MAX_SECONDS

_MIN_RATE, _MAX_RATE = 1e-6, 1e12
_PAUSE_SIGMA = 1.5
"""The spread of the logarithm of the pauses in recorded agent conversations."""
Rate = Annotated[
    float, Field(ge=_MIN_RATE, le=_MAX_RATE, description="The mean rate, in requests per second.")
]
Burstiness = Annotated[
    float,
    Field(ge=1e-3, le=1e9, description="The gamma shape of the gaps: 1 is Poisson, and less is burstier."),
]


def mean_rate(arrival_s: Floats) -> float | None:
    """Requests per second: one over the mean gap. None if all come at one instant."""
    span_s = float(arrival_s[-1] - arrival_s[0])
    return (len(arrival_s) - 1) / span_s if span_s > 0 else None


class Capped(Options):
    max_concurrency: int | None = Field(
        None, ge=1, le=MAX_REQUESTS, description="The most requests in flight. The rest wait at the client."
    )


class Recorded(Capped):
    """The rows' own times."""

    kind: Literal["trace"] = "trace"
    rate: Rate | None = Field(None, description="Stretch or squeeze time to this many requests per second.")

    def rescale(self, arrival_s: Floats, size: float = 1.0) -> Floats:
        """The times of arrivals that bring `size` requests each, on average."""
        if self.rate is None:
            return arrival_s
        recorded = mean_rate(arrival_s)
        if recorded is None:
            raise InputError(
                "the requests all arrive at one instant, so they have no rate to rescale. "
                "Give them new arrivals, such as {kind: poisson, rate: 4}.",
                ("rate",),
            )
        return arrival_s * (recorded * size / self.rate)


class Process(Options):
    """Arrivals that replace any that the rows have."""

    @abstractmethod
    def times(self, count: int, rng: np.random.Generator, size: float = 1.0) -> Floats:
        """When `count` arrivals come, if each brings `size` requests on average."""


class Paced(Process, Capped):
    """An open loop that goes on at some rate."""

    @property
    def mean_rate(self) -> float:
        return float(dict(self)["rate"])

    def expected(self, time_s: float) -> float:
        """About how many requests have come by this time."""
        return self.mean_rate * time_s


def _unit_times(count: int, rng: np.random.Generator, burstiness: float) -> Floats:
    """Arrivals at a rate of one. Every other rate is a change of clock, and so uses the same draws."""
    return np.cumsum(rng.standard_gamma(burstiness, count)) / burstiness


class Poisson(Paced):
    """Independent arrivals."""

    kind: Literal["poisson"] = "poisson"
    rate: Rate

    def times(self, count: int, rng: np.random.Generator, size: float = 1.0) -> Floats:
        return _unit_times(count, rng, 1.0) * size / self.rate


class Gamma(Paced):
    """Gamma-distributed gaps, as in `vllm bench serve`."""

    kind: Literal["gamma"] = "gamma"
    rate: Rate
    burstiness: Burstiness = 1.0

    def times(self, count: int, rng: np.random.Generator, size: float = 1.0) -> Floats:
        return _unit_times(count, rng, self.burstiness) * size / self.rate


class EvenlySpaced(Paced):
    """Equal gaps, from time 0."""

    kind: Literal["evenly_spaced"] = "evenly_spaced"
    rate: Rate

    def times(self, count: int, rng: np.random.Generator, size: float = 1.0) -> Floats:
        return np.arange(count, dtype=float) * size / self.rate


class AllAtOnce(Process, Capped):
    """Everything at time 0, as in an offline job."""

    kind: Literal["all_at_once"] = "all_at_once"

    def times(self, count: int, rng: np.random.Generator, size: float = 1.0) -> Floats:
        return np.zeros(count)


class Thinking(Options):
    """A client's pause between the end of a reply and its next request."""

    think_s: float = Field(0.0, ge=0, le=MAX_SECONDS, description="The mean pause after a reply.")
    think_distribution: Literal["fixed", "exponential", "lognormal"] = Field(
        "fixed", description="How the pauses vary. With `lognormal`, most are short and a few very long."
    )

    def pauses(self, count: int, rng: np.random.Generator) -> Floats:
        if self.think_distribution == "lognormal":
            return self.think_s * rng.lognormal(-(_PAUSE_SIGMA**2) / 2, _PAUSE_SIGMA, count)
        is_fixed = self.think_distribution == "fixed"
        return self.think_s * (np.ones(count) if is_fixed else rng.standard_exponential(count))


class ClosedLoop(Process, Thinking):
    """A fixed number of clients. Each sends its next request when its last one has ended."""

    kind: Literal["closed_loop"] = "closed_loop"
    concurrency: int = Field(ge=1, le=MAX_REQUESTS, description="The number of clients.")

    def times(self, count: int, rng: np.random.Generator, size: float = 1.0) -> Floats:
        return np.zeros(count)  # The engine sets the real ones.


class Stage(Options):
    """A stretch of time at a steady rate, or a ramp."""

    duration_s: float = Field(ge=1e-6, le=MAX_SECONDS, description="How long the stage lasts.")
    rate: float = Field(ge=0, le=_MAX_RATE, description="Requests per second at its start.")
    end_rate: float | None = Field(None, ge=0, le=_MAX_RATE, description="Ramp linearly to this rate.")


class Schedule(Paced):
    """A rate that changes in steps and ramps. The stages repeat until every request is sent."""

    kind: Literal["schedule"] = "schedule"
    stages: list[Stage] = Field(min_length=1, description="The stages, in order.")
    rate: Rate | None = Field(None, description="Scale every stage's rate, so that their mean is this.")
    burstiness: Burstiness = 1.0

    @model_validator(mode="after")
    def _check_traffic(self) -> Self:
        if max(max(stage.rate, stage.end_rate or 0) for stage in self.stages) < _MIN_RATE:
            raise InputError("every stage has a rate of 0. Raise at least one.", ("stages",))
        return self

    @property
    def mean_rate(self) -> float:
        duration_s, rates = self._ramps()
        return float(np.average(rates.mean(axis=1), weights=duration_s))

    def expected(self, time_s: float) -> float:
        duration_s, rates = self._ramps()
        due = np.cumsum([0, *duration_s * rates.mean(axis=1)])
        cycles, rest_s = divmod(time_s, duration_s.sum())
        return float(cycles * due[-1] + np.interp(rest_s, np.cumsum([0, *duration_s]), due))

    def times(self, count: int, rng: np.random.Generator, size: float = 1.0) -> Floats:
        duration_s, rates = self._ramps()
        return _follow_ramps(_unit_times(count, rng, self.burstiness) * size, duration_s, *rates.T)

    def _ramps(self) -> tuple[Floats, Floats]:
        """Each stage's duration, and its rates at both ends."""
        duration_s = np.array([stage.duration_s for stage in self.stages])
        rates = np.array([(s.rate, s.rate if s.end_rate is None else s.end_rate) for s in self.stages])
        if self.rate is not None:
            rates *= self.rate / np.average(rates.mean(axis=1), weights=duration_s)
        return duration_s, rates


class Sine(Paced):
    """A rate that swells and ebbs, as over a day. It starts at the mean, rising."""

    kind: Literal["sine"] = "sine"
    rate: Rate
    period_s: float = Field(ge=1e-3, le=MAX_SECONDS, description="From one peak to the next.")
    amplitude: float = Field(0.5, ge=0, le=1, description="The swing either way, as a share of the mean.")
    burstiness: Burstiness = 1.0

    def times(self, count: int, rng: np.random.Generator, size: float = 1.0) -> Floats:
        num_ramps = 360
        rates = self.rate * (1 + self.amplitude * np.sin(np.linspace(0, 2 * np.pi, num_ramps + 1)))
        duration_s = np.full(num_ramps, self.period_s / num_ramps)
        return _follow_ramps(
            _unit_times(count, rng, self.burstiness) * size, duration_s, rates[:-1], rates[1:]
        )


def _follow_ramps(expected: Floats, duration_s: Floats, start_rate: Floats, end_rate: Floats) -> Floats:
    """The times by which a cycle of linear ramps is due to have brought `expected` requests."""
    due = np.concatenate([[0], np.cumsum(duration_s * (start_rate + end_rate) / 2)])
    start_s = np.concatenate([[0], np.cumsum(duration_s)])
    cycle, rest = np.divmod(expected, due[-1])
    ramp = np.searchsorted(due, rest, side="right") - 1
    rest -= due[ramp]
    rate, slope = start_rate[ramp], ((end_rate - start_rate) / duration_s)[ramp]
    # The root of rate t + slope t^2 / 2 = rest, in the form that holds at a slope of 0.
    rate_sum = rate + np.sqrt(np.maximum(rate**2 + 2 * slope * rest, 0))
    within_s = np.divide(2 * rest, rate_sum, out=np.zeros_like(rest), where=rate_sum > 0)
    return np.maximum.accumulate(cycle * start_s[-1] + start_s[ramp] + within_s)


_Form = Recorded | Poisson | Gamma | EvenlySpaced | AllAtOnce | ClosedLoop | Schedule | Sine


def _parse(settings: Any) -> Any:
    if isinstance(settings, Options):
        return settings
    if settings is None or isinstance(settings, str):
        settings = {"kind": settings or "trace"}
    if not isinstance(settings, Mapping):
        raise InputError(f"should be a mapping, such as {{kind: poisson, rate: 4}}, not {settings!r:.80}.")
    # A sweep may set `rate` on a trace that has no `arrivals` of its own.
    is_recorded = settings.keys() <= {"rate", "max_concurrency"}
    return Recorded.parse(settings) if is_recorded else parse_kind(settings, get_args(_Form))


Arrivals = Annotated[
    _Form, BeforeValidator(_parse, json_schema_input_type=_Form | Literal["trace", "all_at_once"])
]
