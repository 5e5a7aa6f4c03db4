"""The step of `chunked_prefill`: decodes first, then prompts, cut to the budget."""

from collections.abc import Callable

from simkit.core.schedule.step import Step
from simkit.core.state.request import Number
from simkit.policies.parts import Trim, admit, continue_prompts, decode_evicting


class ChunkedPlanner:
    def __init__(
        self,
        budget: Number,
        seats: Number,
        cap: Number,
        swaps: bool,
        is_new_first: bool,
        holds: Callable[[Step, int], object] | None,
        trim: Trim | None,
    ) -> None:
        self._budget, self._cap, self._swaps, self._is_new_first = budget, cap, swaps, is_new_first
        self._holds, self._trim = holds, trim
        # With more seats than tokens, the decodes alone could come to overrun the budget.
        self._seats, self._has_spare_seats = min(seats, budget), budget < seats

    def plan(self, step: Step) -> None:
        if self._holds is not None and self._holds(step, self._seats):
            return
        if not step.decode_all():
            decode_evicting(step, swap=self._swaps)
        if step.prefilling and not self._is_new_first:
            continue_prompts(step, self._budget, self._cap, self._trim, self._swaps)
        if step.waiting.head is not None and not step.preempted:
            admit(step, self._seats, self._budget, self._cap, self._trim)
            if self._has_spare_seats and len(step.running) == self._budget:
                step.stop("budget")
        if self._is_new_first:
            continue_prompts(step, self._budget, self._cap, self._trim, self._swaps)
        if step.preempted:
            step.stop("kv")
        step.allow_repeat()
