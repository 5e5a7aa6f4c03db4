"""Turns a plan into a stretch of time: by the cost model, or by running it."""

from simkit.core.clock import FAR, HORIZON, NEVER, past_horizon, to_ps
from simkit.core.cost import Executor, Work
from simkit.core.errors import guarded
from simkit.core.state import record as log
from simkit.core.state.plan import Plan
from simkit.core.state.queues import Queues
from simkit.core.state.stretch import Stretch, Term
from simkit.core.timing.faults import Faults


class Timer:
    def __init__(self, faults: Faults, is_async: bool) -> None:
        self.faults, self._lag = faults, int(is_async)

    def time(self, plan: Plan, start: int) -> Stretch:
        """The plan's steps from `start` on, for as long as no other plan falls due."""
        faults, chunks = self.faults, plan.chunks
        gpu = faults.pricer.price(chunks, plan.decode_seqs, plan.kv_tokens, plan.window_tokens)
        growth = 0 if chunks else faults.pricer.growth(plan.decode_seqs, plan.short_seqs)
        stretch = self._one_step(plan, start, gpu, growth)
        if faults.condition:
            stretch.condition = faults.condition
            stretch.terms = [*stretch.terms, self._slowdown(plan, gpu, growth)]
        if plan.num_steps > 1 or stretch.next_plan > FAR:
            num_steps = plan.num_steps
            if growth > stretch.growth:  # the host sets the pace, until the GPU's time outgrows it
                num_steps = min(num_steps, (stretch.first - gpu) // growth + 1)
            self.repeat(stretch, plan, num_steps)
        return stretch

    def _one_step(self, plan: Plan, start: int, gpu: int, growth: int) -> Stretch:
        host = self.faults.pricer.host[len(plan.chunks) + plan.decode_seqs]
        if not plan.is_overlapped:
            return Stretch(start, gpu + host, growth, host, self._lag)
        if gpu >= host:
            return Stretch(start, gpu, growth, 0, self._lag)
        stretch = Stretch(start, host, 0, 0, self._lag)
        stretch.terms = [Term(log.HOST_BOUND, host - gpu, -growth)]
        return stretch

    def repeat(self, stretch: Stretch, plan: Plan, num_steps: int) -> Stretch:
        """Up to this many steps, until another plan falls due."""
        if num_steps > 1:
            until = min(plan.until, self.faults.next_change) if self.faults.are_present else plan.until
            stretch.resize(num_steps if until == NEVER else stretch.planned_before(until, num_steps))
        if stretch.next_plan > FAR and stretch.next_plan > HORIZON:
            raise past_horizon()
        return stretch

    def _slowdown(self, plan: Plan, gpu: int, growth: int) -> Term:
        healthy = self.faults.healthy
        gpu -= healthy.price(plan.chunks, plan.decode_seqs, plan.kv_tokens, plan.window_tokens)
        growth -= 0 if plan.chunks else healthy.growth(plan.decode_seqs, plan.short_seqs)
        return Term(log.SLOWDOWN, gpu, growth)


class ExecutingTimer(Timer):
    """Runs each step for real, one at a time."""

    def __init__(self, faults: Faults, is_async: bool, executor: Executor, queues: Queues) -> None:
        super().__init__(faults, is_async)
        self._execute, self._queues = guarded(executor.execute), queues

    def time(self, plan: Plan, start: int) -> Stretch:
        chunks = [Work(request.id, context, tokens) for request, tokens, context in plan.chunks]
        decoding = self._queues.decoding() if plan.decode_seqs else []
        decodes = [Work(request.id, request.length + request.padding - 1, 1) for request in decoding]
        stretch = Stretch(start, to_ps(float(self._execute(chunks, decodes))), 0, 0, self._lag)
        predicted = self.faults.healthy.price(
            plan.chunks, plan.decode_seqs, plan.kv_tokens, plan.window_tokens
        )
        stretch.terms = [Term(log.UNMODELLED, stretch.first - predicted)]
        return stretch
