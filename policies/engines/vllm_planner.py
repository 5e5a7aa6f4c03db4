"""The step of vLLM V1: running requests in order of admission, then the queue."""

from simkit.core.schedule.step import Step
from simkit.core.state.request import Request
from simkit.policies.engines.vllm_modes import Microbatches, Rules, fill
from simkit.policies.parts import UNLIMITED, Victim, admit, continue_prompts, grant_evicting, latest_admitted


class VLLMPlanner:
    def __init__(
        self,
        budget: int,
        seats: int,
        cap: int,
        by_priority: bool,
        is_chunked: bool,
        reserves_prompt: bool,
        watermark: float,
        max_model_len: int,
        microbatches: Microbatches | None,
    ) -> None:
        self._budget, self._seats, self._cap = budget, seats, cap if is_chunked else 0
        self._victim: Victim = _least_urgent if by_priority else latest_admitted
        self._is_chunked, self._reserves_prompt, self._watermark = is_chunked, reserves_prompt, watermark
        self._max_model_len, self._microbatches = max_model_len, microbatches

    def plan(self, step: Step) -> None:
        budget, cap, victim = self._budget, self._cap, self._victim
        if not (cap and len(step.running) + len(step.waiting) + len(step.returning) > 1):
            cap = UNLIMITED
        if step.speculation is not None or step.num_stages > 1:
            self._plan_with_modes(step, cap)
            return
        if not ((not step.prefilling or _is_order_moot(step, budget, cap)) and step.decode_all()):
            _run_in_order(step, budget, cap, victim)
        elif step.prefilling:
            continue_prompts(step, budget, cap, None, False, victim)
        if step.preempted:
            step.stop("kv")
            return
        if step.waiting.head is not None:
            watermark = self._watermark_blocks(step) if self._watermark else 0
            admit(step, self._seats, budget, cap, None, self._is_chunked, self._reserves_prompt, watermark)
        if self._reserves_prompt or _is_head_settled(step):
            step.allow_repeat()

    def _plan_with_modes(self, step: Step, cap: int) -> None:
        budget = self._budget if self._microbatches is None else self._microbatches.budget(step, self._budget)
        rules = Rules(
            budget, self._seats, cap, self._victim, self._is_chunked, self._reserves_prompt,
            self._watermark_blocks(step), self._max_model_len,
        )  # fmt: skip
        fill(step, rules)
        if self._reserves_prompt or _is_head_settled(step):
            step.allow_repeat()

    def _watermark_blocks(self, step: Step) -> int:
        """vLLM's pool also holds a null block, which counts."""
        return int(self._watermark * (step.num_blocks + 1))


def _is_head_settled(step: Step) -> bool:
    """Losing cached blocks shrinks a first chunk's context, so a blocked head might then fit."""
    head = step.waiting.head
    return head is None or not step.cached_tokens(head)


def _is_order_moot(step: Step, budget: int, cap: int) -> bool:
    """Whether decodes first, then prompts, gives what a walk down the running list would."""
    prompts = step.prefilling
    if step.running[-len(prompts)] is prompts[0]:
        return True
    chunks = [min(request.backlog, cap) for request in prompts]
    most_blocks = sum(map(step.blocks_for, chunks)) + step.num_decoding * step.blocks_for(1)
    return sum(chunks) + step.num_decoding <= budget and most_blocks <= step.free_blocks


def _run_in_order(step: Step, budget: int, cap: int, victim: Victim) -> None:
    for request in tuple(step.running):
        if step.num_tokens >= budget:
            return
        if request.is_running and request.backlog:
            grant_evicting(step, request, min(request.backlog, cap, budget - step.num_tokens), victim)


def _least_urgent(step: Step) -> Request:
    return max(step.running, key=lambda request: (request.priority, request.arrival_s, request.id))
