"""Data-parallel ranks step together: the slowest rank's attention, then the experts on all ranks' tokens."""

from collections.abc import Sequence
from operator import attrgetter

from simkit.core.state import record as log
from simkit.core.state.plan import Plan
from simkit.core.state.stretch import Stretch, Term
from simkit.core.timing.timer import Timer


def time_together(timer: Timer, plans: Sequence[tuple[int, Plan]], start: int, most: int) -> list[Stretch]:
    """For each rank and its plan, steps of the same times. The first stretch says how many: up to `most`.

    A rank's own price is what its step would take if no other rank had a token.
    """
    experts = timer.faults.pricer.experts
    stretches = [timer.time(plan, start) for _, plan in plans]
    own_experts = [experts[plan.num_tokens] for _, plan in plans]
    num_tokens = sum(plan.num_tokens for _, plan in plans)
    all_experts = max(experts[num_tokens], *own_experts)
    paces = [
        (stretch.first - own, stretch.growth, -rank)
        for stretch, own, (rank, _) in zip(stretches, own_experts, plans, strict=True)
    ]
    slowest, growth, rank = max(paces)
    num_steps = min(most, *(stretch.num_steps for stretch in stretches))
    if num_steps > 1:
        for time, own_growth, _ in paces:
            if own_growth > growth:  # it will catch up
                num_steps = min(num_steps, -((time - slowest) // (own_growth - growth)))
    prompt_tokens = num_tokens - sum(plan.decode_seqs + plan.draft_tokens for _, plan in plans)

    for stretch, own, (time, _, _) in zip(stretches, own_experts, paces, strict=True):
        stretch.terms = [
            *stretch.terms,
            Term(log.RANK_WAIT, slowest - time, growth - stretch.growth),
            Term(log.OTHERS_EXPERTS, all_experts - own),
            Term(log.SLOWEST_RANK, 1 - rank),
        ]
        if prompt_tokens:
            stretch.terms.append(
                Term(log.EXPERTS_ON_PROMPTS, (all_experts - own) * prompt_tokens // num_tokens)
            )
        stretch.first, stretch.growth = slowest + all_experts, growth
    stretches[0].resize(1)
    timer.repeat(stretches[0], min((plan for _, plan in plans), key=attrgetter("until")), num_steps)
    return stretches
