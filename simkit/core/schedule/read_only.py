"""Connects a policy's callbacks to its queues, and gives them a step that is only for reading."""

from collections.abc import Callable
from functools import partialmethod
from typing import Any, NoReturn

from simkit.core.clock import PS_PER_S
from simkit.core.errors import PolicyError
from simkit.core.schedule.planner import Planner
from simkit.core.schedule.step import Step
from simkit.core.state.callbacks import Callback, Callbacks


class ReadOnlyStep(Step):
    """A `Step` without its decisions."""

    def __init__(self, parts: tuple[Any, ...], clock: Callable[[], float], caller: str) -> None:
        super().__init__(*parts)
        self._clock, self._caller = clock, caller

    @property
    def now_s(self) -> float:
        return self._clock() / PS_PER_S

    def refuse(self, name: str, /, *arguments: object, **keywords: object) -> NoReturn:
        raise PolicyError(f"policy {self._caller} used step.{name}, but may only read. Decide in plan.")


for _decision in vars(Step):
    if not _decision.startswith("_"):
        setattr(ReadOnlyStep, _decision, partialmethod(ReadOnlyStep.refuse, _decision))


def connect(
    planner: Planner,
    callbacks: Callbacks,
    planning: tuple[Any, ...],
    empty: tuple[Any, ...],
    clock: Callable[[], float],
) -> None:
    """Requests arrive and leave between plans, so those two callbacks see a step that is still `empty`."""

    def bound(name: str, parts: tuple[Any, ...]) -> Callback | None:
        if (method := planner.callbacks.get(name)) is None:
            return None
        step = ReadOnlyStep(parts, clock, f"{planner.name}.{name}")
        return lambda request: method(request, step)

    callbacks.on_arrival, callbacks.on_leave = bound("on_arrival", empty), bound("on_leave", empty)
    callbacks.on_admit, callbacks.on_preempt = bound("on_admit", planning), bound("on_preempt", planning)
