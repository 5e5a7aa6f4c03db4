"""SimPy events at absolute times, in an order that does not depend on when they were scheduled.

At one instant, steps end, then clients and transfers act, then steps are planned. Replica numbers and
request ids break the remaining ties. So an arrival at the very instant of a plan joins that step, and a leap
changes no outcome.
"""

from collections.abc import Callable
from typing import Final

import simpy
from simpy.events import EventPriority

STEP_END: Final = 2
OUTSIDE: Final = 2**20
PLAN: Final = 2**40


class Alarm:
    """Sets a `simpy.Timeout` with a priority. Once rung it can be set again, which spares an event a step."""

    __slots__ = ("_env", "_event", "_priority", "_schedule")

    def __init__(self, env: simpy.Environment, priority: int) -> None:
        self._env, self._schedule, self._priority = env, env.schedule, EventPriority(priority)
        self._event = event = simpy.Event(env)
        event._ok, event._value = True, None  # noqa: SLF001  as `simpy.Timeout` does

    def after(self, delay: int) -> simpy.Event:
        event, schedule = self._event, self._schedule
        event.callbacks = []
        schedule(event, self._priority, delay)
        return event

    def at(self, time: int) -> simpy.Event:
        return self.after(time - int(self._env.now))


def call_at(env: simpy.Environment, time: int, id: int, action: Callable[[], None]) -> None:
    """Act on behalf of a request, from outside the replicas."""
    Alarm(env, OUTSIDE + id).at(time).callbacks.append(lambda _: action())
