"""Step times under speculation: the target verifies the drafts, and then the drafter makes the next."""

from itertools import accumulate

from simkit.core.state import record as log
from simkit.core.state.plan import Plan
from simkit.core.state.stretch import Stretch, TabulatedStretch, Term
from simkit.core.timing.faults import Faults
from simkit.core.timing.pricing import Pricer
from simkit.core.timing.timer import Timer


class SpeculativeTimer(Timer):
    def __init__(self, faults: Faults, is_async: bool, num_drafts: int) -> None:
        super().__init__(faults, is_async)
        self._num_drafts = num_drafts

    def time(self, plan: Plan, start: int) -> Stretch:
        faults = self.faults
        healthy = plain, verifying, drafting = self._parts(faults.healthy, plan)
        gpu = sum(self._parts(faults.pricer, plan) if faults.condition else healthy)
        stretch = self._one_step(plan, start, gpu, 0)
        if plan.num_steps > 1 and not (stretch.terms or faults.condition):
            stretch = self._tabulate(plan, stretch, verifying, drafting)
            return self.repeat(stretch, plan, plan.num_steps)
        stretch.terms = [*stretch.terms, Term(log.VERIFYING, verifying), Term(log.DRAFTING, drafting)]
        if faults.condition:
            stretch.condition = faults.condition
            stretch.terms.append(Term(log.SLOWDOWN, gpu - plain - verifying - drafting))
        return self.repeat(stretch, plan, 1)

    def _parts(self, pricer: Pricer, plan: Plan) -> tuple[int, int, int]:
        """The step without drafts, what verifying them adds, and drafting."""
        batch = plan.chunks, plan.decode_seqs, plan.kv_tokens, plan.window_tokens
        counts = len(plan.chunks), plan.decode_seqs, plan.num_tokens, plan.draft_tokens
        drafting = 0
        if (drafter := pricer.drafter) is not None:
            # Its first pass takes in all the step's tokens. Each later one takes a token of each sequence.
            drafting = drafter.price(*batch) + drafter.verifying(*counts)
            later = drafter.price([], len(plan.chunks) + plan.decode_seqs, plan.kv_tokens, plan.window_tokens)
            drafting += (self._num_drafts - 1) * later
        return pricer.price(*batch), pricer.verifying(*counts), drafting

    def _tabulate(self, plan: Plan, first: Stretch, verifying: int, drafting: int) -> TabulatedStretch:
        """Later steps differ from the first only in their contexts."""
        pricer, steps = self.faults.healthy, plan.num_steps
        grown = [
            (kv_tokens - plan.kv_tokens, window_tokens - plan.window_tokens)
            for kv_tokens, window_tokens in zip(plan.later[0][:steps], plan.later[1], strict=False)
        ]
        _, own, own_window = pricer.decode[plan.decode_seqs]
        _, its, its_window = (0, 0, 0) if pricer.drafter is None else pricer.drafter.decode[plan.decode_seqs]
        its, its_window = its * self._num_drafts, its_window * self._num_drafts
        times = [first.first + (own + its) * kv + (own_window + its_window) * window for kv, window in grown]
        draftings = [drafting + its * kv + its_window * window for kv, window in grown]
        return TabulatedStretch(first, list(accumulate(times, initial=first.start)), verifying, draftings)
