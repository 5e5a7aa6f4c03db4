"""Scheduling for pipeline stages: plans in flight share the queue, the seats and the cache."""

from collections import deque
from typing import Any, cast

from simkit.core.schedule.builder import PlanBuilder
from simkit.core.schedule.scheduler import Scheduler
from simkit.core.state import record as log
from simkit.core.state.pipeline_queues import Batch, PipelineQueues
from simkit.core.state.plan import Plan
from simkit.core.state.request import RequestState
from simkit.core.state.stretch import Stretch


class PipelineBuilder(PlanBuilder):
    def _known_tokens(self, request: RequestState, granted: int) -> int:
        """A decode that was planned before its input came back is labelled by the next grant or result."""
        if not request.pending_tokens:
            return granted
        return -1 if request.is_label_late and not granted else 0


class PipelineScheduler(Scheduler):
    """A plan is committed as it is launched. Its requests wait, and its finished ones stay, until it lands.

    Under async scheduling a decode's turn comes `num_stages` plans later instead, empty ones counted.
    """

    def __init__(self, num_stages: int, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._queues = cast(PipelineQueues, self.queues)
        self.in_flight: deque[Batch] = deque()
        self.depth = num_stages + self._planner.is_async
        """The most plans in flight."""
        self._num_stages = num_stages
        self._awaiting_turn: deque[Batch] = deque()
        self._num_plans = 0
        self._has_unreported = False

    @property
    def has_work(self) -> bool:
        """A finish calls for one more plan, which tells the workers of it."""
        queues = self._queues
        return bool(queues.running or queues.waiting.size or queues.returning or self._has_unreported)

    @property
    def has_turn_to_come(self) -> bool:
        return any(batch.cohort is not None and batch.cohort.size for batch in self._awaiting_turn)

    def plan(self, now: int) -> Plan:
        self._num_plans += 1
        self._has_unreported = False
        while self._awaiting_turn and self._awaiting_turn[0].number + self._num_stages <= self._num_plans:
            self._queues.make_ready(self._awaiting_turn.popleft())
        return super().plan(now)

    def launch(self, plan: Plan, stretch: Stretch | None, end: int) -> Batch:
        """`stretch` is the plan's time in the first stage, and `end` when it leaves the last."""
        queues, batch = self._queues, Batch(self._num_plans, end)
        self.in_flight.append(batch)
        if stretch is None:
            return batch
        skipped, self._builder.skipped, num_leaving = self._builder.skipped, [], len(self.leaving)
        self._token_delay = end - stretch.end(1)
        queues.board(plan, batch)
        self.commit(plan, stretch)
        queues.depart(batch)
        for request in skipped:
            queues.decode(request)
        batch.num_finished = len(self.leaving) - num_leaving
        if self._planner.is_async:
            self._awaiting_turn.append(batch)
        return batch

    def land(self) -> Batch:
        """Take the oldest plan's result."""
        batch = self.in_flight.popleft()
        self._has_unreported |= batch.num_finished > 0
        self.release(batch.num_finished)
        self._queues.land(batch)
        if not self._planner.is_async:
            self._queues.make_ready(batch)
        return batch

    def _may_repeat(self, plan: Plan) -> bool:
        return False

    def _release_ended(self) -> None:
        """They leave when their batch lands."""

    def _finish(self, request: RequestState) -> None:
        if self._planner.is_async and self._is_planned_again(request):
            self._queues.decode(request)
        else:
            self._queues.hold(request, log.HELD)
        super()._finish(request)
