"""TGI's cap on the output of one admission. At the cap, the router sends the request again."""

from bisect import bisect_right
from heapq import heappop, heappush
from typing import NamedTuple

from simkit.core.schedule.step import Step
from simkit.core.state.request import Request
from simkit.policies.parts import UNLIMITED


class _Watch(NamedTuple):
    due: int  # the decode index before which it cannot reach its cap
    id: int
    preemptions: int
    cap: int
    request: Request


class OutputCaps:
    __slots__ = ("_length", "_most_tokens", "_watches")

    def __init__(self, length: int) -> None:
        self._length = length
        self._most_tokens = UNLIMITED  # that the pool holds of one request
        self._watches: list[_Watch] = []  # a heap

    def reservation(self, request: Request) -> int:
        tokens = request.prompt_tokens + min(request.max_tokens, self._cap(request)) - 1
        # A request that was let in must be able to end.
        return min(tokens, self._most_tokens) if request.generated_tokens else tokens

    def watch(self, request: Request, step: Step) -> None:
        """The request has just been admitted."""
        if (cap := self._cap(request)) < request.max_tokens:
            if self._most_tokens == UNLIMITED:
                self._most_tokens = bisect_right(range(1, UNLIMITED), step.num_blocks, key=step.blocks_for)
            due = step.decode_index + cap - request.generated_tokens - 1  # its prompt yields a token too
            heappush(self._watches, _Watch(due, request.id, request.preemptions, cap, request))

    def requeue(self, step: Step) -> None:
        """Send those that have reached their caps to the back of the queue."""
        watches, later = self._watches, []
        while watches:
            due, _, preemptions, cap, request = watch = watches[0]
            is_current = request.is_running and request.preemptions == preemptions
            if is_current and due > step.decode_index:
                break
            heappop(watches)
            if is_current and request.generated_tokens < cap:
                left = cap - request.generated_tokens - (request in step.prefilling)
                later.append(watch._replace(due=step.decode_index + left))
            elif is_current:
                step.preempt(request, to_back=True)
        for watch in later:
            heappush(watches, watch)

    def steps_to_next(self, step: Step) -> int:
        return self._watches[0].due - step.decode_index if self._watches else UNLIMITED

    def _cap(self, request: Request) -> int:
        """The output at which the request's present or next admission ends."""
        return (request.generated_tokens // self._length + 1) * self._length
