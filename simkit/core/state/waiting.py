"""The requests that wait for admission."""

from collections import deque
from collections.abc import Callable, Hashable, Iterator
from heapq import heappop, heappush
from typing import Any, Final

from simkit.core.errors import PolicyError
from simkit.core.state.request import AnyRequest, Entry, Request, RequestState, state_of
from simkit.core.state.table import RequestTable

LARGEST_HEAP = 4096
"""More tickets are set down as a sorted run: popping a huge heap misses the CPU's cache at every level."""
_ID_BITS: Final = 32


class Waiting:
    """The queue as a policy sees it: `head`, `len()`, and lazy iteration in order."""

    __slots__ = ("_queue", "head")

    head: Request | None
    """The first in order."""

    def __init__(self, queue: "Queue") -> None:
        self._queue, self.head = queue, None

    def __len__(self) -> int:
        return self._queue.size

    @property
    def size(self) -> int:
        return self._queue.size

    def __iter__(self) -> Iterator[Request]:
        return self._queue.in_order()

    def __repr__(self) -> str:
        return f"Waiting(size={len(self)}, head={self.head!r})"

    def heads(self, column: Hashable = None) -> dict[Any, Request]:
        """The first waiting request of each class, or of each value of an extra `column`. Scans nothing."""
        return self._queue.heads(column)

    def rerank(self, request: AnyRequest) -> None:
        """Ask the policy's `rank` again, and move the request there. Does nothing unless it waits."""
        self._queue.rerank(state_of(request))


class Queue:
    """Iterates in the policy's order, lazily: a huge queue costs only the entries that a plan looks at.

    Requests may be admitted or evicted during the iteration.
    """

    __slots__ = ("_aside", "_groups", "_heap", "_runs", "_table", "_tail", "_top", "rank", "size", "view")

    def __init__(self, table: RequestTable, rank: Callable[[Request], Any] | None = None) -> None:
        self._table, self.rank = table, rank
        self._tail: deque[int] = deque()  # of requests without a state: the serial, then the id
        self._groups: dict[Hashable, dict[Hashable, list[Entry]]] = {}  # heaps, once `heads` is asked
        self._heap: list[Entry] = []
        self._runs: list[deque[Entry]] = []  # a heap too, by their first tickets
        self._aside: list[Entry] = []
        self._top: Entry | None = None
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
        ticket: Entry = (rank, serial, request)  # a rank is anything that sorts
        request.ticket = ticket
        if len(self._heap) >= LARGEST_HEAP:
            self._set_down()
        heappush(self._heap, ticket)
        self.size += 1
        if self._top is None or ticket < self._top:
            self._top, self.view.head = ticket, request.view
        if self._groups:
            for column in self._groups:
                self._group(ticket, column)

    def add_arrival(self, request: RequestState, rank: Any) -> None:
        """For a request that nobody else holds. Far back in the queue, a number stands for its state."""
        if self.size < LARGEST_HEAP or self._groups or self._top is None or rank < self._top[0]:
            self.add(request, rank, request.serial)
            return
        if self.rank is None and not request.reserved:
            self._tail.append((request.serial << _ID_BITS) + request.id)
        else:
            if len(self._heap) >= LARGEST_HEAP:
                self._set_down()
            heappush(self._heap, (rank, request.serial, (request.reserved << _ID_BITS) + request.id))
        self.size += 1
        del request.view  # the two point at each other

    def rank_of(self, request: RequestState) -> Any:
        return None if self.rank is None else self.rank(request.view)

    def rerank(self, request: RequestState) -> None:
        if (ticket := request.ticket) is not None and (rank := self.rank_of(request) or 0) != ticket[0]:
            self.remove(request)
            self.add(request, rank, ticket[1])

    def heads(self, column: Hashable) -> dict[Any, Request]:
        if column not in self._groups:
            self._groups[column] = {}
            for request in self.in_order():
                self._group(state_of(request).ticket, column)
        groups = self._groups[column]
        for name, heap in list(groups.items()):
            while heap and heap[0][2].ticket is not heap[0]:
                heappop(heap)
            if not heap:
                del groups[name]
        # In the queue's order, so that ties between groups do not depend on when this was asked.
        return {name: heap[0][2].view for name, heap in sorted(groups.items(), key=lambda item: item[1][0])}

    def remove(self, request: RequestState) -> None:
        request.ticket = None
        self.size -= 1
        if not self.size and not (self._runs or self._aside):
            self._heap.clear()
            self._top = self.view.head = None
        elif request.view is self.view.head:
            self._restore()

    def _group(self, ticket: Any, column: Hashable) -> None:
        request = ticket[2].view
        if column is not None and column not in request.extra:
            raise PolicyError(f"a policy groups by {column!r}. List that in workload.extra_columns.")
        name = request.class_name if column is None else request.extra[str(column)]
        heappush(self._groups[column].setdefault(name, []), ticket)

    def _restore(self) -> None:
        """Put back what an iteration passed over, and find the head again."""
        while self._aside:
            heappush(self._heap, self._aside.pop())
        self._top = ticket = self._first()
        request: RequestState | None = None if ticket is None else ticket[2]
        self.view.head = None if request is None else request.view

    def _first(self) -> Entry | None:
        """Bring the first valid ticket to the top of the heap."""
        heap, runs, tail = self._heap, self._runs, self._tail
        while heap or runs or tail:
            if runs and (not heap or runs[0][0] < heap[0]):
                run = heappop(runs)
                heappush(heap, run.popleft())
                if run:
                    heappush(runs, run)
            if tail and (not heap or tail[0] >> _ID_BITS < heap[0][1]):
                heappush(heap, (0, *divmod(tail.popleft(), 1 << _ID_BITS)))
            ticket = heap[0]
            if isinstance(ticket[2], int):
                ticket = heap[0] = self._with_state(ticket)
            request: RequestState = ticket[2]
            if request.ticket is ticket:
                return ticket
            heappop(heap)
        return None

    def _set_down(self) -> None:
        heappush(self._runs, deque(sorted(self._heap)))
        self._heap = []

    def _with_state(self, short: Entry) -> Entry:
        reserved, id = divmod(short[2], 1 << _ID_BITS)
        request = RequestState(self._table, id)
        request.serial, request.reserved = short[1], reserved
        ticket: Entry = (short[0], short[1], request)
        request.ticket = ticket
        return ticket
