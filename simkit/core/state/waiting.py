"""The requests that wait for admission."""

from collections import deque
from collections.abc import Iterator
from heapq import heappop, heappush
from typing import Any

from simkit.core.state.request import Request, RequestState

_Ticket = tuple[Any, int, RequestState]
"""A policy's rank is anything that sorts."""

LARGEST_HEAP = 4096
"""More tickets are set down as a sorted run: popping a huge heap misses the CPU's cache at every level."""


class Waiting:
    """The queue as a policy sees it: `head`, `len()`, and lazy iteration in order."""

    __slots__ = ("_queue", "head")

    head: Request | None
    """The first in order."""

    def __init__(self, queue: "Queue") -> None:
        self._queue, self.head = queue, None

    def __len__(self) -> int:
        return self._queue.size

    size = property(__len__)

    def __iter__(self) -> Iterator[Request]:
        return self._queue.in_order()


class Queue:
    """Iterates in the policy's order, lazily: a huge queue costs only the entries that a plan looks at.

    Requests may be admitted or evicted during the iteration.
    """

    __slots__ = ("_aside", "_heap", "_runs", "_top", "size", "view")

    def __init__(self) -> None:
        self._heap: list[_Ticket] = []
        self._runs: list[deque[_Ticket]] = []  # a heap too, by their first tickets
        self._aside: list[_Ticket] = []
        self._top: _Ticket | None = None
        self.size = 0
        self.view = Waiting(self)

    def in_order(self) -> Iterator[Request]:
        last = None
        self._restore()
        try:
            while (ticket := self._first()) is not None:
                if last is not None and ticket <= last:
                    self._aside.append(heappop(self._heap))
                else:
                    last = ticket
                    yield ticket[2].view
        finally:
            self._restore()

    def add(self, request: RequestState, rank: Any, serial: int) -> None:
        request.ticket = ticket = (rank, serial, request)
        if len(self._heap) >= LARGEST_HEAP:
            heappush(self._runs, deque(sorted(self._heap)))
            self._heap = []
        heappush(self._heap, ticket)
        self.size += 1
        if self._top is None or ticket < self._top:
            self._top, self.view.head = ticket, request.view

    def remove(self, request: RequestState) -> None:
        request.ticket = None
        self.size -= 1
        if request.view is self.view.head:
            self._restore()

    def _restore(self) -> None:
        """Put back what an iteration passed over, and find the head again."""
        while self._aside:
            heappush(self._heap, self._aside.pop())
        self._top = ticket = self._first()
        self.view.head = None if ticket is None else ticket[2].view

    def _first(self) -> _Ticket | None:
        """Bring the first valid ticket to the top of the heap."""
        heap, runs = self._heap, self._runs
        while heap or runs:
            if runs and (not heap or runs[0][0] < heap[0]):
                run = heappop(runs)
                heappush(heap, run.popleft())
                if run:
                    heappush(runs, run)
            if (ticket := heap[0])[2].ticket is ticket:
                return ticket
            heappop(heap)
        return None
