"""The queues of a pipeline. Each batch in flight takes a cohort with it, and brings it back."""

from dataclasses import dataclass
from typing import Any

from simkit.core.state import record as log
from simkit.core.state.cohort import Cohort
from simkit.core.state.plan import Plan
from simkit.core.state.queues import Queues
from simkit.core.state.request import Entry, RequestState


@dataclass(slots=True)
class Batch:
    """A plan in flight. An empty one has no cohort."""

    number: int
    end: int
    cohort: Cohort | None = None
    sampled: tuple[RequestState, ...] = ()  # those that get a token from it
    unsampled: tuple[RequestState, ...] = ()
    num_finished: int = 0


class PipelineQueues(Queues):
    """`cohort` has the decodes that are ready. Those in flight have a backlog of 0."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._cohorts = [self.cohort]
        self._unused: list[Cohort] = []
        self._staying: Cohort | None = None
        self._num_decode_steps = 0
        self._places: dict[RequestState, Entry] = {}

    @property
    def num_tokens(self) -> int:
        return self._balance + self.num_yielded + sum(cohort.num_decoded for cohort in self._cohorts)

    @property
    def num_decode_steps(self) -> int:
        return self._num_decode_steps

    def board(self, plan: Plan, batch: Batch) -> None:
        """Before the plan is committed: until `depart`, `cohort` is the batch's."""
        self._staying = self._fresh_cohort()
        if plan.decode_seqs:
            self._num_decode_steps += 1
        else:
            self.cohort, self._staying = self._staying, self.cohort
        ending = [request for request, tokens, _ in plan.chunks if tokens == request.backlog]
        batch.cohort, batch.sampled = self.cohort, (*self.decoding(), *ending)
        batch.unsampled = tuple(request for request, tokens, _ in plan.chunks if tokens < request.backlog)
        for request in batch.sampled:
            request.is_label_late = request.pending_tokens > 0
            request.pending_tokens += 1
        for request in (*batch.sampled, *batch.unsampled):
            request.batches_in_flight += 1
        self.record.term(log.COHORT, self.cohort.index)

    def depart(self, batch: Batch) -> None:
        for request in batch.sampled:
            request.backlog = 0
        assert self._staying is not None
        self.cohort = self._staying

    def make_ready(self, batch: Batch) -> None:
        """The batch's decodes may be planned again. All that are ready go into one cohort."""
        if (cohort := batch.cohort) is None:
            return
        batch.cohort = None
        members = [request for request in batch.sampled if request.cohort is cohort]
        for request in members:
            request.backlog = 1
        if cohort.size > self.cohort.size:
            members = self.decoding() if self.cohort.size else []
            cohort, self.cohort = self.cohort, cohort
        for request in members:
            cohort.leave(request)
            self.decode(request)
        self._unused.append(cohort)

    def land(self, batch: Batch) -> None:
        """Its result is in. Those evicted meanwhile now join the queue, at the place that they were given."""
        for request in batch.sampled:
            request.pending_tokens -= 1
        for request in (*batch.sampled, *batch.unsampled):
            request.batches_in_flight -= 1
        for request in [request for request in self._places if not request.batches_in_flight]:
            rank, serial = self._places.pop(request)
            if not request.is_done:
                self.waiting.add(request, rank, serial)
        self.returning[:] = [request.view for request in self._places]

    def evict(self, request: RequestState, granted: int, known: int, swap: bool, to_back: bool) -> int:
        swapped = super().evict(request, granted, known, swap, to_back)
        if request.batches_in_flight and not request.is_paused:
            self._places[request] = (0, 0) if request.ticket is None else request.ticket[:2]
            self.returning.append(request.view)
            if request.ticket is not None:
                self.waiting.remove(request)
        return swapped

    def dismiss(self, request: RequestState) -> None:
        if self._places.pop(request, None) is not None:
            self.returning.remove(request.view)
        super().dismiss(request)

    def _fresh_cohort(self) -> Cohort:
        if self._unused:
            return self._unused.pop()
        self._cohorts.append(cohort := Cohort(self.kv.layout))
        cohort.index = len(self._cohorts) - 1
        return cohort
