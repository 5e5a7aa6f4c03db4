"""The scheduler: has its policy plan a step, and applies the plan once it has run."""

from collections import deque
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from operator import attrgetter

from simkit.core.clock import MAX_DAYS, NEVER, past_horizon
from simkit.core.errors import InputError, PolicyError
from simkit.core.schedule.arrivals import Arrivals
from simkit.core.schedule.builder import PlanBuilder
from simkit.core.schedule.outside import Outside
from simkit.core.schedule.planner import Planner
from simkit.core.schedule.step import Step
from simkit.core.schedule.watchdog import Watchdog
from simkit.core.state import record as log
from simkit.core.state.pauses import Pause
from simkit.core.state.plan import Plan
from simkit.core.state.queues import Queues
from simkit.core.state.request import RequestState
from simkit.core.state.stretch import Stretch


class Scheduler:
    def __init__(
        self,
        planner: Planner,
        queues: Queues,
        builder: PlanBuilder,
        step: Step,
        arrivals: Arrivals,
        outside: Outside,
        leap: bool,
    ) -> None:
        self.queues, self.arrivals = queues, arrivals
        self.inbox: deque[Callable[[], None]] = deque()
        """News from outside, which takes effect at the next plan."""
        self.leaving: list[RequestState] = []
        """Finished, and holding a seat until their last step has ended."""
        self.num_cut_batches = 0
        self._planner, self._builder, self._step, self._outside = planner, builder, step, outside
        self._leap, self._fill = leap, planner.plan
        self._watchdog = Watchdog(planner.name, queues)
        self._token_delay = 0  # from the end of a step's row to its tokens

    def take_news(self, now: int) -> None:
        if self.arrivals.next_time <= now:
            self.arrivals.take(now)
        while self.inbox:
            self.inbox.popleft()()

    def plan(self, now: int) -> Plan:
        """Take in what has come, and have the policy fill a step."""
        queues, builder = self.queues, self._builder
        if self.arrivals.next_time <= now:
            self.arrivals.take(now)
        if self.inbox:
            self.take_news(now)
        plan = builder.open(now, now < queues.record.end, self.arrivals.next_time)
        if queues.running or queues.waiting.size:
            fill = self._fill
            fill(self._step)
        builder.close(plan)
        if plan.preempted:
            self._watchdog.count_setback()
        elif not plan.chunks and self._may_repeat(plan):
            builder.repeat()
        return plan

    def commit(self, plan: Plan, stretch: Stretch) -> None:
        """Record the steps that ran, hand out their tokens, and let finished requests go."""
        queues, ends_prompt = self.queues, False
        for request, num_tokens, context in plan.chunks:
            if queues.start_chunk(request, num_tokens, context):
                ends_prompt = True
        if queues.run(plan, stretch):
            while (due := queues.cohort.next_due()) is not None:
                self._carry_on(due)
        if ends_prompt:
            for request, _, _ in plan.chunks:
                if not request.backlog:
                    queues.end_prompt(request, queues.record.end + self._token_delay)
                    self._carry_on(request)
        while self._builder.skipped:
            queues.decode(self._builder.skipped.pop())
        if self.leaving:
            self._release_ended()

    def sit_out(self, stretch: Stretch, stop: int) -> None:
        """Other ranks have run these steps, and this one nothing."""
        self.queues.sit_out(stretch, stop)
        if self.leaving:
            self.release(len(self.leaving))

    def release(self, count: int) -> None:
        """Let go of the first `count` of `leaving`."""
        if count == 1:
            self.queues.dismiss(self.leaving.pop(0))
        elif count:
            requests = self.leaving[:count]
            del self.leaving[:count]
            # In batch order, on which the prefix cache's evictions depend.
            for request in sorted(requests, key=attrgetter("seat")):
                self.queues.dismiss(request)

    def cancel(self, request: RequestState) -> None:
        if not request.is_done:
            self.queues.table.generated[request.id] = request.length - request.prompt_tokens
            self.queues.dismiss(request)

    def watch_wait(self, plan: Plan) -> None:
        """The replica is about to idle. A policy must not wait for ever when nothing can come."""
        if plan.until != NEVER and self._step.is_draining:
            self._watchdog.count_setback()

    def overslept(self) -> InputError:
        """The error for a replica that has idled until the clock ran out."""
        if not (self.queues.waiting.size and self._planner.windows):
            return past_horizon()
        options = " or ".join(self._planner.windows)
        return InputError(
            f"requests would wait past the limit of {MAX_DAYS} simulated days. Lower {options}."
        )

    def check_drained(self) -> None:
        """Raise if anything is left once nothing more can happen."""
        queues = self.queues
        if queues.num_requests:
            raise self._watchdog.stuck(self._builder.is_short_of_kv)

    def metrics(self) -> dict[str, float]:
        planner = self._planner
        metrics: object = {} if planner.metrics is None else planner.metrics()
        if not isinstance(metrics, Mapping) or not all(
            isinstance(name, str) and isinstance(value, Real) for name, value in metrics.items()
        ):
            raise PolicyError(f"policy {planner.name}.metrics gave {metrics!r:.80}. Give a dict of numbers.")
        return {name: int(n) if isinstance(n, Integral) else float(n) for name, n in metrics.items()}

    def _may_repeat(self, plan: Plan) -> bool:
        return self._leap

    def _release_ended(self) -> None:
        self.release(len(self.leaving))

    def _carry_on(self, request: RequestState) -> None:
        """Decide what follows the token that the request has just got."""
        if request.is_done:
            self._decode_on(request)
        elif request.settled_length >= request.final_length:
            self.queues.finish(request)
            self._finish(request)
        elif request.pauses is not None and (pause := self._pause_due(request)) is not None:
            self._pause(request, pause)
        else:
            self._decode_on(request)

    def _finish(self, request: RequestState) -> None:
        self.leaving.append(request)
        self._tell_finish(request)

    def _tell_finish(self, request: RequestState) -> None:
        request.is_handed_off = self._outside.finish(request, self.queues.record.end + self._token_delay)

    def _pause_due(self, request: RequestState, is_streamed: bool = True) -> Pause | None:
        pauses, generated = request.pauses, request.settled_length - request.prompt_tokens
        if pauses is None or generated < pauses.next_check:
            return None
        return pauses.due(generated, self.queues.record.end + self._token_delay, is_streamed)

    def _pause(self, request: RequestState, pause: Pause) -> None:
        self.queues.pause(request, pause.phase, pause.keeps_kv)
        self._outside.pause(request, self.queues.record.end + self._token_delay + pause.duration)

    def _decode_on(self, request: RequestState) -> None:
        self.queues.decode(request)

    def _is_planned_again(self, request: RequestState) -> bool:
        """Under async scheduling, an end of sequence cannot be foreseen, and wastes a decode."""
        return request.settled_length < request.prompt_tokens + request.max_tokens


class AsyncScheduler(Scheduler):
    """Plans each step as the one before it starts, so a plan is committed as its last step starts.

    The requests that it finishes stay in `leaving` until that step has ended.
    """

    _num_in_flight = 0  # of `leaving`, those that the last plan finished

    def release(self, count: int) -> None:
        Scheduler.release(self, count)
        self._num_in_flight = len(self.leaving)

    def _may_repeat(self, plan: Plan) -> bool:
        return self._leap and plan.is_overlapped and not self.leaving

    def _release_ended(self) -> None:
        self.release(self._num_in_flight)

    def _finish(self, request: RequestState) -> None:
        if self._is_planned_again(request):
            self.queues.decode(request)
        else:
            self.queues.hold(request, log.HELD)
        self.leaving.append(request)
        self._tell_finish(request)
