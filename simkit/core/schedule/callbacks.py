"""Connects a policy's callbacks to its queues, and gives them a step that is only for reading."""

from collections.abc import Callable
from typing import Any, NoReturn

from simkit.core.clock import PS_PER_S
from simkit.core.errors import PolicyError
from simkit.core.schedule.planner import Planner
from simkit.core.schedule.step import Step
from simkit.core.state.callbacks import Callback, Callbacks
from simkit.core.state.request import Request


class ReadOnlyStep:
    """A `Step` without its decisions."""

    def __init__(self, step: Step, clock: Callable[[], float], caller: str) -> None:
        self._step, self._clock, self._caller = step, clock, caller

    @property
    def now_s(self) -> float:
        return self._clock() / PS_PER_S

    def __getattr__(self, name: str) -> Any:
        if name in vars(Step) and not name.startswith("_"):
            self._refuse(name)
        return getattr(self._step, name)

    def __repr__(self) -> str:
        return f"ReadOnlyStep(now_s={self.now_s:g}, running={len(self.running)}, waiting={len(self.waiting)})"

    def _refuse(self, name: str) -> NoReturn:
        raise PolicyError(f"policy {self._caller} used step.{name}, but may only read. Decide in plan.")


def connect(
    planner: Planner, callbacks: Callbacks, step: Step, empty: Step, clock: Callable[[], float]
) -> None:
    """Requests arrive and leave between plans, so those two callbacks see a step that is still `empty`."""

    def bound(name: str, seen: Step) -> Callback | None:
        method = planner.callbacks.get(name)
        if method is None:
            return None
        view = ReadOnlyStep(seen, clock, f"{planner.name}.{name}")

        def call(request: Request) -> None:
            method(request, view)

        return call

    callbacks.on_arrival, callbacks.on_leave = bound("on_arrival", empty), bound("on_leave", empty)
    callbacks.on_admit, callbacks.on_preempt = bound("on_admit", step), bound("on_preempt", step)
