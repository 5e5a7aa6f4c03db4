"""One replica's requests: who waits, who runs, what they hold, and every move between those states."""

from bisect import bisect_left
from collections.abc import Callable
from math import ceil
from typing import Any

from simkit.core.errors import PolicyError
from simkit.core.state import record as log
from simkit.core.state.callbacks import Callbacks
from simkit.core.state.cohort import Cohort
from simkit.core.state.kv.contiguous import ContiguousCache
from simkit.core.state.kv.paged import PagedCache
from simkit.core.state.plan import Plan
from simkit.core.state.record import NO_TIME
from simkit.core.state.recorder import Record, pack_row
from simkit.core.state.request import Load, Request, RequestState, state_of
from simkit.core.state.stretch import Stretch
from simkit.core.state.table import COMPLETED, OPEN, RequestTable
from simkit.core.state.waiting import Queue


class Queues:
    """Every move leaves a mark in the record. A policy reads the lists `running` and `prefilling`."""

    def __init__(
        self,
        kv: PagedCache,
        table: RequestTable,
        rank: Callable[[Request], Any] | None,
        reservation: Callable[[Request], Any] | None,
        always_swaps: bool = False,
        on_release: Callable[[int], None] | None = None,
    ) -> None:
        self.kv, self.table = kv, table
        self.record = Record()
        self.callbacks = Callbacks()
        self.waiting = Queue(table, rank)
        self.running: list[Request] = []
        self.prefilling: list[Request] = []
        self.returning: list[Request] = []  # evicted, with a batch still in the pipeline
        self.cohort = Cohort(kv.layout)
        self.num_requests = 0
        self.num_steps = 0
        self.num_yielded = 0  # tokens that came from a prompt's last chunk
        self.reserves = reservation is not None or isinstance(kv, ContiguousCache)
        self.idled_at = 0  # `num_steps` when it last had nothing to run
        self._reservation, self._on_release = reservation, on_release
        self._always_swaps = always_swaps  # a decode replica computes no prompts, not even an evicted one's
        self._seats: list[int] = []  # of `running`, whose own search is slow
        self._balance = 0  # tokens that requests brought in, less those that they took away
        self._num_seats_given = self._num_arrivals = self._front = 0

    @property
    def num_tokens(self) -> int:
        """The lengths of all its requests."""
        return self._balance + self.num_yielded + self.cohort.num_decoded

    @property
    def num_decode_steps(self) -> int:
        return self.cohort.clock

    def decoding(self) -> list[RequestState]:
        return [request for request in map(state_of, self.running) if request.cohort is self.cohort]

    def halt(self, kind: int, duration: int, stop: int) -> None:
        """No step runs for this long."""
        if duration:
            self.record.halt(kind, duration, stop, (self.kv.free, self.kv.shared, self.kv.spare))
            if kind == log.IDLE:
                self.idled_at = self.num_steps

    def sit_out(self, stretch: Stretch, stop: int) -> None:
        """Other ranks run these steps."""
        kv, steps = self.kv, stretch.num_steps
        for term in stretch.terms:
            if term.name == log.SLOWEST_RANK:
                self.record.term(term.name, term.total(steps))
        row = pack_row(
            stretch.first, stretch.growth, 0, 0, 0, kv.free, kv.shared, kv.spare,
            steps, 0, 0, 0, 0, 0, 0, log.OTHER_RANKS, stop,
        )  # fmt: skip
        self.record.add(row, stretch.end(steps) - stretch.start)

    # Coming in.

    def reserve(self, request: RequestState) -> None:
        if self.reserves:
            wanted = 0 if self._reservation is None else self._reservation(request.view)
            try:
                num_tokens = ceil(wanted)
            except (TypeError, ValueError, OverflowError):
                raise PolicyError(
                    f"a policy's reservation gave {wanted!r}. Give a count of tokens."
                ) from None
            # One that exceeds the pool is never marked: its request is rejected.
            if (
                num_tokens > log.MAX_MARKED_TOKENS
                and self.kv.layout.blocks_for(num_tokens) <= self.kv.num_blocks
            ):
                raise PolicyError(
                    f"a policy's reservation gave {wanted!r}. Give at most {log.MAX_MARKED_TOKENS:,} tokens."
                )
            request.reserved = max(self.kv.reservation(request), num_tokens)

    def accept(self, request: RequestState) -> None:
        """Count the request from its arrival. It is queued at the next plan."""
        self.num_requests += 1
        self._balance += request.settled_length

    def enqueue(self, request: RequestState, is_fresh: bool = False) -> None:
        """`is_fresh` says that it is as the table describes it, and that nobody else keeps it."""
        request.serial = self._num_arrivals = self._num_arrivals + 1
        waiting, on_arrival = self.waiting, self.callbacks.on_arrival
        if on_arrival is not None:
            on_arrival(request.view)
        rank = waiting.rank_of(request) or 0
        if is_fresh:
            waiting.add_arrival(request, rank)
        else:
            waiting.add(request, rank, request.serial)
        if request.is_remote:
            self.record.mark(request.id, log.QUEUED_DECODE, since=self.table.first_token[request.id])
        else:
            self.record.mark(request.id, log.QUEUED, 0, 0, 0, request.arrival)

    def admit(self, request: RequestState, num_tokens: int, cached_tokens: int = 0) -> bool:
        """Give a waiting request a seat and KV for this context. False, with neither, if memory is short."""
        if not self.kv.admit(request, num_tokens):
            return False
        self.waiting.remove(request)
        request.is_running, request.seat = True, self._num_seats_given
        self._num_seats_given += 1
        self.running.append(request.view)
        self._seats.append(request.seat)
        if cached_tokens:
            request.backlog -= cached_tokens
            if not request.preemptions and request.settled_length == request.prompt_tokens:
                self.table.cached_tokens[request.id] = cached_tokens
        return True

    def pad(self, request: RequestState, length: int, reserved: int) -> None:
        """Make a waiting request's prompt as long as its batch's longest."""
        request.reserved = max(reserved, self.kv.reservation(request))
        request.padding = self.table.padding[request.id] = length - request.backlog

    # Running.

    def start_chunk(self, request: RequestState, num_tokens: int, context: int) -> bool:
        """The next row computes this chunk. True if it is the prompt's last."""
        request.backlog += request.padding - num_tokens
        request.granted = 0
        if request.backlog:
            self.record.mark(request.id, log.CHUNK, context + num_tokens, request.reserved, num_tokens)
            if request.view not in self.prefilling:
                self.prefilling.append(request.view)
            return False
        self.record.mark(request.id, log.LAST_CHUNK, context + num_tokens, request.reserved, num_tokens)
        if request.view in self.prefilling:
            self.prefilling.remove(request.view)
        return True

    def run(self, plan: Plan, stretch: Stretch) -> bool:
        """The plan's steps make a row, and its decodes gain their tokens. True if any of them is then due."""
        kv, cohort, num_steps = self.kv, self.cohort, stretch.num_steps
        if num_steps > 1:
            kv.allocate(cohort.later_demand(num_steps))
        if stretch.terms:
            for term in stretch.terms:
                self.record.term(term.name, term.total(num_steps))
        self.record.steps(plan, stretch, kv, cohort.num_finished, self.waiting.size, len(self.running))
        self.num_steps += num_steps
        return plan.decode_seqs > 0 and cohort.advance(num_steps)

    def end_prompt(self, request: RequestState, time: int) -> None:
        """Its last chunk has yielded a token."""
        if request.settled_length == request.prompt_tokens:
            self.table.first_token[request.id] = time
        request.settled_length += 1
        self.num_yielded += 1

    def decode(self, request: RequestState, since: int = NO_TIME) -> None:
        request.backlog = 1
        self.cohort.join(request)
        phase = log.HELD if request.is_done else log.DECODE
        context = request.settled_length + request.padding
        self.record.mark(request.id, phase, context, request.reserved, self.cohort.index, since)

    def hold(self, request: RequestState, phase: int) -> None:
        """The request keeps what it has, and computes nothing."""
        if request.cohort is not None:
            request.cohort.leave(request)
        request.backlog = 0
        self.record.mark(request.id, phase, request.settled_length + request.padding - 1, request.reserved)

    def finish(self, request: RequestState) -> None:
        """It will give no more tokens. It keeps its seat until it is dismissed."""
        if request.cohort is not None:
            request.cohort.leave(request)
        request.is_done, request.backlog = True, 0
        self.table.generated[request.id] = request.settled_length - request.prompt_tokens

    # Interruptions.

    def evict(self, request: RequestState, granted: int, known: int, swap: bool, to_back: bool) -> int:
        """Take the request's seat and KV away. Returns the tokens to swap out."""
        request.preemptions += 1
        self.table.preemptions[request.id] += 1
        computed = self._vacate(request, granted, known)
        if request.is_done:
            request.backlog = 0
            self._tell_of_lost_seat(request)
            self.record.mark(request.id, log.HELD)
            return 0
        request.swapped = computed if (swap or self._always_swaps) and request.load is None else 0
        request.backlog = 0 if request.is_paused else request.settled_length - request.swapped
        self._tell_of_lost_seat(request)
        if request.is_paused:
            self.record.mark(request.id, log.EVICTED)
        else:
            self._requeue(request, to_back, NO_TIME)
        return request.swapped

    def take_back_token(self, request: RequestState) -> None:
        """An evicted request loses the token of the last row, which is a single step. Queue it anew."""
        request.settled_length -= 1
        request.is_done = False
        self._balance -= 1
        if request.settled_length == request.prompt_tokens:
            self.table.first_token[request.id] = NO_TIME
        self.record.strike_token(request.id)

    def queue_last(self, request: RequestState) -> None:
        """An evicted request goes to the back of the queue."""
        if request.ticket is not None:
            self.waiting.remove(request)
        self._requeue(request, True, NO_TIME)

    def pause(self, request: RequestState, phase: int, keeps_kv: bool = True) -> None:
        """The request waits for something outside, until it is resumed."""
        request.is_paused, request.is_remote = True, False
        if keeps_kv:
            self.hold(request, phase)
        else:
            request.backlog = request.swapped = 0
            self._vacate(request, 0, 0)
            self._tell_of_lost_seat(request)
            self.record.mark(request.id, phase)

    def resume(self, request: RequestState, since: int) -> None:
        if request.is_done:
            return
        request.is_paused = False
        if (load := request.load) is not None:
            self._end_load(request, load, since)
        elif request.is_running:
            self.decode(request, since)
        else:
            self._requeue(request, False, since)

    def start_load(self, request: RequestState, found_tokens: int, num_tokens: int) -> bool:
        """Hold a seat and blocks for a waiting request, while the rest of its prefix comes from the host."""
        assert request.ticket is not None
        place, held = request.ticket[:2], request.held_ahead
        request.held_ahead = max(num_tokens, request.reserved)
        if not self.admit(request, found_tokens):
            request.held_ahead = held
            return False
        request.load, request.is_paused, request.backlog = Load(found_tokens, num_tokens, place), True, 0
        self.record.mark(request.id, log.KV_LOAD, num_tokens, request.reserved)
        return True

    def _end_load(self, request: RequestState, load: Load, since: int) -> None:
        """The blocks are now cached, and the request finds them from its old place in the queue."""
        if had_seat := request.is_running:
            request.load = load._replace(found_tokens=load.num_tokens)
            self._vacate(request, 0, 0)
        request.load, request.backlog = None, request.settled_length
        if had_seat:
            self._tell_of_lost_seat(request)
        self.waiting.add(request, *load.place)
        has_run = request.preemptions or request.settled_length > request.prompt_tokens
        self.record.mark(request.id, log.EVICTED if has_run else log.QUEUED, since=since)

    # Leaving.

    def dismiss(self, request: RequestState) -> None:
        """A finished, cancelled or rejected request leaves."""
        self.num_requests -= 1
        if request.is_handed_off and request.is_running:
            self._unseat(request)
            self.pause(request, log.HANDOFF)
            self._tell_of_leaving(request)
            return
        if request.is_running:
            # The input of a wasted decode was not known when that was planned, so it has no label.
            if request.cohort is not None:
                request.cohort.leave(request)
            self._vacate(request, 0, -1 if request.settled_length > request.final_length else 0)
        elif request.ticket is not None:
            self.waiting.remove(request)
        request.backlog, request.is_done = 0, True
        self._tell_of_leaving(request)
        self._forget(request)

    def end_handoff(self, request: RequestState) -> None:
        """The request's KV has been transferred, or is no longer wanted."""
        request.is_handed_off = False
        if request.is_paused:
            self.kv.release(request, request.settled_length - 1, request.settled_length - 1)
            self._forget(request)

    def _tell_of_lost_seat(self, request: RequestState) -> None:
        if self.callbacks.on_preempt is not None:
            self.callbacks.on_preempt(request.view)

    def _tell_of_leaving(self, request: RequestState) -> None:
        status = self.table.status[request.id]
        request.status = COMPLETED if status == OPEN else status  # it goes on to a decode replica
        if self.callbacks.on_leave is not None:
            self.callbacks.on_leave(request.view)

    def _forget(self, request: RequestState) -> None:
        request.is_paused = False
        self._balance -= request.settled_length
        self.record.mark(request.id, log.GONE)
        del request.view  # the two point at each other, and would wait for the garbage collector

    def _vacate(self, request: RequestState, granted: int, known: int) -> int:
        """`known` is how many tokens past those computed may stay cached. Returns the tokens computed."""
        if request.cohort is not None:
            request.cohort.leave(request)
        elif request.backlog and request.view in self.prefilling:
            self.prefilling.remove(request.view)
        computed = request.settled_length + request.padding - (request.backlog or 1)
        if request.load is not None:
            computed, known = request.load.found_tokens, 0
        self.kv.release(request, computed + granted, computed + known)
        request.held_ahead = 0
        self._unseat(request)
        if self._on_release is not None:
            self._on_release(request.id)
        return computed

    def _unseat(self, request: RequestState) -> None:
        place = bisect_left(self._seats, request.seat)
        del self._seats[place]
        del self.running[place if self.running[place] is request.view else self.running.index(request.view)]
        request.is_running = False

    def _requeue(self, request: RequestState, to_back: bool, since: int) -> None:
        request.backlog = request.settled_length - request.swapped
        self.reserve(request)
        rank = self.waiting.rank_of(request)
        if to_back:
            serial = self._num_arrivals = self._num_arrivals + 1
        elif rank is None:
            serial = self._front = self._front - 1
        else:
            serial = request.serial
        self.waiting.add(request, rank or 0, serial)
        self.record.mark(request.id, log.EVICTED, since=since)
