"""What a request is like: set for the whole workload, or for each of its classes."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from simkit.core.errors import InputError
from simkit.core.options import Options
from simkit.core.streams import stream
from simkit.core.workload import Ints
from simkit.workloads.limits import MAX_PRIORITY, MAX_REQUESTS, MAX_SECONDS
from simkit.workloads.traffic.arrivals import Arrivals, Paced, Thinking
from simkit.workloads.traffic.lengths import Exponential, Formula, Lengths, Mixture, Tokens


class SystemPrompt(Options):
    """Shared tokens, put in front of the prompt."""

    tokens: Tokens = Field(description="Its length, which is added to `prompt_tokens`.")
    count: int = Field(1, ge=1, le=MAX_REQUESTS, description="How many different ones are in equal use.")
    share: float = Field(
        1.0, ge=0, le=1, description="The share of requests, or conversations, that have one."
    )


class Conversation(Thinking):
    """Each turn waits for the last reply, and its prompt is all that was said plus a new message."""

    turns: Lengths = Field(description="Requests per conversation: a number or a distribution.")
    follow_up_tokens: Lengths | None = Field(
        None, description="The new tokens of each later turn. Default: as `prompt_tokens`."
    )
    max_context_tokens: Tokens | None = Field(
        None, description="A turn that would take the conversation past this length starts a new one."
    )

    @model_validator(mode="after")
    def _check_turns(self) -> Self:
        if not _is_formula(self.turns):
            message = "traces and profiles hold no turns. Give a number, or {kind: exponential, mean: 4}."
            raise InputError(message, ("turns",))
        return self


def _is_formula(lengths: Lengths) -> bool:
    if isinstance(lengths, Mixture):
        return all(_is_formula(component.tokens) for component in lengths.components)
    return isinstance(lengths, int | Formula)


class Terms(Options):
    """What a client asks of the server. A row's own value beats its class's, which beats the workload's."""

    priority: int | None = Field(None, ge=-MAX_PRIORITY, le=MAX_PRIORITY, description="Smaller goes first.")
    deadline_ms: float | None = Field(
        None, ge=0, le=MAX_SECONDS * 1000, description="The latency budget, counted from arrival."
    )
    timeout_s: float | None = Field(
        None, gt=0, le=MAX_SECONDS, description="The client gives up this long after sending."
    )


class Content(Options):
    """What generated requests hold. A class's value beats the workload's."""

    prompt_tokens: Lengths | None = Field(None, description="A number, a profile's name or a distribution.")
    output_tokens: Lengths | None = Field(None, description="A number, a profile's name or a distribution.")
    system_prompt: SystemPrompt | None = Field(None, description="Tokens that prompts start with and share.")
    conversation: Conversation | None = Field(None, description="Make the requests turns of conversations.")


def agent_defaults() -> Content:
    """What `prompt_tokens: agentic` brings with it. docs/workloads.md says where the figures are from."""
    conversation = {"think_s": 50, "think_distribution": "lognormal", "max_context_tokens": 128_000}
    return Content.parse(
        {"system_prompt": {"tokens": 12_800}, "conversation": {"turns": Exponential(mean=80), **conversation}}
    )


class RequestClass(Terms, Content):
    """A named part of the traffic, with its own rows in the results."""

    share: float | None = Field(
        None, ge=0, le=1e12, description="Its part of the requests, relative to the others. Default: 1."
    )
    arrivals: Arrivals | None = Field(None, description="Its own stream of requests, in place of `share`.")
    max_tokens: Tokens | None = Field(None, description="The output limit that its clients send.")
    slo: dict[str, Any] | None = Field(
        None, description="Its own bounds, with the keys of the experiment's slo."
    )

    @field_validator("arrivals", mode="wrap")
    @classmethod
    def _check_arrivals(cls, settings: object, parse: Callable[[object], object]) -> object:
        arrivals = None if settings is None else parse(settings)
        if not isinstance(arrivals, Paced | None):
            raise InputError(
                "a class's own arrivals need a kind with a rate, such as {kind: poisson, rate: 4}. "
                "Add max_concurrency to bound its requests in flight."
            )
        return arrivals

    @model_validator(mode="after")
    def _check_share(self) -> Self:
        if self.arrivals is not None and self.share is not None:
            raise InputError("a class has a share or arrivals of its own. Remove one of them.", ("share",))
        return self


def deal(classes: Mapping[str, RequestClass], count: int, seed: int) -> Ints:
    """A class for each of `count` requests, at random by share. One with its own arrivals gets none."""
    shares = np.array([_share(each) for each in classes.values()])
    if not shares.any():
        raise InputError("every class has a share of 0. Raise at least one.", ("classes",))
    return stream(seed, "classes").choice(len(shares), count, p=shares / shares.sum())


def _share(each: RequestClass) -> float:
    return float(each.arrivals is None) if each.share is None else each.share
