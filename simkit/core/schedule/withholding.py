"""Async scheduling in which a request that is evicted with a step in flight loses that step's token."""

from typing import Any

from simkit.core.schedule.scheduler import AsyncScheduler
from simkit.core.state.plan import Plan
from simkit.core.state.request import RequestState, state_of
from simkit.core.state.stretch import Stretch
from simkit.core.state.table import OPEN


class WithholdingScheduler(AsyncScheduler):
    """A plan is committed before its step has run. If the policy withholds that step's tokens, no client is
    told of an end until the next plan is made, and the tokens of that plan's victims are taken back.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._withheld: Plan | None = None
        self._sampled: list[RequestState] = []  # those that the withheld step gave a token
        self._untold: list[RequestState] = []

    def plan(self, now: int) -> Plan:
        plan = AsyncScheduler.plan(self, now)
        if self._withheld is not None:
            if plan.preempted and plan.is_overlapped:
                self._take_back(plan)
            for request in self._untold:
                request.is_handed_off = self._outside.finish(request, self.queues.record.end)
            self._withheld, self._untold = None, []
        return plan

    def commit(self, plan: Plan, stretch: Stretch) -> None:
        if plan.is_withheld:
            self._withheld, self._sampled = plan, self.queues.decoding() if plan.decode_seqs else []
            self._sampled += [request for request, size, _ in plan.chunks if size == request.backlog]
        AsyncScheduler.commit(self, plan, stretch)

    def _may_repeat(self, plan: Plan) -> bool:
        return not plan.is_withheld and super()._may_repeat(plan)

    def _tell_finish(self, request: RequestState) -> None:
        if self._withheld is None:
            super()._tell_finish(request)
        else:
            self._untold.append(request)

    def _take_back(self, plan: Plan) -> None:
        queues = self.queues
        for request in map(state_of, plan.preempted):
            is_open = queues.table.status[request.id] == OPEN
            if is_open and request in self._sampled and not (request.is_paused or request.swapped):
                if request.is_done:
                    self._untold.remove(request)
                    self.leaving.remove(request)
                    self._num_in_flight -= 1
                queues.take_back_token(request)
            if not (request.is_done or request.is_paused):
                queues.queue_last(request)  # all of them, so that they keep their order
