"""The parts that iteration-level policies are made of: eviction, decoding, and filling a token budget."""

from collections.abc import Callable, Iterable, Iterator
from typing import Final

from simkit.core.errors import guarded
from simkit.core.schedule.step import Step
from simkit.core.state.request import AnyRequest, Number, Request

UNLIMITED: Final = 2**29
"""A budget, cap or number of seats that never binds."""

Victim = Callable[[Step], AnyRequest]
Trim = Callable[[Step, Request, int], Number]
"""Cuts a chunk further than the token budget does, perhaps to nothing."""


def by_arrival(request: AnyRequest) -> tuple[float, int]:
    return request.arrival_s, request.id


def latest_admitted(step: Step) -> Request:
    return step.running[-1]


def grant_evicting(
    step: Step,
    request: AnyRequest,
    num_tokens: Number,
    victim: Victim = latest_admitted,
    swap: object = False,
) -> bool:
    """Grant a running request its tokens, evicting until they fit. False if it was evicted itself."""
    while request.is_running:
        if step.grant(request, num_tokens):
            return True
        step.preempt(victim(step), swap=swap)
    return False


def decode_evicting(step: Step, victim: Victim = latest_admitted, swap: object = False) -> None:
    """Give every decoding request its token, in order of admission, evicting where memory is short."""
    if not step.decode_all():
        for request in step.decoding:
            if not step.granted(request):  # as one that has just been swapped in is
                grant_evicting(step, request, 1, victim, swap)


def continue_prompts(
    step: Step,
    budget: Number,
    cap: Number = UNLIMITED,
    trim: Trim | None = None,
    swap: object = False,
    victim: Victim = latest_admitted,
) -> None:
    """Give each started prompt its next chunk, evicting where memory is short."""
    may_have_evicted = trim is not None
    for request in tuple(step.prefilling):
        num_tokens = budget - step.num_tokens
        if cap < num_tokens:  # `min` is several times as slow
            num_tokens = cap
        if (backlog := request.backlog) < num_tokens:
            num_tokens = backlog
        if trim is not None and num_tokens > 0:
            num_tokens = trim(step, request, num_tokens)
        if num_tokens <= 0:
            return
        if (not may_have_evicted or request.is_running) and not step.grant(request, num_tokens):
            grant_evicting(step, request, num_tokens, victim, swap)
            may_have_evicted = True


def admit(
    step: Step,
    seats: Number,
    budget: Number = UNLIMITED,
    cap: Number = UNLIMITED,
    trim: Trim | None = None,
    chunked: object = True,
    whole_prompt: object = True,
    watermark: Number = 0,
) -> None:
    """Admit from the head of the queue until something binds, and say what did. Nothing overtakes the head.

    `budget` counts all the step's tokens, and `cap` those of one request. Unless `chunked`, a prompt that
    overruns what is left waits, unless no step could ever hold it. Memory must hold the `whole_prompt`, or
    else the first chunk, and leave `watermark` blocks if anything runs.
    """
    while (request := step.waiting.head) is not None:
        if len(step.running) >= seats:
            return step.stop("seats")
        if (left := budget - step.num_tokens) <= 0:
            return step.stop("budget")
        num_tokens, context = cap if cap < left else left, None
        if (backlog := request.backlog) < num_tokens:
            num_tokens = backlog
        if trim is not None and not (num_tokens := trim(step, request, num_tokens)):
            return step.stop("budget")
        if not (chunked and whole_prompt):
            uncached = backlog - step.cached_tokens(request)
            if left < uncached <= budget and not chunked:
                return step.stop("budget")
            if not whole_prompt:
                context = request.length - max(uncached - num_tokens, 0)
        if not step.fits(request, context, watermark if watermark and step.running else 0):
            return step.stop("kv")
        if not step.grant(request, num_tokens):
            return step.stop("kv")
    return None


def prefill_whole(step: Step, seats: Number, budget: Number, watermark: Number = 0) -> None:
    """Fill a step with whole prompts. Only a recomputation that has outgrown the budget is cut."""
    if step.prefilling:
        continue_prompts(step, budget)
    admit(step, seats, budget, chunked=False, watermark=watermark)


def overlong(request: AnyRequest, budget: Number, option: str) -> str | None:
    """The refusal of a prompt that an engine without chunking could never run."""
    if request.prompt_tokens <= budget:
        return None
    return f"the prompt of {request.prompt_tokens} tokens exceeds {option} ({budget}), and cannot be chunked"


def shortlist(
    step: Step,
    seats: Number,
    reservation: Callable[[Request], Number],
    queue: Iterable[Request] | None = None,
) -> Iterator[Request]:
    """The leading requests of the queue that seats and memory could hold together. Admits none.

    If read to its end, it says what bound.
    """
    seats -= len(step.running)
    claimed, reservation = 0, guarded(reservation)
    for request in step.waiting if queue is None else queue:
        if seats <= 0:
            return step.stop("seats")
        if not step.fits(request, keep_free=claimed):
            return step.stop("kv")
        yield request
        seats -= 1
        claimed += step.blocks_for(reservation(request))
    return None
