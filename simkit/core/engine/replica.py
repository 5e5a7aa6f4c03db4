"""One replica as a SimPy process: plan, price, advance, apply."""

import copy
from collections.abc import Callable, Generator, Iterator
from functools import partial

import simpy

from simkit.core.clock import HORIZON, NEVER, past_horizon
from simkit.core.cost import Executor
from simkit.core.engine import record as log
from simkit.core.engine.books import Books, Surroundings
from simkit.core.engine.events import PLAN, STEP_END, Alarm
from simkit.core.engine.faults import Faults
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
        self.settlement = Settlement(self.books, self.step, self.policy.is_async())
        self.watchdog = Watchdog(self.step, self.settlement)
        self.stretch = Stretch(lag=int(self.policy.is_async()))
        self.is_idle = False
        self.has_visitors = True
        """Whether other processes may act on it, and so must have their turn before it plans."""

        self._env, self._executor = env, executor
        self._leap = leap and executor is None
        self._feed: Iterator[Request] | None = None
        self._upcoming: Request | None = None
        self._next_arrival = NEVER
        self._mail: list[Callable[[], None]] = []
        self._busy_since = 0
        self._decide = self.policy.plan
        self._turn = Alarm(env, PLAN + index)
        self._new_alarm()
        if executor is not None:
            self.books.on_release = executor.release
        self._process = env.process(self._run())

    def _run(self) -> Process:
        step, stretch, settlement, now = self.step, self.stretch, self.settlement, 0
        while True:
            if self.has_visitors and self._env.peek() <= now:
                yield self._turn.after(0)
            self._plan(now)
            if not step.num_tokens:
                now = yield from self._rest(now)
                continue
            self._price(now)
            try:
                yield self._alarm.after(stretch.next_plan - now)
            except simpy.Interrupt:  # `wake` has cut the stretch
                yield self._new_alarm().at(stretch.next_plan)
            now = stretch.next_plan
            settlement.apply(stretch, self.faults.condition)
            if step._in_batch and self.books.record.end > now:  # a member has paused the batch
                yield self._alarm.at(now := self.books.record.end)

    def _plan(self, now: int) -> None:
        books, step = self.books, self.step
        if self._next_arrival <= now:
            self._take_arrivals(now)
        if self._mail:
            mail, self._mail = self._mail, []
            for action in mail:
                action()
        step._open(now, now < books.record.end)
        if step._in_batch:
            step._continue_batch()
        elif books.running or books.waiting.size:
            self._decide(step)
            if step._picked:
                self.settlement.close_picks()
            if step.preempted:
                self.watchdog.count_setback()
            if step._swapped:
                self._delay(log.SWAP, self.faults.pricer.swap(step._swapped))

    def _price(self, now: int) -> None:
        step, stretch, faults, record = self.step, self.stretch, self.faults, self.books.record
        if faults.next_change <= now and (stall := faults.update(self._busy_since, now)):
            self._delay(log.STALL, stall)
        if self._executor is not None:
            stretch.measure(step, self._executor, record.end)
            return
        stretch.price(step, faults.pricer, record.end)
        if step._repeats and self._can_leap():
            stretch.leap(step, faults.pricer, min(step._until, self._next_arrival, faults.next_change))
        if stretch.next_plan > HORIZON:
            raise past_horizon()

    def _can_leap(self) -> bool:
        step = self.step
        # A leapt prompt's blocks are labelled late. No router looks at a fed replica, so none can tell.
        if step._chunks and (self._feed is None or not step._has_steady_chunk()):
            return False
        if self.stretch.lag and (self.settlement.leaving or not step._is_overlapped):
            return False
        return self._leap and not step._has_moves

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
        time = min(step._until, self._next_arrival)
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
            books = self.books
            books.record.pause(kind, duration, self.step._stop or stop, books.kv.shared, books.kv.spare)

    # Requests and news from outside.

    def feed(self, requests: Iterator[Request]) -> None:
        """Give the replica all its requests ahead of time, in order, so that no arrival need interrupt it."""
        self._feed = requests
        self._expect(next(requests, None))

    def _expect(self, request: Request | None) -> None:
        self._upcoming = request
        self._next_arrival = NEVER if request is None else request._arrival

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

    def _take_arrivals(self, now: int) -> None:
        while self._feed is not None and self._upcoming is not None and self._next_arrival <= now:
            if self.gate.accepts(self._upcoming):
                self.books.enqueue(self._upcoming)
            self._expect(next(self._feed, None))

    def _is_draining(self) -> bool:
        if self._feed is None:
            return self.books.outside.is_draining(self.index)
        return self._upcoming is None
