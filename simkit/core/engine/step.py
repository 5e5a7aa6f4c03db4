"""The step under construction: what a policy decides."""

from collections.abc import Sequence
from typing import Literal

from simkit.core.clock import NEVER, PS_PER_S, to_ps
from simkit.core.engine import record as log
from simkit.core.engine.request import Request
from simkit.core.engine.step_view import StepView
from simkit.core.errors import PolicyError, suggest

StopReason = Literal["window", "busy", "seats", "budget", "kv"]
_STOP_CODES = {reason: code for code, reason in enumerate(log.STOP_REASONS) if reason}
_ANY_NUMBER = 2**29


class Step(StepView):
    """Every call takes effect at once, so later calls see the memory that earlier ones took or freed.

    The lists are live and read-only: copy one before evicting while you walk it.
    """

    __slots__ = ()

    def decode_all(self) -> bool:
        """Grant every decoding request its token, in constant time. If memory is short, grant none: false."""
        if self._picked or self._with_all:
            return self._decode_rest()
        cohort, kv = self._cohort, self._kv
        blocks = cohort.phases[cohort.clock % cohort.block_size]
        if blocks > kv.free:
            self._is_irregular = self._is_short_of_kv = True
            return False
        kv.free -= blocks
        self.num_tokens += cohort.size
        self._with_all = True
        return True

    def grant(self, request: Request, num_tokens: int) -> int:
        """Compute up to this many of the request's tokens, admitting it if it waits.

        Returns the tokens granted: fewer if the prefix cache has the rest, and 0 if memory is short.
        """
        if not 0 < num_tokens <= request.backlog or request._granted or type(num_tokens) is not int:
            raise self._refuse_grant(request, num_tokens)
        if request._cohort is not None:
            return self._grant_decode(request)
        context = request._length - request.backlog
        if request.is_running:
            has_memory = self._kv.extend(request, context + num_tokens)
        elif request._ticket is None:
            raise self._broke(f"granted tokens to {request}, which neither waits nor runs here.")
        elif context:
            return self._bring_back(request, num_tokens, context)
        else:
            if context := self._kv.cached_tokens(request):
                num_tokens = min(num_tokens, request.backlog - context)
            has_memory = self._kv.admit(request, context + num_tokens)
            if has_memory:
                self._books.seat(request)
                if context:
                    self._use_cache(request, context)
        if not has_memory:
            self._is_irregular = self._is_short_of_kv = True
            return 0
        request._granted = num_tokens
        self._chunks.append((request, num_tokens, context))
        self.num_tokens += num_tokens
        return num_tokens

    def preempt(self, request: Request, swap: bool = False, to_back: bool = False) -> None:
        """Take a request's seat, KV and grant, and queue it again: in front, unless ranked or `to_back`.

        It keeps its output. On return it recomputes its KV, or with `swap` copies it back from the host.
        """
        if not request.is_running or self._in_batch:
            raise self._broke(f"preempted {request}, which is not running or is part of a lockstep batch.")
        granted = self.granted(request)
        known = self._known_tokens(request, granted)
        self.num_tokens -= granted
        request._granted = 0
        if request._cohort is None:
            self._chunks = [chunk for chunk in self._chunks if chunk[0] is not request]
        else:
            self._picked = [other for other in self._picked if other is not request]
        self._swapped += self._books.evict(request, granted, known, swap, to_back)
        self.preempted = [*self.preempted, request]
        self._is_irregular = self._has_moves = True

    def start_batch(self, requests: Sequence[Request], stream: bool = False) -> None:
        """Run these waiting requests in lockstep, padded to the longest prompt, until the last one ends.

        The policy is not asked again before then. Unless `stream`, all results arrive at the end.
        """
        if not self._policy.is_lockstep or self._policy.is_async() or self.running or not requests:
            raise self._broke(
                "may start a batch only with is_lockstep set, without async, on an empty engine."
            )
        if (room := self.batch_room(requests)) < len(requests):
            raise self._broke(
                f"overdrew KV memory: only {room} of its batch of {len(requests)} fit (batch_room)."
            )
        longest = max(request.backlog for request in requests)
        reserved = longest + max(request.max_tokens for request in requests)
        for request in requests:
            if request._ticket is None:
                raise self._refuse_grant(request, longest)
            request._reserved = max(reserved, self._kv.reservation(request))
            request._padding = self._books.roster.padding[request.id] = longest - request.backlog
            self._kv.admit(request, longest)
            self._books.seat(request)
            self._chunks.append((request, longest, 0))
        self.num_tokens = longest * len(requests)
        self._in_batch, self._is_buffered = True, not stream
        self._is_irregular = self._has_moves = True

    def stop(self, reason: StopReason) -> None:
        """Say why the queue's head was not admitted. Its wait is booked to that cause."""
        try:
            self._stop = _STOP_CODES[reason]
        except KeyError:
            raise self._broke(
                f"gave an unknown reason to stop. {suggest(str(reason), _STOP_CODES)}"
            ) from None

    def wait_until(self, time_s: float) -> bool:
        """Be asked again at this time, if nothing happens sooner. False if it has come already."""
        self._is_irregular = True
        time = to_ps(min(time_s, NEVER / PS_PER_S))
        if time > self._now:
            self._until = min(self._until, time)
            return True
        if not self.num_tokens:
            # A policy that compares floats may ask a hair too early, and must still be asked again.
            self._until = min(self._until, self._now + 1) if time_s > self.now_s else self._until
        return False

    def allow_repeat(self, num_steps: int = _ANY_NUMBER, keep_free: int = 0, chunk: bool = False) -> None:
        """Promise that, if this step only decodes, the policy would plan it again, `num_steps` times in all.

        The engine then leaps. It asks again after an arrival, a finish or a pause, at a `wait_until` time,
        and before growth would leave fewer than `keep_free` blocks. With `chunk`, the promise also holds if
        the step has one prompt's chunk: that prompt would get as many tokens again while it has more, even if
        others join a queue that is stopped for seats or budget.
        """
        self._repeats, self._keep_free, self._repeats_chunk = num_steps, keep_free, chunk

    # For the engine.

    def _continue_batch(self) -> None:
        self.decode_all()
        self.allow_repeat()
        self._stop = self._batch_stop

    def _has_steady_chunk(self) -> bool:
        """Whether the step's one chunk is all the prompt work there is."""
        # A head that is short of memory may need just the blocks that the chunk is caching.
        if self._stop == log.KV or (self._cohort.size and not self._with_all):
            return False
        return len(self.prefilling) == (self._chunks[0][0] in self.prefilling)

    def _known_tokens(self, request: Request, granted: int) -> int:
        """How many of a victim's tokens, past those computed, the prefix cache has labelled.

        Labels are attached at planning, and only to tokens known by then. Under async scheduling a decode
        is planned before its input exists, so its label comes a plan later.
        """
        if not self._is_overlapped or (request._cohort is None and not request._is_done):
            return granted
        if request._cohort is None:
            has_decode_in_flight = request.generated_tokens > 1
        else:
            has_decode_in_flight = self._cohort.clock > request._joined
        return -1 if has_decode_in_flight and self._was_overlapped and not granted else 0

    def _grant_decode(self, request: Request) -> int:
        if self._with_all:
            raise self._refuse_grant(request, 1)
        blocks = self._cohort.demand_of(request)
        if blocks > self._kv.free:
            self._is_irregular = self._is_short_of_kv = True
            return 0
        self._kv.free -= blocks
        return self._pick(request)

    def _decode_rest(self) -> bool:
        if self._with_all:
            return True
        rest = [request for request in self.decoding if not request._granted]
        if sum(map(self._cohort.demand_of, rest)) > self._kv.free:
            self._is_short_of_kv = True
            return False
        return all(map(self._grant_decode, rest))

    def _pick(self, request: Request) -> int:
        if not self._with_all:
            request._granted, self._is_irregular = 1, True
            self._picked.append(request)
        self.num_tokens += 1
        return 1

    def _bring_back(self, request: Request, num_tokens: int, context: int) -> int:
        """Admit a request whose KV is on the host or on a prefill replica."""
        if not self._kv.admit(request, context if request._is_remote else context + num_tokens):
            self._is_irregular = self._is_short_of_kv = True
            return 0
        self._books.seat(request)
        self._is_irregular = self._has_moves = True
        if request._is_remote:
            self._books.fetch(request)
            return 1
        self._swapped += context
        if request.backlog == 1 and request._length > request.prompt_tokens:
            self._books.decode(request)
            return self._pick(request)
        return self.grant(request, num_tokens)

    def _use_cache(self, request: Request, num_tokens: int) -> None:
        request.backlog -= num_tokens
        if not request.preemptions and request._length == request.prompt_tokens:
            self._books.roster.cached_tokens[request.id] = num_tokens

    def _refuse_grant(self, request: Request, num_tokens: int) -> PolicyError:
        if request._is_done and not request.backlog:
            return self._broke(f"scheduled {request}, which has finished. Skip requests with no backlog.")
        if request._is_paused:
            return self._broke(f"scheduled {request}, which is paused. Skip requests with no backlog.")
        if self.granted(request) or request._padding:
            return self._broke(f"scheduled {request} twice in one step.")
        return self._broke(
            f"granted {num_tokens!r} tokens to {request}; give an int from 1 to {request.backlog}."
        )

    def _broke(self, rule: str) -> PolicyError:
        return PolicyError(f"policy {type(self._policy).__name__} {rule}")
