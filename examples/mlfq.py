"""The skip-join multi-level feedback queue of FastServe (Wu et al., 2023), with quanta in tokens."""

import math
from collections import defaultdict
from heapq import heappop, heappush
from types import SimpleNamespace

from pydantic import Field

from simkit import Limits, Policy
from simkit.policies.parts import UNLIMITED, decode_evicting


class SkipJoinMLFQ(Policy):
    """Favours those that have had the least. Long requests are demoted, and swapped out for shorter ones."""

    seats: int = Field(32, ge=1)
    quantum: int = Field(32, ge=1, description="Output tokens at the top level.")
    ratio: int = Field(4, ge=2, description="How much longer each level's quantum is than the last's.")

    _running: defaultdict = defaultdict(dict)  # by level, in order of admission
    _checks: list = []  # a heap of the decode steps at which quanta may end

    def limits(self):
        return Limits(num_seqs=self.seats)

    def rank(self, request):
        return request.state.level

    def on_arrival(self, request, step):
        """A long prompt skips the levels whose quantum it would overrun."""
        tokens = step.time_ms(request, request.backlog) / step.time_ms(request, 1)
        level = math.ceil(math.log(max(tokens / self.quantum, 1), self.ratio))
        request.state = SimpleNamespace(level=level, end=self.quantum * self.ratio**level, check=None)

    def on_admit(self, request, step):
        state = request.state
        self._running[state.level][request] = None
        most_per_step = 1 + (step.speculation.num_drafts if step.speculation else 0)
        state.check = step.decode_index + max((state.end - request.generated_tokens) // most_per_step, 1)
        heappush(self._checks, (state.check, request.id, request))

    def on_preempt(self, request, step):
        self._running[request.state.level].pop(request, None)
        request.state.check = None

    on_leave = on_preempt

    def lowest(self, step):
        """The newest running request of the lowest level."""
        return next(reversed(self._running[max(level for level, held in self._running.items() if held)]))

    def demote(self, step):
        while self._checks and self._checks[0][0] <= step.decode_index:
            check, _, request = heappop(self._checks)
            if (state := request.state).check == check:
                self.on_preempt(request, step)
                if request.generated_tokens >= state.end:
                    state.level += 1
                    state.end += self.quantum * self.ratio**state.level
                self.on_admit(request, step)

    def plan(self, step):
        self.demote(step)
        decode_evicting(step, self.lowest, swap=True)
        if step.preempted:
            return step.stop("kv")
        while (head := step.waiting.head) is not None:
            has_seat = len(step.running) < self.seats
            if has_seat and step.grant(head, head.backlog):
                continue
            if not step.running or self.rank(victim := self.lowest(step)) <= self.rank(head):
                step.stop("kv" if has_seat else "seats")
                break
            step.preempt(victim, swap=True)
        return step.allow_repeat(self._checks[0][0] - step.decode_index if self._checks else UNLIMITED)
