"""SimPy events at absolute times, in an order that does not depend on when they were scheduled.

At one instant, steps end, then clients and transfers act, then steps are planned. Replica numbers and
request ids break the remaining ties. So an arrival at the very instant of a plan joins that step, and a leap
changes no outcome.
"""

from collections.abc import Callable

import simpy
from simpy.events import EventPriority

STEP_END, OUTSIDE, PLAN = 2, 2**20, 2**40


class Alarm(simpy.Event):
    """A `simpy.Timeout` with a priority. Once rung it can be set again, which spares an event a step."""

    def __init__(self, env: simpy.Environment, priority: int) -> None:
        super().__init__(env)
        self._ok, self._value = True, None
        self._priority = EventPriority(priority)

    def after(self, delay: float) -> "Alarm":
        self.callbacks = []
        self.env.schedule(self, self._priority, delay)
        return self

    def at(self, time: int) -> "Alarm":
        return self.after(time - self.env.now)


def call_at(env: simpy.Environment, time: int, id: int, action: Callable[[], None]) -> None:
    """Act on behalf of a request, from outside the replicas."""
    Alarm(env, OUTSIDE + id).at(time).callbacks.append(lambda _: action())
