"""Admission control: spend nothing on a request that can no longer meet its deadline."""

from simkit import Limits, Policy
from simkit.policies.parts import decode_evicting


class Shedding(Policy):
    """Continuous batching that rejects a request if, when its turn comes, it would finish too late."""

    seats: int = 64
    margin: float = 1.3  # on the estimate of its time
    prediction_error: float = 0.2

    _token_s: float = 0.0
    _num_shed: int = 0

    def limits(self):
        return Limits(num_seqs=self.seats)

    def on_admit(self, request, step):
        request.state = step.now_s

    def on_leave(self, request, step):
        """Learn how long a token takes at this load."""
        if request.status == "completed" and not request.preemptions:
            token_s = (step.now_s - request.state) / request.generated_tokens
            self._token_s += 0.05 * (token_s - self._token_s) if self._token_s else token_s

    def is_too_late(self, request, step):
        tokens_left = request.predict_output(self.prediction_error) - request.generated_tokens
        return step.now_s + self.margin * tokens_left * self._token_s > request.deadline_s

    def plan(self, step):
        decode_evicting(step)
        step.allow_repeat()
        while (request := step.waiting.head) is not None:
            if len(step.running) >= self.seats:
                return step.stop("seats")
            if step.preempted or not step.fits(request):
                return step.stop("kv")
            if self.is_too_late(request, step):
                step.reject(request, "it would miss its deadline")
                self._num_shed += 1
            else:
                step.grant(request, request.backlog)
        return None

    def metrics(self):
        return {"shed": self._num_shed}
