"""The step under construction: what a policy sees."""

from collections.abc import Callable, Sequence

from simkit.core.clock import NEVER, PS_PER_MS, PS_PER_S
from simkit.core.engine import record as log
from simkit.core.engine.books import Books
from simkit.core.engine.queue import Queue
from simkit.core.engine.request import Request
from simkit.core.policy import Policy
from simkit.core.pricing import Pricer


class StepView:
    """The state of a `Step`, and the questions about it that change nothing."""

    __slots__ = (
        "_batch_stop", "_books", "_chunks", "_cohort", "_has_moves", "_in_batch", "_is_buffered",
        "_is_draining", "_is_irregular", "_is_overlapped", "_is_short_of_kv", "_keep_free", "_kv", "_now",
        "_picked", "_policy", "_prefill_steps", "_pricer", "_repeats", "_repeats_chunk", "_stop", "_swapped",
        "_until", "_was_overlapped", "_with_all", "num_tokens", "preempted", "prefilling", "running",
        "waiting",
    )  # fmt: skip

    waiting: Queue
    running: Sequence[Request]
    """All that hold a seat, in order of admission. Those with no backlog can be granted nothing."""
    prefilling: Sequence[Request]
    """The running requests whose prompt an earlier step started, in order of admission."""
    preempted: Sequence[Request]
    """Evicted in this step."""
    num_tokens: int
    """Granted so far, decodes included."""

    def __init__(self, policy: Policy, books: Books, pricer: Pricer, is_draining: Callable[[], bool]) -> None:
        self.waiting, self.running, self.prefilling = books.waiting, books.running, books.prefilling
        self._prefill_steps = 0
        self._policy, self._books, self._kv, self._cohort = policy, books, books.kv, books.cohort
        self._pricer = pricer
        self._is_draining = is_draining
        self._in_batch = False  # a lockstep batch is running
        self._is_buffered = False  # and keeps its results until it ends
        self._batch_stop = log.BUSY
        self._is_overlapped, self._is_irregular = False, True
        self._open(0, False)

    def _open(self, now: int, is_overlapped: bool) -> None:
        self._now, self._was_overlapped, self._is_overlapped = now, self._is_overlapped, is_overlapped
        self._chunks: list[tuple[Request, int, int]] = []  # with tokens and context
        self.num_tokens = self._repeats = self._stop = 0
        self._with_all = False
        if self._is_irregular:  # most plans touch none of these
            self._picked: list[Request] = []
            self.preempted = ()
            self._swapped, self._until = 0, NEVER
            self._is_irregular = self._is_short_of_kv = self._has_moves = False

    @property
    def now_s(self) -> float:
        return self._now / PS_PER_S

    @property
    def decoding(self) -> list[Request]:
        """The running requests that are past their prompt, in order of admission. A new list each time."""
        return [request for request in self.running if request._cohort is not None]

    @property
    def num_decoding(self) -> int:
        return self._cohort.size

    @property
    def num_chunks(self) -> int:
        """Prompt chunks granted so far."""
        return len(self._chunks)

    @property
    def num_requests(self) -> int:
        """All that the replica has accepted and not yet let go."""
        return self._books.num_requests

    @property
    def index(self) -> int:
        """Steps that this replica has run before."""
        return self._cohort.clock + self._prefill_steps

    @property
    def decode_index(self) -> int:
        """Earlier steps that held a decode. Counts leapt steps too, which `plan` never sees."""
        return self._cohort.clock

    @property
    def is_draining(self) -> bool:
        """Whether no more requests can come until some end: the trace is over, or every client waits."""
        return self._is_draining()

    @property
    def num_blocks(self) -> int:
        return self._kv.num_blocks

    @property
    def free_blocks(self) -> int:
        """Cached blocks that nobody holds count as free."""
        return self._kv.free

    @property
    def block_size(self) -> int:
        return self._kv.layout.block_size

    def blocks_for(self, num_tokens: int) -> int:
        return self._kv.layout.blocks_for(num_tokens)

    def cached_tokens(self, request: Request) -> int:
        """Leading tokens that a waiting request would take from the prefix cache, at no cost."""
        return 0 if request.is_running else self._kv.cached_tokens(request)

    def fits(self, request: Request, num_tokens: int | None = None, keep_free: int = 0) -> bool:
        """Whether a waiting request's context fits, with `keep_free` blocks to spare. Sets nothing aside.

        The context is its whole length unless `num_tokens` is given, and at least its reservation.
        """
        return self._kv.fits(request, request._length if num_tokens is None else num_tokens, keep_free)

    def batch_room(self, requests: Sequence[Request]) -> int:
        """How many of these, from the first on, fit in memory as one lockstep batch."""
        longest = limit = 0
        for count, request in enumerate(requests):
            longest, limit = max(longest, request.backlog), max(limit, request.max_tokens)
            if self._kv.room_for(longest + limit) <= count:
                return count
        return len(requests)

    def granted(self, request: Request) -> int:
        """The request's tokens in this step."""
        return 1 if self._with_all and request._cohort is not None else request._granted

    def time_ms(self, request: Request | None = None, num_tokens: int = 0) -> float:
        """What the cost model says this step takes, optionally with one more prompt chunk."""
        chunks = list(self._chunks)
        if request is not None and num_tokens:
            chunks.append((request, num_tokens, request.computed_tokens + self.cached_tokens(request)))
        cohort, pricer = self._cohort, self._pricer
        if self._with_all:
            decodes = (cohort.size, cohort.kv_tokens, cohort.window_tokens)
        else:
            lengths = [request.length for request in self._picked]
            decodes = (len(lengths), sum(lengths), sum(min(length, pricer.window) for length in lengths))
        if not chunks and not decodes[0]:
            return 0.0
        return (pricer.price(chunks, *decodes) + pricer.host[len(chunks) + decodes[0]]) / PS_PER_MS
