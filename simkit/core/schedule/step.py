"""The step under construction, as a policy sees it. This is where a policy is held to the rules."""

from collections.abc import Callable, Hashable, Sequence
from typing import Literal

from simkit.core.clock import NEVER, PS_PER_MS, PS_PER_S, to_ps
from simkit.core.errors import PolicyError, suggest
from simkit.core.schedule.builder import ANY_NUMBER, PlanBuilder
from simkit.core.schedule.radix_view import RadixView
from simkit.core.specs.speculation import Speculation
from simkit.core.state.kv.radix import RadixCache
from simkit.core.state.plan import STOP_REASONS
from simkit.core.state.queues import Queues
from simkit.core.state.request import Request, state_of
from simkit.core.state.waiting import Waiting
from simkit.core.timing.pricing import Pricer

StopReason = Literal["window", "busy", "seats", "budget", "kv"]
_STOP_CODES = {reason: code for code, reason in enumerate(STOP_REASONS) if reason}


class Step:
    """Every call takes effect at once, so later calls see the memory that earlier ones took or freed.

    The lists are live and read-only: copy one before evicting while you walk it.
    """

    __slots__ = (
        "_builder", "_is_draining", "_kv", "_may_batch", "_policy_name", "_pricer", "_queues", "num_stages",
        "prefilling", "returning", "running", "speculation", "tree", "waiting",
    )  # fmt: skip

    waiting: Waiting
    running: Sequence[Request]
    """All that hold a seat, in order of admission. Those with no backlog can be granted nothing."""
    prefilling: Sequence[Request]
    """The running requests whose prompt an earlier step started, in order of admission."""
    returning: Sequence[Request]
    """Evicted while a batch of theirs was in the pipeline. They join `waiting` when it comes out."""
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
        self.returning = queues.returning
        self._builder, self._queues, self._kv, self._pricer = builder, queues, queues.kv, pricer
        self._is_draining, self._policy_name, self._may_batch = is_draining, policy_name, may_batch
        self.tree = RadixView(queues.kv) if isinstance(queues.kv, RadixCache) else None

    # Decisions.

    def decode_all(self) -> bool:
        """Grant every decoding request its token, in constant time. If memory is short, grant none: false."""
        return self._builder.decode_all()

    def grant(self, request: Request, num_tokens: int) -> int:
        """Compute up to this many of the request's tokens, admitting it if it waits.

        Returns the tokens granted: fewer if the prefix cache has the rest, and 0 if memory is short.
        """
        state = state_of(request)
        if not 0 < num_tokens <= state.backlog or state.granted or type(num_tokens) is not int:
            raise self._refuse_grant(request, num_tokens)
        if state.cohort is not None:
            if self._builder.has_cohort:
                raise self._refuse_grant(request, 1)
            return self._builder.decode(state)
        if not state.is_running and state.ticket is None:
            raise self._broke(f"granted tokens to {request}, which neither waits nor runs here.")
        return self._builder.chunk(state, num_tokens)

    def grant_drafts(self, request: Request, num_drafts: int) -> int:
        """Under speculation, grant the request's last token with up to this many drafts, whatever the budget.

        A decode verifies them. For the last token of a prompt they are padding, and all are rejected.
        """
        state, most = state_of(request), 0 if self.speculation is None else self.speculation.num_drafts
        if not state.backlog or self.granted(request) or not (state.is_running or state.ticket):
            raise self._refuse_grant(request, 1)
        if state.backlog - self.cached_tokens(request) > 1 or not 0 <= num_drafts <= most:
            raise self._broke(f"gave {request} drafts. It needs one token left, and takes at most {most}.")
        if state.cohort is not None:
            return self._builder.decode(state, int(num_drafts))
        return self._builder.chunk(state, 1, int(num_drafts))

    def preempt(self, request: Request, swap: bool = False, to_back: bool = False) -> None:
        """Take a request's seat, KV and grant, and queue it again: in front, unless ranked or `to_back`.

        It keeps its output. On return it recomputes its KV, or with `swap` copies it back from the host.
        """
        if not request.is_running or self._builder.starts_batch:
            raise self._broke(f"preempted {request}, which is not running or is part of a lockstep batch.")
        self._builder.preempt(state_of(request), bool(swap), bool(to_back))

    def start_batch(self, requests: Sequence[Request], stream: bool = False) -> None:
        """Run these waiting requests in lockstep, padded to the longest prompt, until the last one ends.

        The policy is not asked again before then. Unless `stream`, all results arrive at the end.
        """
        if not self._may_batch or self.running or not requests:
            raise self._broke(
                "may start a batch only with is_lockstep set, without async, on an empty engine."
            )
        if (room := self.batch_room(requests)) < len(requests):
            raise self._broke(
                f"overdrew KV memory: only {room} of its batch of {len(requests)} fit (batch_room)."
            )
        if len(set(requests)) < len(requests):
            raise self._broke(f"scheduled {max(requests, key=requests.count)} twice in one step.")
        for request in requests:
            if state_of(request).ticket is None:
                raise self._refuse_grant(request, request.prompt_tokens)
        self._builder.start_batch(list(map(state_of, requests)), bool(stream))

    def stop(self, reason: StopReason) -> None:
        """Say why the queue's head was not admitted. Its wait is booked to that cause."""
        try:
            self._builder.plan.stop = _STOP_CODES[reason]
        except KeyError:
            raise self._broke(
                f"gave an unknown reason to stop. {suggest(str(reason), _STOP_CODES)}"
            ) from None

    def wait_until(self, time_s: float) -> bool:
        """Be asked again at this time, if nothing happens sooner. False if it has come already."""
        plan, time = self._builder.plan, to_ps(min(time_s, NEVER / PS_PER_S))
        if time > plan.now:
            plan.until = min(plan.until, time)
        elif not plan.num_tokens and time_s > self.now_s:
            # A policy that compares floats may ask a hair too early, and must still be asked again.
            plan.until = min(plan.until, plan.now + 1)
        return time > plan.now

    def allow_repeat(self, num_steps: int = ANY_NUMBER, keep_free: int = 0, chunk: bool = False) -> None:
        """Promise that, if this step only decodes, the policy would plan it again, `num_steps` times in all.

        The engine then leaps. It asks again after an arrival, a finish or a pause, at a `wait_until` time,
        and before growth would leave fewer than `keep_free` blocks. `chunk` has no effect.
        """
        self._builder.promise = num_steps, keep_free

    def withhold(self) -> None:
        """Have a request lose this step's token if it is evicted while the step runs. The step is not leapt.

        It needs `Policy.withholds_tokens` and async scheduling, without speculation or stages. The next
        plan's victims are then queued last.
        """
        self._builder.plan.is_withheld = True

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

    def granted(self, request: Request) -> int:
        """The request's tokens in this step."""
        return self._builder.granted(state_of(request))

    def time_ms(self, request: Request | None = None, num_tokens: int = 0) -> float:
        """What the cost model says this step takes, optionally with one more prompt chunk."""
        builder, cohort, pricer = self._builder, self._queues.cohort, self._pricer
        chunks = list(builder.plan.chunks)
        if request is not None and num_tokens:
            context = request.computed_tokens + self.cached_tokens(request)
            chunks.append((state_of(request), int(num_tokens), context))
        if builder.has_cohort:
            decodes = (cohort.size, cohort.kv_tokens, cohort.window_tokens)
        else:
            lengths = [request.length for request in builder.picked]
            decodes = (len(lengths), sum(lengths), sum(min(length, pricer.window) for length in lengths))
        if not chunks and not decodes[0]:
            return 0.0
        time = pricer.price(chunks, *decodes) + pricer.host[len(chunks) + decodes[0]]
        if drafts := builder.plan.draft_tokens:
            all_tokens = sum(chunk[1] for chunk in chunks) + decodes[0] + drafts
            time += pricer.verifying(len(chunks), decodes[0], all_tokens, drafts)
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

    def blocks_for(self, num_tokens: int) -> int:
        return self._kv.layout.blocks_for(num_tokens)

    def cached_tokens(self, request: Request) -> int:
        """Leading tokens that a waiting request would take from the prefix cache, at no cost."""
        state = state_of(request)
        return 0 if state.is_running else self._kv.cached_tokens(state)

    def prefix(self, request: Request, num_tokens: int) -> Hashable:
        """A key that is equal for requests with the same first tokens; None if these cannot be shared."""
        return self._kv.prefix(state_of(request), num_tokens)

    def demand(self, request: Request) -> int:
        """Free blocks that a waiting request's whole context would take."""
        state = state_of(request)
        return self._kv.demand(state, state.settled_length)

    def fits(self, request: Request, num_tokens: int | None = None, keep_free: int = 0) -> bool:
        """Whether a waiting request's context fits, with `keep_free` blocks to spare. Sets nothing aside.

        The context is its whole length unless `num_tokens` is given, and at least its reservation.
        """
        state = state_of(request)
        context = state.settled_length if num_tokens is None else num_tokens
        if self.speculation is not None:
            context = self._builder.with_lookahead(state, context)
        return self._kv.fits(state, context, keep_free)

    def batch_room(self, requests: Sequence[Request]) -> int:
        """How many of these, from the first on, fit in memory as one lockstep batch."""
        longest = limit = 0
        for count, request in enumerate(requests):
            longest, limit = max(longest, request.backlog), max(limit, request.max_tokens)
            if self._kv.room_for(longest + limit) <= count:
                return count
        return len(requests)

    def _refuse_grant(self, request: Request, num_tokens: int) -> PolicyError:
        state = state_of(request)
        if state.is_done and not state.backlog:
            return self._broke(f"scheduled {request}, which has finished. Skip requests with no backlog.")
        if state.is_paused:
            return self._broke(f"scheduled {request}, which is paused. Skip requests with no backlog.")
        if state.pending_tokens and not state.backlog:
            return self._broke(
                f"scheduled {request}, which is in the pipeline. Skip requests with no backlog."
            )
        if self.granted(request) or state.padding:
            return self._broke(f"scheduled {request} twice in one step.")
        return self._broke(
            f"granted {num_tokens!r} tokens to {request}; give an int from 1 to {request.backlog}."
        )

    def _broke(self, rule: str) -> PolicyError:
        return PolicyError(f"policy {self._policy_name} {rule}")
