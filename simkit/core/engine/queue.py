"""The requests that wait for admission."""

from collections.abc import Iterator
from heapq import heappop, heappush

from simkit.core.engine.request import Request

_Ticket = tuple[float, int, Request]


class Queue:
    """Iterates in the policy's order, lazily: a huge queue costs only the entries that a plan looks at.

    Requests may be admitted or evicted during the iteration.
    """

    __slots__ = ("_aside", "_heap", "head", "size")

    head: Request | None
    """The first in order."""

    def __init__(self) -> None:
        self._heap: list[_Ticket] = []
        self._aside: list[_Ticket] = []
        self.head = None
        self.size = 0

    def __len__(self) -> int:
        return self.size

    def __iter__(self) -> Iterator[Request]:
        heap, last = self._heap, None
        self._restore()
        try:
            while heap:
                ticket = heap[0]
                if ticket[2]._ticket is not ticket:
                    heappop(heap)
                elif last is not None and ticket <= last:
                    self._aside.append(heappop(heap))
                else:
                    last = ticket
                    yield ticket[2]
        finally:
            self._restore()

    def _add(self, request: Request, rank: float, serial: int) -> None:
        request._ticket = ticket = (rank, serial, request)
        heappush(self._heap, ticket)
        self.size += 1
        first = None if self.head is None else self.head._ticket
        if first is None or ticket < first:
            self.head = request

    def _remove(self, request: Request) -> None:
        request._ticket = None
        self.size -= 1
        if request is self.head:
            self._restore()

    def _restore(self) -> None:
        """Put back what an iteration passed over, and find the head again."""
        heap = self._heap
        while self._aside:
            heappush(heap, self._aside.pop())
        while heap and heap[0][2]._ticket is not heap[0]:
            heappop(heap)
        self.head = heap[0][2] if heap else None
