"""A replica whose attention is data-parallel: a scheduler for each rank, all stepping together."""

from collections.abc import Callable
from typing import Any

import simpy

from simkit.core.clock import NEVER
from simkit.core.errors import guarded
from simkit.core.fleet.worker import Process, Worker
from simkit.core.policy import PromptGate
from simkit.core.schedule.scheduler import Scheduler
from simkit.core.state import record as log
from simkit.core.state.plan import BUSY, WINDOW, Plan
from simkit.core.state.request import RequestState
from simkit.core.timing.ranks import time_together

_NO_PLAN = Plan(0, False, NEVER)


class DataParallelWorker(Worker):
    def __init__(self, *arguments: Any, gate: PromptGate | None) -> None:
        super().__init__(*arguments)
        self._gate = None if gate is None else guarded(gate)
        self._ranks: dict[int | None, int] = {}  # by session

    def rank_for(self, session: int | None) -> int:
        """The rank that holds the fewest, unless the session has one already."""
        if session not in self._ranks or session is None:
            counts = [scheduler.queues.num_requests for scheduler in self.schedulers]
            return counts.index(min(counts))
        return self._ranks[session]

    def submit(self, request: RequestState, session: int | None) -> None:
        request.rank = self._ranks[session] = self.rank_for(session)
        super().submit(request, session)

    def _run(self) -> Process:
        env, schedulers, now = self._env, self.schedulers, 0
        record = schedulers[0].queues.record
        while True:
            if env.peek() <= now:
                yield self._turn.after(0)
            may_leap = self._gate is None or self._ask_gate(self._gate, now)
            plans = [
                scheduler.plan(now) if scheduler.queues.num_requests or scheduler.inbox else _NO_PLAN
                for scheduler in schedulers
            ]
            busy = [(rank, plan) for rank, plan in enumerate(plans) if plan.num_tokens]
            self._halt_together(plans, now, bool(busy))
            if not busy:
                yield from self._idle_together(plans, now)
                now = int(env.now)
                continue
            is_steady = may_leap and all(map(_can_wait, schedulers, plans))
            stretches = time_together(self.timer, busy, record.end, NEVER if is_steady else 1)
            self.stretch = stretch = stretches[0]
            try:
                yield self._alarm.after(stretch.next_plan - now)
            except simpy.Interrupt:
                yield self._new_alarm().at(stretch.next_plan)
            self.stretch, now = None, stretch.next_plan
            for scheduler, plan in zip(schedulers, plans, strict=True):
                if not plan.num_tokens:
                    scheduler.sit_out(stretch, plan.stop or BUSY)
            for (rank, plan), own in zip(busy, stretches, strict=True):
                own.num_steps = stretch.num_steps
                schedulers[rank].commit(plan, own)

    def _ask_gate(self, gate: Callable[..., Any], now: int) -> bool:
        """Returns whether the ranks may leap. The gate is asked before every step while any prompt waits."""
        for scheduler in self.schedulers:
            scheduler.take_news(now)
        steps = [scheduler.arrivals.step for scheduler in self.schedulers]
        holds_prompts = bool(gate(steps))
        for step in steps:
            step.holds_prompts = holds_prompts
        return not any(step.prefilling or step.waiting.head for step in steps)

    def _halt_together(self, plans: list[Plan], now: int, is_busy: bool) -> None:
        """One rank's swap holds up all, and so does a stall."""
        faults = self.timer.faults
        if any(plan.swapped_tokens for plan in plans):
            swaps = [faults.healthy.swap(plan.swapped_tokens) if plan.swapped_tokens else 0 for plan in plans]
            for scheduler, plan, swap in zip(self.schedulers, plans, swaps, strict=True):
                scheduler.queues.halt(log.SWAP, swap, plan.stop or BUSY)
                scheduler.queues.halt(log.OTHER_RANKS, max(swaps) - swap, plan.stop or BUSY)
        if is_busy and faults.next_change <= now:
            stall = faults.update(self._busy_since, now)
            for scheduler, plan in zip(self.schedulers, plans, strict=True):
                scheduler.queues.halt(log.STALL, stall, plan.stop or BUSY)

    def _idle_together(self, plans: list[Plan], now: int) -> Process:
        end = self.schedulers[0].queues.record.end
        if end > now or any(scheduler.leaving for scheduler in self.schedulers):
            yield self._alarm.at(end)
            for scheduler in self.schedulers:
                scheduler.release(len(scheduler.leaving))
        elif not any(plan.preempted for plan in plans):
            for scheduler, plan in zip(self.schedulers, plans, strict=True):
                scheduler.watch_wait(plan)
            yield from self._sleep(min(plan.until for plan in plans))
            self._busy_since = int(self._env.now)
            for scheduler, plan in zip(self.schedulers, plans, strict=True):
                scheduler.queues.halt(log.IDLE, self._busy_since - end, plan.stop or WINDOW)


def _can_wait(scheduler: Scheduler, plan: Plan) -> bool:
    """Whether the others may leap. A rank that granted nothing has promised nothing about its next plan."""
    queues = scheduler.queues
    if plan.num_tokens or plan is _NO_PLAN:
        return True
    return not (queues.waiting.size or queues.cohort.size or queues.prefilling or scheduler.leaving)
