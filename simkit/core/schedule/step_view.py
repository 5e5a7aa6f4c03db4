"""What a policy can read of its replica, and of the step under construction."""

from collections.abc import Callable, Hashable, Sequence
from math import ceil

from mypy_extensions import mypyc_attr

from simkit.core.clock import PS_PER_MS, PS_PER_S
from simkit.core.schedule.builder import PlanBuilder
from simkit.core.schedule.radix_view import RadixView
from simkit.core.specs.speculation import Speculation
from simkit.core.state.kv.paged import BOUNDLESS_POOL
from simkit.core.state.kv.radix import RadixCache
from simkit.core.state.queues import Queues
from simkit.core.state.request import AnyRequest, Number, Request, state_of
from simkit.core.state.waiting import Waiting
from simkit.core.timing.pricing import Pricer


def _whole(count: Number) -> int:
    return count if type(count) is int else ceil(min(count, 2 * BOUNDLESS_POOL))


@mypyc_attr(allow_interpreted_subclasses=True)
class StepView:
    """Nothing here changes anything."""

    __slots__ = (
        "_builder", "_is_draining", "_kv", "_may_batch", "_policy_name", "_pricer", "_queues",
        "holds_prompts", "num_stages", "prefilling", "returning", "running", "speculation", "tree", "waiting",
    )  # fmt: skip

    waiting: Waiting
    running: Sequence[Request]
    """All that hold a seat, in order of admission. Those with no backlog can be granted nothing."""
    prefilling: Sequence[Request]
    """The running requests whose prompt an earlier step started, in order of admission."""
    returning: Sequence[Request]
    """Evicted while a batch of theirs was in the pipeline. They join `waiting` when it comes out."""
    holds_prompts: bool
    """The answer of `Policy.prompt_gate` for this step."""
    num_stages: int
    speculation: Speculation | None
    tree: RadixView | None
    """The prefix cache, if it is a radix tree: see `Policy.has_radix_tree`."""

    def __init__(
        self,
        builder: PlanBuilder,
        queues: Queues,
        pricer: Pricer,
        is_draining: Callable[[], bool],
        policy_name: str,
        may_batch: bool,
    ) -> None:
        self.waiting, self.running, self.prefilling = queues.waiting.view, queues.running, queues.prefilling
        deployment = pricer.costs.deployment
        self.speculation, self.num_stages = deployment.speculation, deployment.pipeline_parallel_size
        self.returning, self.holds_prompts = queues.returning, False
        self._builder, self._queues, self._kv, self._pricer = builder, queues, queues.kv, pricer
        self._is_draining, self._policy_name, self._may_batch = is_draining, policy_name, may_batch
        self.tree = RadixView(queues.kv) if isinstance(queues.kv, RadixCache) else None

    def __repr__(self) -> str:
        free = f", free_blocks={self.free_blocks}" if self.num_blocks < BOUNDLESS_POOL else ""
        return (
            f"Step(index={self.index}, now_s={self.now_s:g}, num_tokens={self.num_tokens}, "
            f"running={len(self.running)}, waiting={len(self.waiting)}{free})"
        )

    # This step so far.

    @property
    def num_tokens(self) -> int:
        """Granted so far, decodes and their drafts included."""
        return self._builder.plan.num_tokens

    @property
    def num_chunks(self) -> int:
        """Prompt chunks granted so far."""
        return len(self._builder.plan.chunks)

    @property
    def num_seqs(self) -> int:
        """Requests granted so far."""
        builder = self._builder
        return self.num_chunks + (self.num_decoding if builder.has_cohort else len(builder.picked))

    @property
    def preempted(self) -> Sequence[Request]:
        """Evicted in this step."""
        return self._builder.plan.preempted

    def granted(self, request: AnyRequest) -> int:
        """The request's tokens in this step."""
        return self._builder.granted(state_of(request))

    def time_ms(self, request: AnyRequest = None, num_tokens: Number = 0) -> float:
        """What the cost model says this step takes, optionally with one more decode or prompt chunk."""
        builder, cohort, pricer = self._builder, self._queues.cohort, self._pricer
        chunks, drafts = list(builder.plan.chunks), builder.plan.draft_tokens
        lengths = [] if builder.has_cohort else [state.length for state in builder.picked]
        if request is not None and num_tokens:
            if request.backlog != 1 or not request.generated_tokens:
                context = request.computed_tokens + self.cached_tokens(request)
                chunks.append((state_of(request), int(num_tokens), context))
            elif not self.granted(request):
                lengths.append(request.length)
                drafts += builder.drafts_for(state_of(request))
        seqs, kv_tokens = len(lengths), sum(lengths)
        in_window = sum(min(length, pricer.window) for length in lengths)
        if builder.has_cohort:
            seqs, kv_tokens = seqs + cohort.size, kv_tokens + cohort.kv_tokens
            in_window += cohort.window_tokens
        if not chunks and not seqs:
            return 0.0
        time = pricer.price(chunks, seqs, kv_tokens, in_window) + pricer.host[len(chunks) + seqs]
        if drafts:
            time += pricer.verifying(
                len(chunks), seqs, sum(chunk[1] for chunk in chunks) + seqs + drafts, drafts
            )
        return time / PS_PER_MS

    # The replica.

    @property
    def now_s(self) -> float:
        return self._builder.plan.now / PS_PER_S

    @property
    def is_overlapped(self) -> bool:
        """Whether an earlier step still runs. Its tokens count in the requests' lengths already."""
        return self._builder.plan.is_overlapped

    @property
    def was_idle(self) -> bool:
        """Whether the replica has idled since its last step."""
        return self._queues.idled_at == self._queues.num_steps

    @property
    def decoding(self) -> list[Request]:
        """The requests that `is_decoding` is true of, in order of admission. A new list each time."""
        return [request.view for request in self._queues.decoding()]

    @property
    def num_decoding(self) -> int:
        return self._queues.cohort.size

    @property
    def decoding_tokens(self) -> int:
        """The lengths of the decoding requests, in all."""
        return self._queues.cohort.kv_tokens

    @property
    def num_requests(self) -> int:
        """All that the replica has accepted and not yet let go."""
        return self._queues.num_requests

    @property
    def index(self) -> int:
        """Steps that this replica has run before."""
        return self._queues.num_steps

    @property
    def decode_index(self) -> int:
        """Earlier steps that held a decode. Counts leapt steps too, which `plan` never sees."""
        return self._queues.num_decode_steps

    @property
    def is_draining(self) -> bool:
        """Whether no more requests can come until some end: the trace is over, or every client waits."""
        return self._is_draining()

    # KV memory.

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

    @property
    def growth_blocks(self) -> int:
        """The most blocks that `block_size` more tokens take: 1, unless layers keep different caches."""
        return self._kv.layout.short_growth

    def blocks_for(self, num_tokens: Number) -> int:
        return self._kv.layout.blocks_for(num_tokens if type(num_tokens) is int else _whole(num_tokens))

    def cached_tokens(self, request: AnyRequest) -> int:
        """Leading tokens that a waiting request would take from the prefix cache, at no cost."""
        state = state_of(request)
        return 0 if state.is_running else self._kv.cached_tokens(state)

    def prefix(self, request: AnyRequest, num_tokens: Number) -> Hashable:
        """A key that is equal for requests with the same first tokens; None if these cannot be shared."""
        return self._kv.prefix(state_of(request), _whole(num_tokens))

    def demand(self, request: AnyRequest) -> int:
        """Free blocks that a waiting request's whole context would take."""
        state = state_of(request)
        return self._kv.demand(state, state.settled_length)

    def fits(self, request: AnyRequest, num_tokens: Number = None, keep_free: Number = 0) -> bool:
        """Whether a waiting request's context fits, with `keep_free` blocks to spare. Sets nothing aside.

        The context is its whole length unless `num_tokens` is given, and at least its reservation.
        """
        state = state_of(request)
        context = state.settled_length if num_tokens is None else _whole(num_tokens)
        if self.speculation is not None:
            context = self._builder.with_lookahead(state, context)
        elif state.batches_in_flight and not state.is_running:
            return False
        return self._kv.fits(state, context, _whole(keep_free) if keep_free else 0)

    def batch_room(self, requests: Sequence[AnyRequest]) -> int:
        """How many of these, from the first on, fit in memory as one lockstep batch."""
        longest = limit = 0
        for count, request in enumerate(requests):
            longest, limit = max(longest, request.backlog), max(limit, request.max_tokens)
            if self._kv.room_for(longest + limit) <= count:
                return count
        return len(requests)
