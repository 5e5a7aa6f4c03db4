"""Virtual Token Counter, from "Fairness in Serving Large Language Models" (Sheng et al., OSDI 2024)."""

from collections import Counter

from simkit import Limits, Policy
from simkit.policies.parts import UNLIMITED, decode_evicting

OUTPUT_WEIGHT = 2  # an output token counts as two prompt tokens


class VTC(Policy):
    """Admits from the class that has had the least service."""

    seats: int = 256

    _counters: Counter = Counter()  # by class, less what `service` adds
    _running: Counter = Counter()
    _last_admitted: str | None = None

    def limits(self):
        return Limits(num_seqs=self.seats)

    def service(self, name, step):
        """Each running request gains a token with every decode step, so none need be visited."""
        return self._counters[name] + OUTPUT_WEIGHT * self._running[name] * step.decode_index

    def on_arrival(self, request, step):
        """A class that has been away gets no credit for it."""
        name, waiting = request.class_name, step.waiting.heads()
        if name not in waiting:
            least = min(self.service(other, step) for other in waiting or [self._last_admitted])
            self._counters[name] += max(least - self.service(name, step), 0)

    def on_admit(self, request, step):
        name = self._last_admitted = request.class_name
        if not request.generated_tokens:
            self._counters[name] += request.prompt_tokens
        self._counters[name] -= OUTPUT_WEIGHT * step.decode_index
        self._running[name] += 1
        request.state = step.decode_index - request.generated_tokens

    def on_preempt(self, request, step):
        """Settle for the tokens that it really got: drafts and pauses make them differ from the steps."""
        if request.state is not None:
            self._counters[request.class_name] += OUTPUT_WEIGHT * (request.state + request.generated_tokens)
            self._running[request.class_name] -= 1
            request.state = None

    on_leave = on_preempt

    def plan(self, step):
        decode_evicting(step)
        if step.preempted:
            return step.stop("kv")
        while heads := step.waiting.heads():
            if len(step.running) >= self.seats:
                step.stop("seats")
                break
            service = {name: self.service(name, step) for name in heads}
            first = min(service, key=service.get)
            if not step.grant(heads[first], heads[first].backlog):
                step.stop("kv")
                return step.allow_repeat(self.steps_in_the_lead(first, service))
        return step.allow_repeat()

    def steps_in_the_lead(self, first, service):
        """Another class's request may fit, once that class has had the least."""
        gains = {name: OUTPUT_WEIGHT * (self._running[first] - self._running[name]) for name in service}
        leads = [(service[name] - service[first]) // gain for name, gain in gains.items() if gain > 0]
        return min(leads, default=UNLIMITED)
