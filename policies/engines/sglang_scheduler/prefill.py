"""How SGLang fills a prefill step: its `PrefillAdder`."""

from collections.abc import Iterable
from itertools import count

from simkit.core.schedule.step import Step, StopReason
from simkit.core.state.request import Request
from simkit.policies.engines.sglang_scheduler.queue import WaitingQueue
from simkit.policies.engines.sglang_scheduler.running import CLIP, RunningList
from simkit.policies.engines.sglang_scheduler.settings import Settings

RETRACT_STEPS = 20
"""The decode steps that a retraction leaves room for."""


def queue_full(most: int) -> str:
    return f"the queue was full: it held max_queued_requests ({most})"


class PrefillAdder:
    """Memory is counted in tokens, as it stood before the step's prompts took theirs."""

    __slots__ = (
        "_entries", "_entry", "_granted", "_last_need", "_now", "_queue", "_ratio", "_rest", "_running",
        "_settings", "_taken", "_total", "_used", "chunked", "closed", "completed", "num_joined",
    )  # fmt: skip

    def __init__(self, settings: Settings, queue: WaitingQueue, running: RunningList) -> None:
        self.closed: StopReason | None = None
        """Why the batch counts as full. While it does, the queue is not looked at."""
        self.completed: dict[Request, int] = {}
        """The prompts that the step completes, with their lengths."""
        self.chunked: dict[Request, int] = {}
        """The prompt that it leaves unfinished, with its tokens so far."""
        self.num_joined = 0
        """Requests that have joined the queue unchecked since the last plan."""
        self._settings, self._queue, self._running = settings, queue, running
        # Kept only where needed: the order of joining the queue, and the uncached tokens when last looked up.
        self._entries = count()
        self._entry: dict[Request, int] = {}
        self._last_need: dict[Request, int] = {}

    def note_queued(self, request: Request) -> None:
        self._entry[request] = next(self._entries)
        self.num_joined += 1

    def shed(self, step: Step, most: int) -> None:
        """Those beyond the queue's limit are rejected: the least urgent, and of these the last to join."""
        count, self.num_joined = min(self.num_joined, len(step.waiting) - most), 0
        if count > 0:
            urgency, entry = self._settings.urgency, self._entry
            for request in sorted(step.waiting, key=lambda r: (urgency * r.priority, -entry.get(r, -1)))[
                :count
            ]:
                step.reject(request, queue_full(most))

    def forget(self, request: Request) -> None:
        self._entry.pop(request, None)
        self._last_need.pop(request, None)

    def retract(self, step: Step, request: Request, num_others: int, taken: int = 0) -> None:
        self._running.leave(request)
        step.preempt(request, to_back=True)
        if step.tree is not None:
            step.tree.evict(-((taken - RETRACT_STEPS * num_others) // self._settings.page))
        if self._settings.urgency or self._settings.max_queued:
            self.note_queued(request)

    def fill(self, step: Step, ratio: float) -> None:
        settings, num_running = self._settings, len(step.running) - len(step.prefilling)
        candidates = self._queue.in_order(step)
        # A workload pins all its lengths or none.
        self._ratio = 1.0 if num_running and step.running[0].is_length_pinned else ratio
        self._used = self._now = num_running if settings.is_mixed else 0  # of the budget; of memory
        self._total = self._now + self._running.reserve(step, self._ratio)  # `now`, and output to come
        self._granted = self._taken = self._rest = 0
        if not step.prefilling or self._continue(step, num_running):
            self._admit(step, candidates)
        if step.tree is not None and step.num_chunks:
            page = settings.page
            wanted = self._granted + (page * step.num_chunks if page > 1 else 0)
            step.tree.evict(-((self._taken - wanted) // page))

    def _continue(self, step: Step, num_running: int) -> bool:
        """The prompt in progress goes first. False if it gets nothing."""
        for request in tuple(step.prefilling):
            size = min(request.backlog, (self._settings.chunk_size or request.backlog) - self._used)
            if size <= 0:
                step.stop("budget")
                continue
            if num_running:
                size = min(size, int(self._room(step) - self._total))
            if size <= 0 or not self._grant(step, request, request.computed_tokens, size):
                step.stop("kv")
        return step.num_chunks > 0

    def _admit(self, step: Step, candidates: Iterable[Request]) -> None:
        settings, page = self._settings, self._settings.page
        budget = settings.chunk_size or settings.max_prefill_tokens
        if self._used >= budget and self._room(step) > self._total:
            return step.stop("budget")
        for request in candidates:
            if len(step.running) >= settings.max_running:
                self.closed = "seats"
            if self.closed and not (settings.urgency and self._preempt_for(step, request)):
                return step.stop(self.closed)
            length, backlog = request.length, request.backlog
            hit = step.cached_tokens(request) if step.tree is None else step.tree.match(request, length - 1)
            size = backlog - hit
            if settings.urgency:
                self._last_need[request] = size
            if step.num_chunks >= settings.max_prompts:
                return step.stop("budget")
            padded, left = size + (-size % page), budget - self._used
            if step.running and not self._fits(step, request, size, padded):
                self.closed = "kv"
                return step.stop("kv")
            if settings.chunk_size and padded > left:
                size = 0 if self.chunked else left // page * page
            if size <= 0 or (not settings.chunk_size and step.num_chunks and padded >= left):
                return step.stop("budget")
            if not self._grant(step, request, length - backlog + hit, size):
                return step.stop("kv")
            self._queue.forget(request)
            if self._room(step) - self._total <= 0:
                self.closed = "kv"
                return step.stop("kv")
            if self._used >= budget:
                return step.stop("budget")
        return None

    def _fits(self, step: Step, request: Request, size: int, padded: int) -> bool:
        settings = self._settings
        # Its hit is no longer room.
        room = (step.free_blocks - step.demand(request)) * settings.block_tokens + padded + self._taken
        if request.is_length_pinned:
            prompts = {**self.completed, **{other: other.length for other in (*self.chunked, request)}}
            room -= self._now + padded + settings.page + self._rest
            return self._running.peak_is_below(step, prompts, room)
        left = min(settings.limit(request) - request.generated_tokens, CLIP)
        return size + left + settings.page < room - self._total

    def _grant(self, step: Step, request: Request, context: int, size: int) -> bool:
        settings, page, num_chunks = self._settings, self._settings.page, step.num_chunks
        if not step.grant(request, size):
            return False
        if step.num_chunks == num_chunks:  # its KV comes from elsewhere, and nothing is computed yet
            return True
        end, padded, length = context + size, size + (-size % page), request.length
        self._granted += size
        self._taken += size + (-end % page) - (-context % page)
        self._used += padded
        self._now += padded + page
        if end < length:
            self.chunked[request] = end
            self._rest += length - end + (end - length) % page
            self._total += padded + page
        else:
            self.completed[request] = length
            self._total += padded + page + min(settings.limit(request), CLIP)
            if settings.urgency:
                self._last_need[request] = length
        return True

    def _room(self, step: Step) -> float:
        return step.free_blocks * self._settings.block_tokens + self._taken

    def _preempt_for(self, step: Step, request: Request) -> bool:
        """Take the seats of much less urgent requests, until their reserves cover what this one lacks."""
        settings, running, urgency = self._settings, self._running, self._settings.urgency
        bound = urgency * request.priority - settings.preemption_threshold
        if not any(urgency * other.priority < bound for other in step.running):
            return False
        others = [r for r in running.in_order(step) if r not in self.completed and r not in self.chunked]
        wanted = self._last_need.get(request, 0) + min(settings.limit(request), CLIP)
        shortfall, shares = wanted - (self._room(step) - self._total), {}
        for other in sorted(others, key=lambda other: (urgency * other.priority, -self._entry[other])):
            if urgency * other.priority >= bound:
                break
            shares[other] = running.share(step, other, self._ratio)
            shortfall -= shares[other]
            if shortfall <= 0:
                break
        if not shares or shortfall > 0:
            return False
        for number, victim in enumerate(filter(shares.__contains__, others), 1):
            self._total -= shares[victim]
            self.retract(step, victim, len(others) - number, self._taken)
        return True
