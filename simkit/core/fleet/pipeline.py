"""A replica with pipeline stages. Its record follows the first stage."""

from collections import deque
from typing import Any, cast

from simkit.core.fleet.worker import Process, Worker
from simkit.core.schedule.pipeline import PipelineScheduler
from simkit.core.state import record as log
from simkit.core.state.pipeline_queues import Batch
from simkit.core.state.plan import BUSY, WINDOW, Plan
from simkit.core.timing.stages import StageTimer


class PipelineWorker(Worker):
    """As vLLM does, it plans while a place is free, and otherwise waits for the oldest result."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._scheduler, self._timer = cast(PipelineScheduler, self.scheduler), cast(StageTimer, self.timer)
        self._recent: deque[Batch] = deque(maxlen=self._timer.num_stages)
        self._has_news = False

    def _run(self) -> Process:
        env, scheduler, in_flight = self._env, self._scheduler, self._scheduler.in_flight
        plan = Plan(0, False, 0)
        paused_by: Batch | None = None  # an empty plan: until something changes, the next would be empty too
        while True:
            if env.peek() <= env.now:
                yield self._turn.after(0)
            now = int(env.now)
            if self._has_news or plan.until <= now or scheduler.arrivals.next_time <= now:
                self._has_news, paused_by = False, None
                scheduler.take_news(now)
            if scheduler.has_work and paused_by is None:
                plan = scheduler.plan(now)
                batch = self._launch(plan)
                if not plan.num_tokens and not scheduler.has_turn_to_come:
                    paused_by = batch
                is_stuck = paused_by is not None and not plan.preempted and not self._is_computing()
                if len(in_flight) < scheduler.depth and paused_by is None:
                    continue
            elif paused_by is None:
                plan, is_stuck = Plan(now, False, scheduler.arrivals.next_time), True

            if not in_flight:
                yield from self._wait(plan, plan.until)
                continue
            if len(in_flight) < scheduler.depth:
                yield from self._wait(plan, min(in_flight[0].end, plan.until))
                if env.now < in_flight[0].end:
                    continue
            elif in_flight[0].end > now:
                yield self._alarm.at(in_flight[0].end)
                self._pass_time(plan, int(env.now))
            landed = scheduler.land()
            if landed.sampled or landed.unsampled or (landed is paused_by and not is_stuck):
                paused_by = None

    def wake(self) -> None:
        self._has_news = True
        super().wake()

    def _launch(self, plan: Plan) -> Batch:
        record, recent = self._scheduler.queues.record, self._recent
        if plan.swapped_tokens or self._timer.faults.next_change <= plan.now:
            self._halt(plan)
        if len(recent) == recent.maxlen and recent[0].sampled:
            self._pass_time(plan, recent[0].end)  # the first stage waits for the tokens that it sampled
        if plan.num_tokens:
            batch = self._scheduler.launch(plan, *self._timer.pass_through(plan, record.end))
        else:
            batch = self._scheduler.launch(plan, None, max(record.end, recent[-1].end if recent else 0))
        recent.append(batch)
        return batch

    def _wait(self, plan: Plan, until: int) -> Process:
        """Until this time, or until news comes."""
        if until > self._env.now and not self._has_news:
            if not self._is_computing():
                self._scheduler.watch_wait(plan)
            yield from self._sleep(until)
            self._pass_time(plan, int(self._env.now))

    def _pass_time(self, plan: Plan, until: int) -> None:
        """The first stage has nothing to do."""
        queues = self._scheduler.queues
        if (gap := until - queues.record.end) <= 0:
            return
        if self._is_computing():
            queues.halt(log.BUBBLE, gap, plan.stop or BUSY)
        else:
            queues.halt(log.IDLE, gap, plan.stop or WINDOW)
            self._busy_since = until

    def _is_computing(self) -> bool:
        return any(batch.sampled or batch.unsampled for batch in self._scheduler.in_flight)
