"""A policy, as the scheduler calls it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from simkit.core.schedule.step import Step
from simkit.core.state.request import Request


@dataclass(frozen=True, slots=True)
class Planner:
    """A plain object, since compiled code cannot hold pydantic's. A method left at its default is None."""

    name: str
    plan: Callable[[Step], object]
    rank: Callable[[Request], Any] | None
    reservation: Callable[[Request], Any] | None
    refusal: Callable[[Request, Step], object] | None
    callbacks: Mapping[str, Callable[[Request, Any], object]]
    keeps_arrivals: bool
    """Whether it may hold on to a request, or write its `state`, before that is queued."""
    may_shed: bool
    """Whether `refusal` may depend on the load, and so must be asked at the instant of arrival."""
    metrics: Callable[[], object] | None
    windows: tuple[str, ...]
    """The options that make it wait."""
    budget: int
    is_async: bool
    is_lockstep: bool
