"""Like steps in a row. Each is longer than the last by the same amount, so their times have a closed form."""

from math import isqrt

from simkit.core.clock import NEVER
from simkit.core.cost import Executor, Work
from simkit.core.clock import to_ps
from simkit.core.engine.step import Step
from simkit.core.pricing import Pricer


class Stretch:
    """`lag` is 1 under async scheduling, where each step is planned as the one before it starts."""

    __slots__ = ("first", "growth", "lag", "num_steps", "start")

    def __init__(self, lag: int) -> None:
        self.lag = lag
        self.start = self.first = self.growth = self.num_steps = 0

    def end(self, num_steps: int) -> int:
        return self.start + num_steps * self.first + self.growth * (num_steps * (num_steps - 1) // 2)

    def planned_before(self, time: int) -> int:
        """How many of the steps are planned before this time. The first always is."""
        span, first, growth = time - self.start, self.first, self.growth
        if span <= 0:
            return 1
        if growth:
            bend = 2 * first - growth
            started = -((bend - isqrt(bend * bend + 8 * growth * span - 1) - 1) // (2 * growth))
        elif first:
            started = -(-span // first)
        else:
            return self.num_steps
        return min(started + self.lag, self.num_steps)

    def price(self, step: Step, pricer: Pricer, max_steps: int, until: int) -> None:
        """Time the step, and repeat it as often as nothing can change the plan, within these bounds."""
        cohort, chunks = step._cohort, step._chunks
        decode_seqs = cohort.size if step._with_all else 0
        self.first = pricer.price(chunks, decode_seqs, cohort.kv_tokens, cohort.window_tokens)
        host = pricer.host[len(chunks) + decode_seqs]
        self.num_steps, self.growth = 1, 0
        if not chunks:
            _, per_token, per_window_token = pricer.decode[decode_seqs]
            self.growth = per_token * decode_seqs + per_window_token * cohort.num_short

        if not step._is_overlapped:
            self.first += host
        elif self.first < host:
            if self.growth:
                max_steps = min(max_steps, (host - self.first) // self.growth + 1)
            self.first, self.growth = host, 0

        if max_steps > 1 and not chunks:
            self.num_steps = min(max_steps, cohort.due[0][0] - cohort.clock)
            if until != NEVER and self.end(self.num_steps - 1) >= until:
                self.num_steps = self.planned_before(until)
            if self.num_steps > 1:
                self.num_steps = cohort.steps_within(step._kv.free - step._keep_free, self.num_steps)

    def measure(self, step: Step, executor: Executor) -> None:
        chunks = [Work(request.id, context, tokens) for request, tokens, context in step._chunks]
        decoding = step.decoding if step._with_all else []
        decodes = [Work(request.id, request.length + request._padding - 1, 1) for request in decoding]
        self.first, self.growth, self.num_steps = to_ps(executor.execute(chunks, decodes)), 0, 1
