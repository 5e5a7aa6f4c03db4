"""Like steps in a row. Each is longer than the last by the same amount, so their times have a closed form."""

from math import isqrt

from simkit.core.clock import NEVER, to_ps
from simkit.core.cost import Executor, Work
from simkit.core.engine.step import Step
from simkit.core.pricing import Pricer


class Stretch:
    """`lag` is 1 under async scheduling, where each step is planned as the one before it starts."""

    __slots__ = ("condition", "first", "growth", "lag", "next_plan", "num_steps", "pricer", "start")

    def __init__(self, pricer: Pricer, lag: int) -> None:
        self.pricer, self.condition, self.lag = pricer, 0, lag
        self.start = self.first = self.growth = self.num_steps = self.next_plan = 0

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

    def cut(self, num_steps: int) -> None:
        self.num_steps, self.next_plan = num_steps, self.end(num_steps - self.lag)

    def price(self, step: Step, start: int) -> None:
        """Make the stretch this one step."""
        cohort, chunks, pricer = step._cohort, step._chunks, self.pricer
        decode_seqs = cohort.size if step._with_all else 0
        time = pricer.price(chunks, decode_seqs, cohort.kv_tokens, cohort.window_tokens)
        host = pricer.host[len(chunks) + decode_seqs]
        self.growth = 0
        if not chunks:
            _, per_token, per_window_token = pricer.decode[decode_seqs]
            self.growth = per_token * decode_seqs + per_window_token * cohort.num_short
        if not step._is_overlapped:
            time += host
        elif time < host:
            # The host sets the pace until the GPU's time outgrows it.
            steps_hidden = (host - time) // self.growth + 1 if self.growth else step._repeats
            step._repeats = 0 if chunks else min(step._repeats, steps_hidden)
            time, self.growth = host, 0
        self.start, self.first, self.num_steps = start, time, 1
        self.next_plan = start if self.lag else start + time

    def measure(self, step: Step, executor: Executor, start: int) -> None:
        chunks = [Work(request.id, context, tokens) for request, tokens, context in step._chunks]
        decoding = step.decoding if step._with_all else []
        decodes = [Work(request.id, request.length + request._padding - 1, 1) for request in decoding]
        self.start, self.first, self.growth = start, to_ps(executor.execute(chunks, decodes)), 0
        self.cut(1)

    def leap(self, step: Step, until: int) -> None:
        """Repeat the step for as long as nothing can change the plan, and no plan is due at `until`."""
        cohort, num_steps = step._cohort, step._repeats
        if cohort.size and (due := cohort.due[0][0] - cohort.clock) < num_steps:
            num_steps = due
        if num_steps < 2 or until <= self.next_plan:
            return
        blocks = step._kv.free - step._keep_free
        if step._chunks:
            num_steps, blocks = self._repeat_chunk(step, num_steps, blocks)
        self.num_steps = cohort.steps_within(blocks, num_steps)
        self.cut(self.num_steps if until == NEVER else self.planned_before(until))

    def _repeat_chunk(self, step: Step, num_steps: int, blocks: int) -> tuple[int, int]:
        """How often a prompt's chunk can repeat, short of its last, and the blocks that this leaves."""
        (request, tokens, context), cohort, pricer = step._chunks[0], step._cohort, self.pricer
        num_steps = min(num_steps, (request.backlog - 1) // tokens)
        _, per_token, per_window_token = pricer.prefill[tokens]
        self.growth = per_token * tokens
        if per_window_token and context < pricer.window:
            num_steps = min(num_steps, (pricer.window - context) // tokens + 1)
            self.growth += per_window_token * tokens
        if cohort.size:
            _, per_token, per_window_token = pricer.mixed_decode[cohort.size]
            self.growth += per_token * cohort.size + per_window_token * cohort.num_short
        blocks -= max(step._kv.layout.blocks_for(context + num_steps * tokens) - request._blocks, 0)
        return (num_steps if blocks >= 0 else 1), blocks
