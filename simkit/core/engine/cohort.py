"""The decoding requests, moved as one: each gains a token a step, so a step costs only what changed."""

from heapq import heappop, heappush

from simkit.core.engine.request import Request
from simkit.core.kv.layout import NO_WINDOW, Layout


class Cohort:
    """A member's growth and side of the window hold until it is due. Then it leaves, and may rejoin."""

    __slots__ = (
        "_carried", "_has_window", "_layout", "_total_growth", "block_size", "clock", "due", "kv_tokens",
        "num_finished", "num_short", "phases", "size", "window_tokens",
    )  # fmt: skip

    def __init__(self, layout: Layout) -> None:
        self.clock = 0
        self.size = 0
        self.num_finished = 0  # members that only fill a slot
        self.kv_tokens = 0  # context that the next step reads
        self.window_tokens = 0  # the same, capped at the window; 0 without one
        self.num_short = 0
        self.due: list[tuple[int, int, Request]] = []
        self._layout, self.block_size = layout, layout.block_size
        # Blocks needed by a step, by the clock modulo the block size.
        self.phases = [0] * layout.block_size
        self._total_growth = 0
        self._carried = 0  # context that members left with, less what they joined with
        self._has_window = layout.window != NO_WINDOW

    def join(self, request: Request) -> None:
        layout = self._layout
        context = request._length + request._padding
        steps = request._final - request._length
        if request._is_done:
            self.num_finished += 1
            steps = layout.window
        elif request._pauses is not None:
            # A check is overdue if a prefill replica gave the token.
            steps = min(steps, max(request._pauses.next_check - request._length + request.prompt_tokens, 1))

        growth = layout.long_growth
        if self._has_window:
            request._is_short = context <= layout.window
            self.window_tokens += min(context, layout.window)
            if request._is_short:
                self.num_short += 1
                growth, steps = layout.short_growth, min(steps, layout.window - context + 1)
        if context <= request._reserved:
            growth = 0
            steps = min(steps, request._reserved - context + 1)

        request._cohort, request._joined, request._growth, request.backlog = self, self.clock, growth, 1
        request._due = entry = (self.clock + steps, request._seat, request)
        heappush(self.due, entry)
        self.size += 1
        self.kv_tokens += context
        self._carried -= context
        self.phases[(self.clock + 1 - context) % layout.block_size] += growth
        self._total_growth += growth

    def leave(self, request: Request) -> None:
        request._length += self.clock - request._joined
        request._cohort = request._due = None
        context = request._length + request._padding
        self.size -= 1
        self.kv_tokens -= context
        self._carried += context
        if request._is_done:
            self.num_finished -= 1
        if self._has_window:
            self.num_short -= request._is_short
            self.window_tokens -= context if request._is_short else self._layout.window
        self.phases[(self.clock + 1 - context) % self.block_size] -= request._growth
        self._total_growth -= request._growth
        due = self.due
        while due and due[0][2]._due is not due[0]:
            heappop(due)

    @property
    def num_decoded(self) -> int:
        """Tokens that all members, past and present, have gained."""
        return self.kv_tokens + self._carried

    def demand_of(self, request: Request) -> int:
        """Blocks that one member needs for the next step."""
        return 0 if (request.length + request._padding - 1) % self.block_size else request._growth

    def later_demand(self, steps: int) -> int:
        """Blocks that the next `steps` steps need, beyond what the first of them does."""
        phases, size = self.phases, self.block_size
        rounds, rest = divmod(steps - 1, size)
        start = (self.clock + 1) % size
        blocks = rounds * self._total_growth + sum(phases[start : start + rest])
        return blocks if start + rest <= size else blocks + sum(phases[: start + rest - size])

    def steps_within(self, blocks: int, steps: int) -> int:
        """How many of the next `steps` steps can run on this many more blocks, the first being paid for."""
        if (steps // self.block_size + 1) * self._total_growth <= blocks:
            return steps
        low = 1
        while low < steps:
            middle = (low + steps + 1) // 2
            if self.later_demand(middle) <= blocks:
                low = middle
            else:
                steps = middle - 1
        return low
