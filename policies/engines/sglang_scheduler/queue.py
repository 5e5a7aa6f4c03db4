"""SGLang's waiting queue: when it takes requests in, and in which order it offers them."""

from collections.abc import Hashable, Iterable, Iterator
from itertools import chain, islice
from typing import Final

from simkit.core.schedule.step import Step
from simkit.core.state.request import Request
from simkit.policies.engines.sglang_scheduler.settings import Settings
from simkit.policies.parts import UNLIMITED

_MOST_MATCHED: Final = 128  # waiting requests that an ordering looks up
_SHORT_HIT: Final = 32
_REFRESH_EVERY: Final = 32  # orderings
_PREFILL_WEIGHT: Final = 1000  # what a prefill step counts towards the receive interval


class WaitingQueue:
    __slots__ = ("_index", "_num_orderings", "_settings", "_sorted", "_turns", "unseen")

    def __init__(self, settings: Settings) -> None:
        self.unseen: set[Request] = set()
        """Arrivals that wait for the scheduler to poll for them."""
        self._settings = settings
        self._sorted: dict[Request, None] = {}  # as `lpm` last left them
        self._num_orderings = 0
        self._turns = self._index = 0  # since the last poll, as counted at that step

    def rank(self, request: Request) -> tuple[int, int] | None:
        settings = self._settings
        if settings.order == "lof":
            return -settings.urgency * request.priority, -settings.limit(request)
        return (-settings.urgency * request.priority, 0) if settings.urgency else None

    def forget(self, request: Request) -> None:
        """It waits no more."""
        self.unseen.discard(request)
        self._sorted.pop(request, None)

    def poll(self, step: Step, is_after_prefill: bool) -> int:
        """Take arrivals in, if it is time. Returns the steps for which any others stay unseen."""
        interval, turns = self._settings.recv_interval, step.index - self._index
        self._index = step.index
        if step.was_idle or not (step.num_decoding or step.prefilling):
            self._turns = 0  # with nothing to run, turns take no time
        elif is_after_prefill:
            self._turns = 0 if self._turns + _PREFILL_WEIGHT >= interval else self._turns + _PREFILL_WEIGHT
        else:
            self._turns = (self._turns + turns) % interval
        if not self._turns:
            self.unseen.clear()
        return interval - self._turns if self.unseen else UNLIMITED

    def in_order(self, step: Step) -> Iterable[Request]:
        """Order the queue. Take each request that this yields, or stop."""
        count = len(step.waiting) - len(self.unseen)
        if self._settings.order == "lpm" and count <= _MOST_MATCHED:
            return self._by_hit(step)
        if count and step.tree is not None:
            if not self._num_orderings % _REFRESH_EVERY:
                for request in reversed(list(islice(self._as_left(step), _MOST_MATCHED))):
                    step.tree.match(request, request.length)
            self._num_orderings += 1
        if self._sorted or self.unseen or self._settings.urgency:
            return self._as_left(step)
        return iter(lambda: step.waiting.head, None)

    def _as_left(self, step: Step) -> Iterator[Request]:
        """The order before any sorting. This plan's victims join it only afterwards."""
        known, unseen = self._sorted, self.unseen
        # Compiled, a generator expression would walk the whole queue at once.
        others = filter(lambda r: not (r in known or r in unseen or r in step.preempted), step.waiting)
        return chain(list(known), others)

    def _by_hit(self, step: Step) -> list[Request]:
        """Longest hit first. Of those with little cached and the same opening, all but one go last."""
        ranks: dict[Request, int] = {}
        openings: set[Hashable] = set()
        for request in self._as_left(step):
            length = request.length
            hit = step.cached_tokens(request) if step.tree is None else step.tree.match(request, length)
            ranks[request] = -min(hit, length - 1)
            if hit <= _SHORT_HIT <= length and (opening := step.prefix(request, _SHORT_HIT)) is not None:
                if opening in openings:
                    ranks[request] = 1
                openings.add(opening)
        self._sorted = dict.fromkeys(sorted(ranks, key=ranks.__getitem__))
        return list(self._sorted)
