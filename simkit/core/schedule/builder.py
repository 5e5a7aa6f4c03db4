"""Builds a plan from a policy's grants. Each takes its seat and memory at once, or is refused."""

from typing import Final

from simkit.core.schedule.outside import Outside
from simkit.core.state import record as log
from simkit.core.state.kv.host import HostCache
from simkit.core.state.kv.prefix import PrefixCache
from simkit.core.state.plan import Plan
from simkit.core.state.queues import Queues
from simkit.core.state.request import Number, RequestState

ANY_NUMBER: Final = 2**29


class PlanBuilder:
    """`Step` has checked every call against the rules."""

    def __init__(self, queues: Queues, outside: Outside) -> None:
        self._queues, self._kv, self._outside = queues, queues.kv, outside
        self._host = queues.kv.host if isinstance(queues.kv, PrefixCache) else None
        self.plan = self._last = Plan(0, False, 0)
        self.picked: list[RequestState] = []  # decodes granted one by one
        self.has_cohort = False  # all decodes are granted
        self.is_short_of_kv = False
        self.promised_steps: Number = 0  # the arguments of `allow_repeat`
        self.promised_free: Number = 0
        self.starts_batch = self.streams_batch = False
        self.skipped: list[RequestState] = []  # decodes that sit this step out
        self._moved_in: Plan | None = None  # somebody lost a seat or came back to one, which will not recur

    def open(self, now: int, is_overlapped: bool, until: int) -> Plan:
        self._last = self.plan
        self.plan = plan = Plan(now, is_overlapped, until)
        self.has_cohort = self.is_short_of_kv = False
        self.promised_steps = 0
        return plan

    def close(self, plan: Plan) -> None:
        if self.picked:
            self._skip_unpicked()
        if self.has_cohort:
            cohort = self._queues.cohort
            plan.decode_seqs = cohort.size
            plan.kv_tokens = cohort.kv_tokens
            if cohort.window_tokens:
                plan.window_tokens, plan.short_seqs = cohort.window_tokens, cohort.num_short

    def repeat(self) -> None:
        """Let a plan of only decodes run as often as the policy has promised, and as memory lasts."""
        if self.plan.decode_seqs and self._moved_in is not self.plan and self.promised_steps > 1:
            spare = self._kv.free - int(self.promised_free or 0)
            num_steps = int(self.promised_steps) if self.promised_steps < ANY_NUMBER else ANY_NUMBER
            self.plan.num_steps = self._queues.cohort.steps_within(spare, num_steps)

    def granted(self, request: RequestState) -> int:
        return 1 if self.has_cohort and request.cohort is self._queues.cohort else request.granted

    def decode_all(self) -> bool:
        if self.picked or self.has_cohort:
            return self._decode_rest()
        cohort = self._queues.cohort
        if not self._kv.allocate(cohort.demand()):
            return bool(self._refuse())
        self.plan.num_tokens += cohort.size
        self.has_cohort = True
        return True

    def decode(self, request: RequestState, num_drafts: int | None = None) -> int:
        if not self._kv.allocate(self._queues.cohort.demand_of(request)):
            return self._refuse()
        return self._pick(request)

    def chunk(self, request: RequestState, num_tokens: int, num_drafts: int = 0) -> int:
        context = request.settled_length - request.backlog
        if request.is_running:
            if not self._kv.extend(request, context + num_tokens):
                return self._refuse()
        elif context:
            return self._bring_back(request, num_tokens, context)
        else:
            if context := self._kv.cached_tokens(request):
                num_tokens = min(num_tokens, request.backlog - context)
            if self._host is not None and self._load(request, context, self._host):
                return 1
            if not self._queues.admit(request, context + num_tokens, context):
                return self._refuse()
        plan, request.granted = self.plan, num_tokens
        plan.chunks.append((request, num_tokens, context))
        plan.num_tokens += num_tokens
        return num_tokens

    def with_lookahead(self, request: RequestState, num_tokens: int) -> int:
        """The context that a grant up to here takes blocks for."""
        return num_tokens

    def preempt(self, request: RequestState, swap: bool, to_back: bool) -> None:
        plan, granted = self.plan, self.granted(request)
        known = self._known_tokens(request, granted)
        plan.num_tokens -= granted
        request.granted = 0
        plan.chunks = [chunk for chunk in plan.chunks if chunk[0] is not request]
        self.picked = [other for other in self.picked if other is not request]
        if swapped := self._queues.evict(request, granted, known, swap, to_back):
            plan.swapped_tokens += round(self._kv.layout.live_tokens(swapped))
        plan.preempted = [*plan.preempted, request.view]
        self._moved_in = self.plan

    def reject(self, request: RequestState, reason: str) -> None:
        self._outside.reject(request, reason, self.plan.now)
        self._queues.table.generated[request.id] = request.settled_length - request.prompt_tokens
        self._queues.dismiss(request)
        self._moved_in = self.plan

    def drafts_for(self, request: RequestState) -> int:
        """The drafts that a decode would carry, if it were granted now."""
        return 0

    def start_batch(self, requests: list[RequestState], stream: bool) -> None:
        longest = max(request.backlog for request in requests)
        reserved = longest + max(request.max_tokens for request in requests)
        for request in requests:
            self._queues.pad(request, longest, reserved)
            self._queues.admit(request, longest)
            self.plan.chunks.append((request, longest, 0))
        self.plan.num_tokens = longest * len(requests)
        self.starts_batch, self.streams_batch = True, stream

    def _refuse(self) -> int:
        self.is_short_of_kv = True
        return 0

    def _decode_rest(self) -> bool:
        if self.has_cohort:
            return True
        rest = [request for request in self._queues.decoding() if not request.granted]
        if self._demand_of(rest) > self._kv.free:
            return bool(self._refuse())
        return all(map(self.decode, rest))

    def _demand_of(self, requests: list[RequestState]) -> int:
        return sum(map(self._queues.cohort.demand_of, requests))

    def _pick_returned(self, request: RequestState) -> int:
        """A decode that has just been swapped in, with the blocks for its token."""
        return self._pick(request)

    def _pick(self, request: RequestState) -> int:
        if not self.has_cohort:
            request.granted = 1
            self.picked.append(request)
        self.plan.num_tokens += 1
        return 1

    def _skip_unpicked(self) -> None:
        """Make the cohort the decodes that were granted one by one."""
        for request in self._queues.decoding():
            if request.granted:
                request.granted = 0
            else:
                self._queues.hold(request, log.HELD if request.is_done else log.SKIPPED)
                self.skipped.append(request)
                self._moved_in = self.plan
        self.picked, self.has_cohort = [], True

    def _bring_back(self, request: RequestState, num_tokens: int, context: int) -> int:
        """Admit a request whose KV is on the host or on a prefill replica."""
        if not self._queues.admit(request, context if request.is_remote else context + num_tokens):
            return self._refuse()
        self._moved_in = self.plan
        if request.is_remote:
            self._queues.pause(request, log.TRANSFER)
            self._outside.transfer(request)
            return 1
        self.plan.swapped_tokens += round(self._kv.layout.live_tokens(context))
        if request.backlog == 1 and request.settled_length > request.prompt_tokens:
            self._queues.decode(request)
            return self._pick_returned(request)
        return self.chunk(request, num_tokens)

    def _load(self, request: RequestState, found_tokens: int, host: HostCache) -> bool:
        """Start to load what the host has beyond the GPU. A request loads once each time that it waits."""
        if request.loaded_at == request.settled_length + request.preemptions:
            return False
        num_tokens = self._kv.offloaded_tokens(request)
        if num_tokens <= found_tokens or not self._queues.start_load(request, found_tokens, num_tokens):
            return False
        request.loaded_at, self._moved_in = request.settled_length + request.preemptions, self.plan
        self._outside.pause(request, host.load(self.plan.now, found_tokens, num_tokens))
        return True

    def _known_tokens(self, request: RequestState, granted: int) -> int:
        """How many of a victim's tokens, past those computed, the prefix cache has labelled.

        Labels are attached at planning, and only to tokens known by then. Under async scheduling a decode
        is planned before its input exists, so its label comes a plan later.
        """
        if not self.plan.is_overlapped or (request.cohort is None and not request.is_done):
            return granted
        if request.cohort is None:
            has_decode_in_flight = request.settled_length > request.prompt_tokens + 1
        else:
            has_decode_in_flight = request.cohort.clock > request.joined
        return -1 if has_decode_in_flight and self._last.is_overlapped and not granted else 0
