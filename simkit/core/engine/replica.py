"""One replica as a SimPy process: plan, price, advance, apply."""

import copy
from collections import deque
from collections.abc import Callable, Generator
from functools import partial

import simpy

from simkit.core.clock import HORIZON, NEVER, past_horizon
from simkit.core.cost import Executor
from simkit.core.engine import record as log
from simkit.core.engine.books import Books, Surroundings
from simkit.core.engine.events import PLAN, STEP_END, Alarm
from simkit.core.engine.faults import Faults
from simkit.core.engine.feed import Feed
from simkit.core.engine.gate import Gate
from simkit.core.engine.request import Request
from simkit.core.engine.roster import Roster
from simkit.core.engine.settlement import Settlement
from simkit.core.engine.step import Step
from simkit.core.engine.stretch import Stretch
from simkit.core.engine.watchdog import Watchdog
from simkit.core.kv.paged import PagedCache
from simkit.core.policy import Policy

Process = Generator[simpy.Event, None, None]


class Replica:
    def __init__(
        self,
        env: simpy.Environment,
        index: int,
        policy: Policy,
        kv: PagedCache,
        faults: Faults,
        roster: Roster,
        outside: Surroundings,
        leap: bool,
        executor: Executor | None,
    ) -> None:
        self.index = index
        self.policy = copy.deepcopy(policy)
        self.faults = faults
        self.books = Books(self.policy, kv, roster, outside)
        self.step = Step(self.policy, self.books, faults.pricer, self._is_draining)
        self.gate = Gate(self.policy, self.books, self.step)
        self.feed = Feed(self.gate, self.books)
        self.settlement = Settlement(self.books, self.step, self.feed, self.policy.is_async())
        self.watchdog = Watchdog(self.step, self.books)
        self.stretch = Stretch(faults.pricer, lag=int(self.policy.is_async()))
        self.is_idle = False
        self.has_visitors = True
        """Whether other processes may act on it. If none can, it runs ahead of the clock until it is idle."""

        self._env, self._executor = env, executor
        self._may_leap = leap
        self._mail: deque[Callable[[], None]] = deque()
        self._busy_since = 0
        self._decide = self.policy.plan
        self._turn = Alarm(env, PLAN + index)
        self._new_alarm()
        if executor is not None:
            self.books.on_release = executor.release
        self._process = env.process(self._run())

    def _run(self) -> Process:
        step, stretch, has_visitors, now = self.step, self.stretch, self.has_visitors, 0
        while True:
            if has_visitors and self._env.peek() <= now:
                yield self._turn.after(0)
            self._plan(now)
            if not step.num_tokens:
                now = yield from self._rest(now)
                continue
            self._price(now)
            if has_visitors:
                try:
                    yield self._alarm.after(stretch.next_plan - now)
                except simpy.Interrupt:  # `wake` has cut the stretch
                    yield self._new_alarm().at(stretch.next_plan)
            now = stretch.next_plan
            self.settlement.apply(stretch)
            if step._in_batch and self.books.record.end > now:  # a member has paused the batch
                yield self._alarm.at(now := self.books.record.end)

    def _plan(self, now: int) -> None:
        step = self.step
        if self.feed.next_arrival <= now:
            self.feed.take(now)
        while self._mail:
            self._mail.popleft()()
        step._open(now, now < self.books.record.end)
        if step._in_batch:
            step._continue_batch()
        elif step.running or step.waiting.size:
            self._decide(step)
            if step._is_irregular:
                self._settle_irregular_plan()

    def _settle_irregular_plan(self) -> None:
        step = self.step
        if step._picked:
            self.settlement.close_picks()
        if step.preempted:
            self.watchdog.count_setback()
        if step._swapped:
            self._delay(log.SWAP, self.faults.pricer.swap(step._swapped))
        if step._has_moves:
            step._repeats = 0

    def _price(self, now: int) -> None:
        step, stretch, faults = self.step, self.stretch, self.faults
        if faults.next_change <= now:
            self._delay(log.STALL, faults.update(self._busy_since, now))
            stretch.pricer, stretch.condition = faults.pricer, faults.condition
        if self._executor is None:
            stretch.price(step, self.books.record.end)
            if step._repeats and (not step._chunks or (len(step._chunks) == 1 and step._repeats_chunk)):
                self._leap()
        else:
            stretch.measure(step, self._executor, self.books.record.end)
        if stretch.next_plan > HORIZON:
            raise past_horizon()

    def _leap(self) -> None:
        step, stretch, until = self.step, self.stretch, self.feed.next_arrival
        if step._chunks:
            request, tokens, _ = step._chunks[0]
            # A leapt prompt's blocks are labelled late. No router looks at a fed replica, so none can tell.
            if request.backlog <= 2 * tokens or not (self.feed.is_open and step._has_steady_chunk()):
                return
            if step._stop in (log.BUDGET, log.SEATS) and step.waiting.size:
                until = NEVER  # whoever comes can only join the queue
        if self._may_leap and not (stretch.lag and (self.settlement.leaving or not step._is_overlapped)):
            stretch.leap(step, min(until, step._until, self.faults.next_change))

    def _rest(self, now: int) -> Generator[simpy.Event, None, int]:
        """Nothing was granted. Wait for the step in flight, or else for something to change."""
        step, record = self.step, self.books.record
        if record.end > now or self.settlement.leaving:
            yield self._alarm.at(record.end)
            self.settlement.release()
            return record.end
        if step.preempted:
            return now
        if step._until != NEVER and step.is_draining:
            self.watchdog.count_setback()
        time = min(step._until, self.feed.next_arrival)
        try:
            self.is_idle = True
            yield self._env.event() if time == NEVER else self._alarm.at(time)
        except simpy.Interrupt:
            self._new_alarm()
        self.is_idle = False
        self._busy_since = now = int(self._env.now)
        if now > HORIZON:
            raise past_horizon()
        self._delay(log.IDLE, now - record.end, log.WINDOW)
        return now

    def _new_alarm(self) -> Alarm:
        """An interrupted alarm stays in SimPy's queue, so it cannot be set again."""
        self._alarm = Alarm(self._env, STEP_END + self.index)
        return self._alarm

    def _delay(self, kind: int, duration: int, stop: int = log.BUSY) -> None:
        if duration:
            self.books.halt(kind, duration, self.step._stop or stop)

    # Requests and news from outside.

    def submit(self, request: Request) -> None:
        """A request arrives now."""
        if self.gate.accepts(request):
            self.post(partial(self.books.enqueue, request))

    def post(self, action: Callable[[], None]) -> None:
        """Change the books before the next plan."""
        self._mail.append(action)
        self.wake()

    def wake(self) -> None:
        """Plan again as soon as a real engine would: now if idle, else at the next step boundary."""
        stretch = self.stretch
        if self.is_idle:
            self.is_idle = False
            self._process.interrupt()
        elif (
            stretch.num_steps > 1
            and (planned := stretch.planned_before(int(self._env.now))) < stretch.num_steps
        ):
            stretch.cut(planned)
            self._process.interrupt()

    def _is_draining(self) -> bool:
        if self.feed.is_open:
            return self.feed.next_arrival == NEVER
        return self.books.outside.is_draining(self.index)
