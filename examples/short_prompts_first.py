from pydantic import Field

from simkit import Limits, Policy, Request, Step


class ShortPromptsFirst(Policy):
    """Chunked prefill whose budget goes to the prompts with the least left to compute."""

    budget: int = Field(2048, ge=1, description="Tokens per step.")

    def limits(self) -> Limits:
        return Limits(num_seqs=self.budget, num_tokens=self.budget)

    def rank(self, request: Request) -> float:
        return request.backlog

    def reservation(self, request: Request) -> int:
        return request.length  # so that a started prompt never lacks memory

    def plan(self, step: Step) -> None:
        if not step.decode_all():
            for request in step.decoding:
                while request.is_running and not step.grant(request, 1):
                    step.preempt(step.running[-1])
        step.allow_repeat()
        started = list(step.prefilling)
        while (room := self.budget - step.num_tokens) > 0:
            head = step.waiting.head
            can_admit = head and len(step.running) < self.budget and step.fits(head)
            if not started and not can_admit:
                return step.stop("seats" if len(step.running) >= self.budget else "kv")
            request = min([*started, head] if can_admit else started, key=self.rank)
            step.grant(request, min(request.backlog, room))
            started = [other for other in started if other is not request]
        return step.stop("budget")
