"""Lockstep batches: their members start, pause and leave together."""

from operator import attrgetter
from typing import Any

from simkit.core.clock import NEVER
from simkit.core.schedule.scheduler import Scheduler
from simkit.core.schedule.step import Step
from simkit.core.state import record as log
from simkit.core.state.pauses import Pause
from simkit.core.state.plan import BUSY, KV, Plan
from simkit.core.state.request import RequestState, state_of
from simkit.core.state.stretch import Stretch


class LockstepScheduler(Scheduler):
    """While a batch runs, the policy is not asked. Finished members go on filling their slots."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._fill = self._fill_batch
        self._in_batch = False
        self._is_buffered = False  # the batch keeps its results until it ends
        self._stop = BUSY  # what the queue waits for meanwhile
        self._pauses: list[tuple[RequestState, Pause]] = []

    def plan(self, now: int) -> Plan:
        if self._in_batch and now < self.queues.record.end:  # a member has paused it
            return Plan(now, True, NEVER)
        return super().plan(now)

    def commit(self, plan: Plan, stretch: Stretch) -> None:
        super().commit(plan, stretch)
        if self._pauses:
            self._pause_batch()
        if self._in_batch:
            self._end_batch_if_done()

    def cancel(self, request: RequestState) -> None:
        if not (self._in_batch and request.is_running):
            super().cancel(request)
        elif not request.is_done:
            self.queues.finish(request)
            self.queues.decode(request)
            self._end_batch_if_done()

    def _fill_batch(self, step: Step) -> None:
        builder = self._builder
        if self._in_batch:
            step.decode_all()
            step.allow_repeat()
            builder.plan.stop = self._stop
            return
        self._planner.plan(step)
        if builder.starts_batch:
            builder.starts_batch = False
            self._in_batch, self._is_buffered = True, not builder.streams_batch
            self._stop = KV if builder.plan.stop == KV else BUSY
            self.num_cut_batches += self._stop == KV

    def _finish(self, request: RequestState) -> None:
        if not self._in_batch:
            super()._finish(request)
            return
        self.queues.decode(request)
        if not self._is_buffered:
            self._outside.finish(request, self.queues.record.end)

    def _pause_due(self, request: RequestState, is_streamed: bool = True) -> Pause | None:
        return super()._pause_due(request, not self._is_buffered)

    def _pause(self, request: RequestState, pause: Pause) -> None:
        if self._in_batch:
            self._pauses.append((request, pause))
        else:
            super()._pause(request, pause)

    def _pause_batch(self) -> None:
        """Everyone waits for the longest pause."""
        for request, pause in self._pauses:
            self.queues.hold(request, pause.phase)
        longest = max((pause for _, pause in self._pauses), key=attrgetter("duration"))
        kind = log.TOOL_PAUSE if longest.phase == log.TOOL_CALL else log.CLIENT_PAUSE
        self.queues.halt(kind, longest.duration, BUSY)
        while self._pauses:
            self.queues.decode(self._pauses.pop()[0])

    def _end_batch_if_done(self) -> None:
        queues = self.queues
        if queues.cohort.num_finished < len(queues.running):
            return
        for request in list(map(state_of, queues.running)):
            if self._is_buffered:
                queues.table.is_buffered[request.id] = True
                self._outside.finish(request, queues.record.end)
            queues.dismiss(request)
        self._in_batch = self._is_buffered = False
