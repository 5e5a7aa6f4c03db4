"""What a policy can decide. This is where it is held to the rules."""

from collections.abc import Sequence
from math import inf
from typing import Any, Final, Literal

from mypy_extensions import mypyc_attr

from simkit.core.clock import HORIZON, NEVER, PS_PER_S, to_ps
from simkit.core.errors import PolicyError, suggest
from simkit.core.schedule.builder import ANY_NUMBER
from simkit.core.schedule.step_view import StepView
from simkit.core.state.plan import STOP_REASONS
from simkit.core.state.request import AnyRequest, Number, Request, RequestState, state_of

StopReason = Literal["window", "busy", "seats", "budget", "kv"]
_PAST_HORIZON_S: Final = HORIZON / PS_PER_S + 1
_STOP_CODES: Final = {reason: code for code, reason in enumerate(STOP_REASONS) if reason}


@mypyc_attr(allow_interpreted_subclasses=True)
class Step(StepView):
    """Every call takes effect at once, so later calls see the memory that earlier ones took or freed.

    The lists are live and read-only: copy one before evicting while you walk it.
    """

    __slots__ = ()

    def decode_all(self) -> bool:
        """Grant every decoding request its token, in constant time. If memory is short, grant none: false."""
        return self._builder.decode_all()

    def grant(self, request: AnyRequest, num_tokens: Number) -> int:
        """Compute up to this many of the request's tokens, admitting it if it waits.

        Returns the tokens granted: fewer if the prefix cache has the rest, and 0 if memory is short.
        """
        state: RequestState = request._state  # noqa: SLF001  `state_of`, without the call
        if num_tokens <= 0 or num_tokens > state.backlog or state.granted or type(num_tokens) is not int:
            raise self._refuse_grant(request, num_tokens)
        if not state.is_running:
            return self._admit(state, num_tokens, 0)
        if state.cohort is None:
            return self._builder.chunk(state, num_tokens, 0)
        if self._builder.has_cohort:
            raise self._refuse_grant(request, 1)
        return self._builder.decode(state)

    def grant_drafts(self, request: AnyRequest, num_drafts: Number) -> int:
        """Under speculation, grant the request's last token with up to this many drafts, whatever the budget.

        A decode verifies them. For the last token of a prompt they are padding, and all are rejected.
        """
        state, most = state_of(request), 0 if self.speculation is None else self.speculation.num_drafts
        if not state.backlog or self.granted(request):
            raise self._refuse_grant(request, 1)
        if state.backlog - self.cached_tokens(request) > 1 or not 0 <= num_drafts <= most:
            raise self._broke(f"gave {request} drafts. It needs one token left, and takes at most {most}.")
        if state.cohort is not None:
            return self._builder.decode(state, int(num_drafts))
        if state.is_running:
            return self._builder.chunk(state, 1, int(num_drafts))
        return self._admit(state, 1, int(num_drafts))

    def preempt(self, request: AnyRequest, swap: object = False, to_back: object = False) -> None:
        """Take a request's seat, KV and grant, and queue it again: in front, unless ranked or `to_back`.

        It keeps its output. On return it recomputes its KV, or with `swap` copies it back from the host.
        """
        if not request.is_running or self._builder.starts_batch:
            raise self._broke(f"preempted {request}, which is not running or is part of a lockstep batch.")
        self._builder.preempt(state_of(request), bool(swap), bool(to_back))

    def reject(self, request: AnyRequest, reason: object) -> None:
        """Shed a waiting request. It ends as `rejected`, with this reason."""
        if request.is_running or not request.backlog:
            raise self._broke(f"rejected {request}, which does not wait. Preempt a running request first.")
        self._builder.reject(state_of(request), str(reason))

    def start_batch(self, requests: Sequence[AnyRequest], stream: object = False) -> None:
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
        if (on_admit := self._queues.callbacks.on_admit) is not None:
            for request in tuple(self.running):
                on_admit(request)

    def stop(self, reason: StopReason | Any) -> None:
        """Say why the queue's head was not admitted. Its wait is booked to that cause."""
        try:
            self._builder.plan.stop = _STOP_CODES[reason]
        except KeyError:
            raise self._broke(
                f"gave an unknown reason to stop. {suggest(str(reason), _STOP_CODES)}"
            ) from None

    def wait_until(self, time_s: Any) -> bool:
        """Be asked again at this time, if nothing happens sooner. False if it has come already."""
        plan = self._builder.plan
        time = NEVER if time_s == inf else to_ps(float(min(time_s, _PAST_HORIZON_S)))
        if time > plan.now:
            plan.until = min(plan.until, time)
        elif not plan.num_tokens and time_s > self.now_s:
            # A policy that compares floats may ask a hair too early, and must still be asked again.
            plan.until = min(plan.until, plan.now + 1)
        return time > plan.now

    def allow_repeat(
        self, num_steps: Number = ANY_NUMBER, keep_free: Number = 0, chunk: object = False
    ) -> None:
        """Promise that, if this step only decodes, the policy would plan it again, `num_steps` times in all.

        The engine then leaps. It asks again after an arrival, a finish or a pause, at a `wait_until` time,
        and before growth would leave fewer than `keep_free` blocks. `chunk` has no effect.
        """
        builder = self._builder
        builder.promised_steps, builder.promised_free = num_steps, keep_free

    def withhold(self) -> None:
        """Have a request lose this step's token if it is evicted while the step runs. The step is not leapt.

        It needs `Policy.withholds_tokens` and async scheduling, without speculation or stages. The next
        plan's victims are then queued last.
        """
        self._builder.plan.is_withheld = True

    def _admit(self, state: RequestState, num_tokens: int, num_drafts: int) -> int:
        if state.ticket is None:
            if state.view in self.returning:
                return 0
            raise self._broke(f"granted tokens to {state.view}, which neither waits nor runs here.")
        granted = self._builder.chunk(state, num_tokens, num_drafts)
        if (on_admit := self._queues.callbacks.on_admit) is not None and granted:
            on_admit(state.view)
        return granted

    def _refuse_grant(self, request: Request, num_tokens: Number) -> PolicyError:
        state = state_of(request)
        if request.status in ("rejected", "cancelled"):
            return self._broke(f"scheduled {request}, which was {request.status}. Forget it in on_leave.")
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
