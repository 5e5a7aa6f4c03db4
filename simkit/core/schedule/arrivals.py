"""Takes requests in. Those that could never finish are rejected on arrival, and so block nobody."""

from collections.abc import Iterable, Iterator

from simkit.core.clock import NEVER
from simkit.core.schedule.outside import Outside
from simkit.core.schedule.planner import Planner
from simkit.core.schedule.step import Step
from simkit.core.state.queues import Queues
from simkit.core.state.request import RequestState


class Arrivals:
    """`decoder` is a decode replica's, on a prefill replica: what it cannot hold is rejected here."""

    step: Step

    def __init__(
        self, planner: Planner, queues: Queues, outside: Outside, replica: int, decoder: "Arrivals | None"
    ) -> None:
        self._planner, self._queues, self._outside, self._replica = planner, queues, outside, replica
        self._decoder = decoder
        # Most requests need no closer look than their length.
        capacity = queues.kv.layout.longest_within(queues.kv.num_blocks)
        is_picky = (
            planner.refusal is not None or planner.is_lockstep or queues.reserves or decoder is not None
        )
        self._surely_fits = 0 if is_picky else min(capacity, queues.table.max_model_len - 1)
        self._expected: Iterator[int] = iter(())
        self._prefills_only = False
        self._upcoming: RequestState | None = None
        self.are_known = False
        self.next_time = NEVER
        """When the next expected request comes."""

    def is_draining(self) -> bool:
        return self.next_time == NEVER if self.are_known else self._outside.is_draining(self._replica)

    def expect(self, ids: Iterable[int], prefills_only: bool) -> None:
        """These are all that will come, in order. A leap then ends at each, and none need interrupt it."""
        self.are_known, self._expected, self._prefills_only = True, iter(ids), prefills_only
        self._upcoming = self._next()
        self.take(-1)

    def take(self, now: int) -> None:
        """Queue the expected requests that have arrived."""
        request = self._upcoming
        while request is not None and request.arrival <= now:
            if self.accept(request):
                self._queues.enqueue(request, not (self._prefills_only or self._planner.keeps_arrivals))
            request = self._next()
        self._upcoming, self.next_time = request, NEVER if request is None else request.arrival

    def accept(self, request: RequestState) -> bool:
        if request.final_length > self._surely_fits:
            self._queues.reserve(request)
            if not request.is_remote and (reason := self._refusal(request)) is not None:
                self._outside.reject(request, reason, request.arrival)
                return False
        self._queues.accept(request)
        return True

    def refusal_to_decode(self, id: int) -> str | None:
        """Why this decode replica could never hold the request."""
        request = RequestState(self._queues.table, id)
        self._queues.reserve(request)
        return self._too_large(request)

    def _next(self) -> RequestState | None:
        id = next(self._expected, -1)
        return None if id < 0 else RequestState(self._queues.table, id, self._prefills_only)

    def _refusal(self, request: RequestState) -> str | None:
        table = self._queues.table
        if request.prompt_tokens >= table.max_model_len:
            return (
                f"the prompt of {request.prompt_tokens} tokens reaches max_model_len ({table.max_model_len})"
            )
        reason = self._too_large(request)
        if reason is None and self._planner.refusal is not None:
            refusal = self._planner.refusal(request.view, self.step)
            reason = None if refusal is None else str(refusal)
        if reason is None and self._decoder is not None and table.output_tokens[request.id] > 1:
            reason = self._decoder.refusal_to_decode(request.id)
        return reason

    def _too_large(self, request: RequestState) -> str | None:
        kv, limit = self._queues.kv, request.prompt_tokens + request.max_tokens
        reserved = max(request.reserved, limit) if self._planner.is_lockstep else request.reserved
        # The last token takes no KV, so a reservation one short of the limit covers the request.
        is_reserved = reserved >= limit - 1 and reserved > 0
        tokens = reserved if is_reserved else max(reserved, request.final_length)
        if kv.layout.blocks_for(tokens) <= kv.num_blocks:
            return None
        capacity = kv.layout.longest_within(kv.num_blocks)
        if tokens == reserved:
            what = f"its reservation of {tokens} tokens, for a workload.max_tokens of {request.max_tokens},"
        else:
            what = f"its prompt and output of {tokens} tokens"
        return f"{what} can never fit the KV pool of {capacity}"
