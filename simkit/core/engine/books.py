"""One replica's books: who waits, who runs, what they hold, and every move between those states."""

from collections.abc import Callable
from typing import Protocol

from simkit.core.engine import record as log
from simkit.core.engine.cohort import Cohort
from simkit.core.engine.pauses import Pause
from simkit.core.engine.queue import Queue
from simkit.core.engine.record import NO_TIME, Record
from simkit.core.engine.request import Request
from simkit.core.engine.roster import Roster
from simkit.core.kv.contiguous import ContiguousCache
from simkit.core.kv.paged import PagedCache
from simkit.core.policy import Policy


class Surroundings(Protocol):
    """The world outside a replica. Times may lie ahead of the clock."""

    def reject(self, request: Request, reason: str) -> None: ...

    def finish(self, request: Request, time: int) -> None:
        """The request's last token on this replica is out."""

    def pause(self, request: Request, until: int) -> None:
        """Have the request resumed at this time."""

    def transfer(self, request: Request) -> None:
        """Fetch the request's KV from its prefill replica, then have it resumed."""

    def is_draining(self, replica: int) -> bool:
        """Whether no request can come before one of this replica's ends."""


class Books:
    __slots__ = (
        "_front", "_num_arrivals", "_policy", "_ranks", "always_swaps", "balance", "cohort", "kv",
        "num_requests", "num_seats_given", "num_yielded", "on_release", "outside", "prefilling", "record",
        "reserves", "roster", "running", "waiting",
    )  # fmt: skip

    def __init__(self, policy: Policy, kv: PagedCache, roster: Roster, outside: Surroundings) -> None:
        self.kv = kv
        self.roster = roster
        self.outside = outside
        self.record = Record()
        self.waiting = Queue()
        self.running: list[Request] = []
        self.prefilling: list[Request] = []
        self.cohort = Cohort(kv.layout)
        self.num_requests = 0
        self.num_yielded = 0  # tokens that came from a prompt's last chunk
        self.balance = 0  # tokens that requests brought in, less those that they took away
        self.num_seats_given = 0
        self.always_swaps = False  # a decode replica computes no prompts, not even to restore an evicted one
        self.on_release: Callable[[int], None] | None = None
        self._policy = policy
        self._ranks = type(policy).rank is not Policy.rank
        self.reserves = type(policy).reservation is not Policy.reservation or isinstance(kv, ContiguousCache)
        self._num_arrivals = self._front = 0

    @property
    def num_tokens(self) -> int:
        """The lengths of all its requests."""
        return self.balance + self.num_yielded + self.cohort.num_decoded

    def reserve(self, request: Request) -> None:
        if self.reserves:
            request._reserved = max(self.kv.reservation(request), self._policy.reservation(request))

    def enqueue(self, request: Request) -> None:
        request._serial = self._num_arrivals = self._num_arrivals + 1
        rank = self._policy.rank(request) if self._ranks else None
        self.waiting._add(request, rank or 0, request._serial)
        if request._is_remote:
            self.record.mark(request.id, log.QUEUED_DECODE, 0, 0, self.roster.first_token[request.id])
        else:
            self.record.mark(request.id, log.QUEUED, 0, 0, request._arrival)

    def seat(self, request: Request) -> None:
        """Move a request whose KV is allocated from the queue to the running list."""
        self.waiting._remove(request)
        self.running.append(request)
        request.is_running = True
        request._seat = self.num_seats_given
        self.num_seats_given += 1

    def decode(self, request: Request, since: int = NO_TIME) -> None:
        self.cohort.join(request)
        phase = log.HELD if request._is_done else log.DECODE
        self.record.mark(request.id, phase, request._length + request._padding, request._reserved, since)

    def hold(self, request: Request, phase: int) -> None:
        """The request keeps what it has, and computes nothing."""
        request.backlog = 0
        self.record.mark(request.id, phase, request._length + request._padding - 1, request._reserved)

    def halt(self, kind: int, duration: int, stop: int) -> None:
        """No step runs for this long."""
        self.record.pause(kind, duration, stop, (self.kv.free, self.kv.shared, self.kv.spare))

    def evict(self, request: Request, granted: int, known: int, swap: bool, to_back: bool) -> int:
        """Take the request's seat and KV away. Returns the tokens to swap out."""
        request.preemptions += 1
        self.roster.preemptions[request.id] += 1
        computed = self._vacate(request, granted, known)
        if request._is_done:
            self.record.mark(request.id, log.HELD)
            return 0
        request._swapped = computed if swap or self.always_swaps else 0
        if request._is_paused:
            self.record.mark(request.id, log.EVICTED)
        else:
            self._requeue(request, to_back, NO_TIME)
        return request._swapped

    def pause(self, request: Request, pause: Pause, time: int) -> None:
        request._is_paused = True
        if pause.keeps_kv:
            self.hold(request, pause.phase)
        else:
            request.backlog = request._swapped = 0
            self._vacate(request, 0, 0)
            self.record.mark(request.id, pause.phase)
        self.outside.pause(request, time + pause.duration)

    def fetch(self, request: Request) -> None:
        request._is_paused, request._is_remote = True, False
        self.hold(request, log.TRANSFER)
        self.outside.transfer(request)

    def resume(self, request: Request, since: int) -> None:
        if request._is_done:
            return
        request._is_paused = False
        if request.is_running:
            self.decode(request, since)
        else:
            self._requeue(request, False, since)

    def dismiss(self, request: Request) -> None:
        """A finished or cancelled request leaves."""
        self.num_requests -= 1
        if request._is_handed_off and request.is_running:
            self.running.remove(request)
            request.is_running, request._is_paused = False, True
            self.hold(request, log.HANDOFF)
            return
        if request.is_running:
            # The input of a wasted decode was not known when that was planned, so it has no label.
            self._vacate(request, 0, -1 if request.length > request._final else 0)
        elif request._ticket is not None:
            self.waiting._remove(request)
        request.backlog, request._is_done, request._is_paused = 0, True, False
        self.balance -= request._length
        self.record.mark(request.id, log.GONE)

    def end_handoff(self, request: Request) -> None:
        """The request's KV has been transferred, or is no longer wanted."""
        request._is_handed_off = False
        if request._is_paused:
            request._is_paused = False
            self.kv.release(request, request._length - 1, request._length - 1)
            self.balance -= request._length
            self.record.mark(request.id, log.GONE)

    def _vacate(self, request: Request, granted: int, known: int) -> int:
        """`known` is how many tokens past those computed may stay cached. Returns the tokens computed."""
        if request._cohort is not None:
            self.cohort.leave(request)
        elif request.backlog and request in self.prefilling:
            self.prefilling.remove(request)
        computed = request._length + request._padding - (request.backlog or 1)
        self.kv.release(request, computed + granted, computed + known)
        self.running.remove(request)
        request.is_running = False
        if request._is_done:
            request.backlog = 0
        if self.on_release is not None:
            self.on_release(request.id)
        return computed

    def _requeue(self, request: Request, to_back: bool, since: int) -> None:
        request.backlog = request._length - request._swapped
        self.reserve(request)
        rank = self._policy.rank(request)
        if to_back:
            serial = self._num_arrivals = self._num_arrivals + 1
        elif rank is None:
            serial = self._front = self._front - 1
        else:
            serial = request._serial
        self.waiting._add(request, rank or 0, serial)
        self.record.mark(request.id, log.EVICTED, 0, 0, since)
