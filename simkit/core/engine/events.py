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
    """A `simpy.Timeout` with a priority."""

    def __init__(self, env: simpy.Environment, time: int, priority: int) -> None:
        # As in Timeout, the base initialiser is spelt out: this runs once a step.
        self.env = env
        self.callbacks = []
        self._value = None
        self._ok = True
        env.schedule(self, EventPriority(priority), time - env.now)


def call_at(env: simpy.Environment, time: int, id: int, action: Callable[[], None]) -> None:
    """Act on behalf of a request, from outside the replicas."""
    Alarm(env, time, OUTSIDE + id).callbacks.append(lambda _: action())
