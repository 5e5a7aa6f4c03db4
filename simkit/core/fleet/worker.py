"""One replica as a SimPy process: plan, time, wait, commit."""

from collections.abc import Callable, Generator
from functools import partial

import simpy

from simkit.core.clock import HORIZON, NEVER
from simkit.core.fleet.events import PLAN, STEP_END, Alarm
from simkit.core.schedule.scheduler import Scheduler
from simkit.core.state import record as log
from simkit.core.state.plan import BUSY, WINDOW, Plan
from simkit.core.state.request import RequestState
from simkit.core.state.stretch import Stretch
from simkit.core.timing.timer import Timer

Process = Generator[simpy.Event, None, None]


class Worker:
    def __init__(self, env: simpy.Environment, index: int, schedulers: list[Scheduler], timer: Timer) -> None:
        self.index, self.timer = index, timer
        self.schedulers, self.scheduler = schedulers, schedulers[0]
        """One for each data-parallel rank, and the first."""
        self.stretch: Stretch | None = None
        """The steps that it is waiting for."""
        self.is_idle = False
        self._env = env
        self._busy_since = 0
        self._turn, self._alarm = Alarm(env, PLAN + index), Alarm(env, STEP_END + index)
        self._process = env.process(self._run())

    def _run(self) -> Process:
        env, scheduler, timer, now = self._env, self.scheduler, self.timer, 0
        record, peek, has_faults = scheduler.queues.record, env.peek, timer.faults.are_present
        while True:
            if peek() <= now:
                yield self._turn.after(0)  # all else that happens at this instant goes first
            plan = scheduler.plan(now)
            if plan.swapped_tokens or has_faults:
                self._halt(plan)
            if not plan.num_tokens:
                yield from self._idle(plan)
                now = int(env.now)
                continue
            self.stretch = stretch = timer.time(plan, record.end)
            try:
                yield self._alarm.after(stretch.next_plan - now)
            except simpy.Interrupt:  # news has cut the stretch
                yield self._new_alarm().at(stretch.next_plan)
            self.stretch, now = None, stretch.next_plan
            scheduler.commit(plan, stretch)

    def _halt(self, plan: Plan) -> None:
        """What holds up the whole replica before the plan's first step."""
        queues, faults = self.scheduler.queues, self.timer.faults
        if plan.swapped_tokens:
            queues.halt(log.SWAP, faults.healthy.swap(plan.swapped_tokens), plan.stop or BUSY)
        if plan.num_tokens and faults.next_change <= plan.now:
            queues.halt(log.STALL, faults.update(self._busy_since, plan.now), plan.stop or BUSY)

    def _idle(self, plan: Plan) -> Process:
        """Nothing was granted. Wait for the step in flight, or else for something to change."""
        scheduler, record = self.scheduler, self.scheduler.queues.record
        if record.end > plan.now or scheduler.leaving:
            yield self._alarm.at(record.end)
            scheduler.release(len(scheduler.leaving))
        elif not plan.preempted:
            scheduler.watch_wait(plan)
            yield from self._sleep(plan.until)
            self._busy_since = now = int(self._env.now)
            scheduler.queues.halt(log.IDLE, now - record.end, plan.stop or WINDOW)

    def _sleep(self, until: int) -> Process:
        """Until this time, or until news comes."""
        self.is_idle = True
        try:
            yield self._env.event() if until == NEVER else self._alarm.at(until)
        except simpy.Interrupt:
            self._new_alarm()
        self.is_idle = False
        if self._env.now > HORIZON:
            raise self.scheduler.overslept()

    def _new_alarm(self) -> Alarm:
        """An interrupted alarm stays in SimPy's queue, so it cannot be set again."""
        self._alarm = Alarm(self._env, STEP_END + self.index)
        return self._alarm

    # Requests and news from outside.

    def rank_for(self, session: int | None) -> int:
        return 0

    def submit(self, request: RequestState, session: int | None) -> None:
        """A request arrives now. `session` is set if its requests are to stay together."""
        if self.schedulers[request.rank].arrivals.accept(request):
            self.post(request, lambda scheduler: scheduler.queues.enqueue(request))

    def post(self, request: RequestState, action: Callable[[Scheduler], None]) -> None:
        """Have this done on the request's scheduler, before its next plan."""
        scheduler = self.schedulers[request.rank]
        scheduler.inbox.append(partial(action, scheduler))
        self.wake()

    def wake(self) -> None:
        """Plan again as soon as a real engine would: now if idle, else at the next step boundary."""
        stretch = self.stretch
        if self.is_idle:
            self.is_idle = False
            self._process.interrupt()
        elif stretch is not None and stretch.num_steps > 1:
            planned = stretch.planned_before(int(self._env.now), stretch.num_steps)
            if planned < stretch.num_steps:
                stretch.resize(planned)
                self._process.interrupt()
