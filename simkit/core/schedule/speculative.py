"""Scheduling under speculation: a granted decode carries drafts, and every grant holds blocks ahead."""

from typing import Any

from simkit.core.schedule.builder import PlanBuilder
from simkit.core.schedule.outside import Outside
from simkit.core.schedule.scheduler import AsyncScheduler
from simkit.core.specs.speculation import Speculation
from simkit.core.state import record as log
from simkit.core.state.plan import Plan
from simkit.core.state.request import RequestState
from simkit.core.state.speculative_queues import SpeculativeQueues


class SpeculativeBuilder(PlanBuilder):
    """`budget` is the policy's limit on a step's tokens. Drafts never take a token that a decode needs."""

    def __init__(
        self, queues: SpeculativeQueues, outside: Outside, speculation: Speculation, budget: int
    ) -> None:
        super().__init__(queues, outside)
        self._cohort, self._budget, self._peek = queues.members, budget, speculation.reads_next_token

    def decode_all(self) -> bool:
        cohort, plan = self._cohort, self.plan
        if self.picked or self.has_cohort:
            return self._decode_rest()
        if cohort.size:
            room = self._budget - plan.num_tokens - cohort.size
            if not self._kv.allocate(cohort.ask(room, plan.is_overlapped)):
                return bool(self._refuse())
            self._add_drafts(cohort.give())
        plan.num_tokens += cohort.size
        self.has_cohort = True
        return True

    def decode(self, request: RequestState, num_drafts: int | None = None) -> int:
        room = self._room() if num_drafts is None else num_drafts
        drafts, held, blocks = self._cohort.ask_one(request, room, self.plan.is_overlapped)
        if not self._kv.allocate(blocks):
            return self._refuse()
        self._cohort.give_one(request, drafts, held, blocks)
        self._add_drafts(drafts)
        return self._pick(request)

    def chunk(self, request: RequestState, num_tokens: int, num_drafts: int = 0) -> int:
        """A chunk's drafts are only padding, and are all rejected."""
        held = request.held_ahead
        context = request.settled_length - request.backlog
        if not (request.is_running or context):
            context = self._kv.cached_tokens(request)
        if not request.is_remote:
            end = min(context + num_tokens, request.settled_length)
            request.held_ahead = max(self.with_lookahead(request, end + num_drafts), request.reserved, held)
        if not (granted := super().chunk(request, num_tokens)):
            request.held_ahead = held
        elif request.granted and request.cohort is None:
            request.rejected = num_drafts
            self._add_drafts(num_drafts)
        return granted

    def repeat(self) -> None:
        super().repeat()
        if self.plan.num_steps > 1:
            ahead = self._cohort.ahead
            self.plan.later = ahead.kv_tokens, ahead.window_tokens

    def with_lookahead(self, request: RequestState, num_tokens: int) -> int:
        return min(num_tokens + self._cohort.lookahead, max(self._cohort.most_held(request), num_tokens))

    def preempt(self, request: RequestState, swap: bool, to_back: bool) -> None:
        if self.granted(request):
            self._add_drafts(
                -(request.rejected if request.cohort is None else self._cohort.drafts_of(request))
            )
        super().preempt(request, swap, to_back)

    def drafts_for(self, request: RequestState) -> int:
        return 0 if request.cohort is None else self._cohort.ask_one(request, self._room(), False)[0]

    def _pick_returned(self, request: RequestState) -> int:
        self._cohort.is_even = False  # it lost its drafts with its seat
        return self._pick(request)

    def _demand_of(self, requests: list[RequestState]) -> int:
        room, blocks = self._room(), 0
        for request in requests:
            drafts, _, more = self._cohort.ask_one(request, room, self.plan.is_overlapped)
            room, blocks = room - drafts, blocks + more
        return blocks

    def _room(self) -> int:
        return self._budget - self.plan.num_tokens - self._cohort.size + len(self.picked)

    def _add_drafts(self, count: int) -> None:
        self.plan.num_tokens += count
        self.plan.draft_tokens += count

    def _known_tokens(self, request: RequestState, granted: int) -> int:
        """Only settled tokens are labelled: the last of them by a grant, unless the drafter reads on."""
        cohort = self._cohort
        if request.cohort is None and request.backlog:
            return granted - (self._peek and granted == request.backlog)
        in_flight, is_last_labelled = 0, bool(granted)
        if self.plan.is_overlapped:
            if request.cohort is not None:
                in_flight = cohort.in_flight(request)
            elif request.stepped == cohort.epoch:
                in_flight = request.gained
        if in_flight and not granted:
            # The step in flight labelled it, if nothing was in flight before that.
            is_first_decode = request.cohort is not None and cohort.epoch == request.joined + 1
            is_prompt = request.prompt_step == cohort.epoch
            is_last_labelled = (
                is_prompt or not self._last.is_overlapped or (is_first_decode and not request.gained)
            )
        return (is_last_labelled and not self._peek) - in_flight


class AsyncSpeculativeScheduler(AsyncScheduler):
    """Plans as if the step in flight accepts all its drafts, but counts only on one token from it."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._at_limit: list[RequestState] = []  # their drafts in flight reach `max_model_len`

    def plan(self, now: int) -> Plan:
        plan = super().plan(now)
        while self._at_limit:
            request = self._at_limit.pop()
            if request.is_running and not request.is_done:
                request.stepped = -1
                (self._builder.skipped.append if plan.num_tokens else self.queues.decode)(request)
        return plan

    def _may_repeat(self, plan: Plan) -> bool:
        return not self._at_limit and super()._may_repeat(plan)

    def _decode_on(self, request: RequestState) -> None:
        if self._has_room(request):
            self.queues.decode(request)
        else:
            self.queues.hold(request, log.SKIPPED)
            self._at_limit.append(request)

    def _is_planned_again(self, request: RequestState) -> bool:
        sure_length = request.settled_length - request.gained + 1
        return sure_length < request.prompt_tokens + request.max_tokens and self._has_room(request)

    def _has_room(self, request: RequestState) -> bool:
        return request.settled_length + request.rejected < self.queues.table.max_model_len
