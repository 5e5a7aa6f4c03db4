"""vLLM's scheduler with drafts, or with batches in a pipeline."""

from dataclasses import dataclass, field
from typing import NamedTuple

from simkit.core.schedule.step import Step
from simkit.core.state.request import Request
from simkit.policies.parts import Victim


class Rules(NamedTuple):
    budget: int
    seats: int
    cap: int
    victim: Victim
    is_chunked: bool
    reserves_prompt: bool
    watermark: int
    max_model_len: int


def fill(step: Step, rules: Rules) -> None:
    """Running requests in order of admission, each with its drafts, and then the queue."""
    drafts = 0 if step.speculation is None else step.speculation.num_drafts
    # A draft model's own pass takes one more token of budget for every request.
    extra = int(step.speculation is not None and step.speculation.method == "draft_model")
    is_decoded = _is_order_moot(step, rules, drafts, extra) and step.decode_all()
    for request in tuple(step.prefilling if is_decoded else step.running):
        left = rules.budget - step.num_tokens - extra * (step.num_seqs + 1)
        if left <= 0:
            break
        if request.is_running and request.backlog:
            most = min(rules.cap, left)
            while request.is_running and not _grant(step, request, most, drafts):
                step.preempt(rules.victim(step))
    if step.preempted:
        step.stop("kv")
    elif step.waiting.head is not None:
        _admit(step, rules, drafts, extra)


def _is_order_moot(step: Step, rules: Rules, drafts: int, extra: int) -> bool:
    prompts, in_decodes = step.prefilling, step.num_decoding * (1 + drafts + extra)
    if in_decodes > rules.budget or rules.cap <= drafts:
        return False
    if not prompts or step.running[-len(prompts)] is prompts[0]:
        return True
    chunks = [min(request.backlog, rules.cap) + extra for request in prompts]
    most_blocks = sum(step.blocks_for(chunk + drafts) for chunk in chunks)
    most_blocks += step.num_decoding * step.blocks_for(3 * drafts + 1)
    return sum(chunks) + in_decodes <= rules.budget and most_blocks <= step.free_blocks


def _grant(step: Step, request: Request, most: int, drafts: int) -> int:
    if drafts and request.is_decoding:
        return step.grant_drafts(request, min(drafts, most - 1))
    return step.grant(request, min(request.backlog, most))


def _admit(step: Step, rules: Rules, drafts: int, extra: int) -> None:
    has_prompt, has_running = step.num_chunks > 0, step.num_tokens > 0
    lookahead = 0 if step.speculation is None else step.speculation.lookahead_tokens
    while (request := step.waiting.head) is not None:
        if len(step.running) >= rules.seats:
            return step.stop("seats")
        if (left := rules.budget - step.num_tokens - extra * (step.num_seqs + 1)) <= 0:
            return step.stop("budget")
        hit = step.cached_tokens(request)
        uncached, padding = request.backlog - hit, 0
        # One token is padded to a decode's shape, so that a step of decodes keeps its CUDA graph.
        is_like_decode = (
            uncached == 1 and not request.computed_tokens and not has_prompt and (has_running or hit)
        )
        if is_like_decode and hit + drafts + 2 <= rules.max_model_len:
            padding = min(drafts, rules.cap - 1, rules.budget - extra - 1)
        wanted = min(uncached, rules.cap) + padding
        if left < wanted <= rules.budget - extra and (padding or not rules.is_chunked):
            return step.stop("budget")
        num_tokens = min(wanted, left)
        # `fits` adds the lookahead, which the test of the whole prompt leaves out.
        context = max(
            request.length - uncached + num_tokens, (request.length - lookahead) * rules.reserves_prompt
        )
        if not step.fits(request, context, rules.watermark if step.running else 0):
            return step.stop("kv")
        if not (step.grant_drafts(request, padding) if padding else step.grant(request, num_tokens)):
            return step.stop("kv")
    return None


@dataclass
class Microbatches:
    """Spreads the prompts that wait over as many batches as there are stages."""

    least_tokens: int
    is_async: bool
    _hits: dict[int, tuple[int, int]] = field(default_factory=dict)

    def budget(self, step: Step, budget: int) -> int:
        if not (step.prefilling or step.waiting.head or step.returning):
            if not step.running:
                self._hits.clear()
            return budget
        backlog = sum(request.backlog for request in step.prefilling)
        for queue in (step.returning, step.waiting):
            for request in queue:
                if backlog >= budget * step.num_stages:
                    return budget
                backlog += self._uncached(step, request)
        share = max(self.least_tokens, -(-backlog // step.num_stages))
        return budget if share >= budget else min(budget, share + sum(map(self._needs_decodes, step.running)))

    def _uncached(self, step: Step, request: Request) -> int:
        """vLLM remembers a hit until the request grows or a longer one appears, so it misses evictions."""
        length = request.length - request.pending_tokens
        hit = min(step.cached_tokens(request), (length - 1) // step.block_size * step.block_size)
        known_length, known_hit = self._hits.get(request.id, (0, 0))
        if known_length == length:
            hit = max(hit, known_hit)
        if hit or known_hit:
            self._hits[request.id] = length, hit
        return length - hit

    def _needs_decodes(self, request: Request) -> bool:
        is_ending = self.is_async and request.generated_tokens >= request.max_tokens
        return request.computed_tokens >= request.prompt_tokens and not is_ending
