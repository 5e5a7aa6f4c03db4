"""The decoding requests, moved as one: each gains a token a step, so a step costs only what changed."""

from heapq import heappop, heappush
from typing import Final

from simkit.core.state.kv.layout import NO_WINDOW, Layout
from simkit.core.state.request import DecodeClock, Key, RequestState

_SEAT_BITS: Final = 32
_NOBODY: Final = 2**60


class Cohort(DecodeClock):
    """A member's growth and side of the window hold until it is due. Then it leaves, and may rejoin."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.index = 0  # among a pipeline's cohorts
        self.size = 0
        self.num_finished = 0  # members that only fill a slot
        self.num_short = 0  # members still within the window
        self.kv_tokens = 0  # context that the next step reads
        self.window_tokens = 0  # the same, capped at the window; 0 without one
        self._layout, self._block_size = layout, layout.block_size
        self._has_window = layout.window != NO_WINDOW
        self._due: list[Key] = []  # a heap of keys: the clock at which a member is due, then its seat
        self._by_key: dict[Key, RequestState] = {}
        self._first_due = _NOBODY  # the clock of the first key
        self._phases = [0] * layout.block_size  # blocks needed by a step, by the clock modulo the block size
        self._total_growth = 0
        self._carried = 0  # context that members left with, less what they joined with

    def join(self, request: RequestState) -> None:
        layout, length = self._layout, request.settled_length
        context, steps = length + request.padding, request.final_length - length
        if request.is_done:
            self.num_finished += 1
            steps = layout.window
        elif request.pauses is not None:
            # A check is overdue if a prefill replica gave the token.
            steps = min(steps, max(request.pauses.next_check - length + request.prompt_tokens, 1))

        growth = layout.long_growth
        if self._has_window:
            request.is_short = context <= layout.window
            self.window_tokens += min(context, layout.window)
            if request.is_short:
                self.num_short += 1
                growth, steps = layout.short_growth, min(steps, layout.window - context + 1)
        if context <= request.reserved:
            growth = 0
            steps = min(steps, request.reserved - context + 1)

        request.cohort, request.joined, request.growth = self, self.clock, growth
        due = self.clock + steps
        request.due = (due << _SEAT_BITS) + request.seat
        self._by_key[request.due] = request
        heappush(self._due, request.due)
        if due < self._first_due:
            self._first_due = due
        self.size += 1
        self.kv_tokens += context
        self._carried -= context
        self._phases[(self.clock + 1 - context) % self._block_size] += growth
        self._total_growth += growth

    def leave(self, request: RequestState) -> None:
        request.settled_length += self.clock - request.joined
        request.cohort = None
        context = request.settled_length + request.padding
        self.size -= 1
        self.kv_tokens -= context
        self._carried += context
        if request.is_done:
            self.num_finished -= 1
        if self._has_window:
            self.num_short -= request.is_short
            self.window_tokens -= context if request.is_short else self._layout.window
        self._phases[(self.clock + 1 - context) % self._block_size] -= request.growth
        self._total_growth -= request.growth
        due, by_key = self._due, self._by_key
        del by_key[request.due]
        if due[0] == request.due:
            heappop(due)
            while due and due[0] not in by_key:
                heappop(due)
            self._first_due = due[0] >> _SEAT_BITS if due else _NOBODY

    def advance(self, num_steps: int) -> bool:
        """Run these steps. True if somebody is then due."""
        self.clock += num_steps
        self.kv_tokens += num_steps * self.size
        if self.num_short:
            self.window_tokens += num_steps * self.num_short
        return self._first_due == self.clock

    def next_due(self) -> RequestState | None:
        """Take out the first member that is due now, in order of admission."""
        if self._first_due != self.clock:
            return None
        request = self._by_key[self._due[0]]
        self.leave(request)
        return request

    @property
    def num_decoded(self) -> int:
        """Tokens that all members, past and present, have gained."""
        return self.kv_tokens + self._carried

    def gain_in(self, steps: int) -> int:
        """Tokens that the members gain in the next steps of a leap."""
        return steps * self.size

    def demand(self) -> int:
        """Blocks that the next step needs."""
        return self._phases[self.clock % self._block_size]

    def demand_of(self, request: RequestState) -> int:
        """One member's part of them."""
        return 0 if (request.length + request.padding - 1) % self._block_size else request.growth

    def later_demand(self, steps: int) -> int:
        """Blocks that the next `steps` steps need, beyond what the first of them does."""
        phases, size = self._phases, self._block_size
        rounds, rest = (steps - 1) // size, (steps - 1) % size
        start = (self.clock + 1) % size
        blocks = rounds * self._total_growth + sum(phases[start : start + rest])
        return blocks if start + rest <= size else blocks + sum(phases[: start + rest - size])

    def steps_within(self, blocks: int, steps: int) -> int:
        """How many of the next `steps` steps can run before a member is due, on this many more blocks."""
        if (until_due := self._first_due - self.clock) < steps:
            steps = until_due
        if (steps // self._block_size + 1) * self._total_growth <= blocks:
            return steps
        low = 1
        while low < steps:
            middle = (low + steps + 1) // 2
            if self.later_demand(middle) <= blocks:
                low = middle
            else:
                steps = middle - 1
        return low
