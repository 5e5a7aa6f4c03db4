"""One replica as a SimPy process: plan, price, advance, apply."""

import copy
from collections.abc import Callable, Generator, Iterator

import simpy

from simkit.core.clock import HORIZON, MAX_DAYS, NEVER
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
from simkit.core.errors import InputError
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
        self.is_idle = self.is_leaping = False

        self._env, self._executor = env, executor
        self._leap = leap and executor is None
        self._feed: Iterator[Request] | None = None
        self._upcoming: Request | None = None
        self._next_arrival = NEVER
        self._mail: list[Callable[[], None]] = []
        self._busy_since = 0
        self._batch_stop = log.BUSY
        if executor is not None:
            self.books.on_release = executor.release
        self._process = env.process(self._run())

    def _run(self) -> Process:
        env, step, stretch, record = self._env, self.step, self.stretch, self.books.record
        while True:
            if env.peek() <= env.now:
                yield Alarm(env, int(env.now), PLAN + self.index)
            self._plan(int(env.now))
            if not step.num_tokens:
                yield from self._rest()
                continue
            self._price()
            try:
                self.is_leaping = stretch.num_steps > 1
                yield Alarm(env, stretch.end(stretch.num_steps - stretch.lag), STEP_END + self.index)
            except simpy.Interrupt:  # `wake` has cut the stretch
                yield Alarm(env, stretch.end(stretch.num_steps - stretch.lag), STEP_END + self.index)
            self.is_leaping = False
            self.settlement.apply(stretch, self.faults.condition)
            if step._lockstep is not None and record.end > env.now:
                yield Alarm(env, record.end, STEP_END + self.index)

    def _plan(self, now: int) -> None:
        books, step = self.books, self.step
        if now > HORIZON:
            raise InputError(f"the run passed the limit of {MAX_DAYS} simulated days. Shorten the workload.")
        while self._next_arrival <= now:
            self._take_upcoming()
        if self._mail:
            mail, self._mail = self._mail, []
            for action in mail:
                action()
        step._open(now, now < books.record.end)
        if step._lockstep is not None:
            step.decode_all()
            step.allow_repeat()
            step._stop = self._batch_stop
        elif books.running or books.waiting.size:
            seats_given = books.num_seats_given
            self.policy.plan(step)
            if step._picked:
                self.settlement.close_picks()
            if step.preempted:
                self.watchdog.count_setback()
                step._repeats = 0
            if seats_given != books.num_seats_given:
                step._repeats = 0
                if step._lockstep is not None:
                    step._stop = self._batch_stop = log.KV if step._stop == log.KV else log.BUSY
            if step._swapped:
                self._delay(log.SWAP, self.faults.pricer.swap(step._swapped))

    def _price(self) -> None:
        step, stretch, faults = self.step, self.stretch, self.faults
        if faults.next_change <= step._now and (stall := faults.update(self._busy_since, step._now)):
            self._delay(log.STALL, stall)
        stretch.start = self.books.record.end
        if self._executor is not None:
            stretch.measure(step, self._executor)
        elif (
            step._chunks
            or not self._leap
            or (stretch.lag and (self.settlement.leaving or not step._is_overlapped))
        ):
            stretch.price(step, faults.pricer, 1, NEVER)
        else:
            until = min(step._until, self._next_arrival, faults.next_change)
            stretch.price(step, faults.pricer, step._repeats, until)

    def _rest(self) -> Process:
        """Nothing was granted. Wait for the step in flight, or else for something to change."""
        env, step, record = self._env, self.step, self.books.record
        if record.end > env.now or self.settlement.leaving:
            yield Alarm(env, record.end, STEP_END + self.index)
            self.settlement.release()
            return
        if step.preempted:
            return
        if step._until != NEVER and step.is_draining:
            self.watchdog.count_setback()
        alarm = min(step._until, self._next_arrival)
        try:
            self.is_idle = True
            yield env.event() if alarm == NEVER else Alarm(env, alarm, STEP_END + self.index)
        except simpy.Interrupt:
            pass
        self.is_idle = False
        self._busy_since = int(env.now)
        if record.end < env.now <= HORIZON:
            kv = self.books.kv
            record.pause(log.IDLE, int(env.now) - record.end, step._stop or log.WINDOW, kv.shared, kv.spare)

    def _delay(self, kind: int, duration: int) -> None:
        if duration:
            books = self.books
            books.record.pause(kind, duration, self.step._stop or log.BUSY, books.kv.shared, books.kv.spare)

    # Requests and news from outside.

    def feed(self, requests: Iterator[Request]) -> None:
        """Give the replica all its requests ahead of time, in order, so that no arrival need interrupt it."""
        self._feed = requests
        self._upcoming = next(requests, None)
        self._next_arrival = NEVER if self._upcoming is None else self._upcoming._arrival

    def submit(self, request: Request) -> None:
        """A request arrives now."""
        if self._accept(request):
            self.post(lambda: self.books.enqueue(request))

    def post(self, action: Callable[[], None]) -> None:
        """Change the books before the next plan."""
        self._mail.append(action)
        self.wake()

    def wake(self) -> None:
        """Plan again as soon as a real engine would: now if idle, else at the next step boundary."""
        if self.is_leaping:
            self.is_leaping = False
            num_steps = self.stretch.planned_before(int(self._env.now))
            if num_steps < self.stretch.num_steps:
                self.stretch.num_steps = num_steps
                self._process.interrupt()
        elif self.is_idle:
            self.is_idle = False
            self._process.interrupt()

    def _take_upcoming(self) -> None:
        assert self._upcoming is not None and self._feed is not None
        if self._accept(self._upcoming):
            self.books.enqueue(self._upcoming)
        self.feed(self._feed)

    def _accept(self, request: Request) -> bool:
        books = self.books
        books.reserve(request)
        if not request._is_remote and (reason := self.gate.refusal(request)) is not None:
            books.outside.reject(request, reason)
            return False
        books.num_requests += 1
        books.num_tokens += request._length
        return True

    def _is_draining(self) -> bool:
        return (
            self._upcoming is None if self._feed is not None else self.books.outside.is_draining(self.index)
        )
