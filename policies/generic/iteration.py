"""What `continuous` and `chunked_prefill` share: the queue order, the idle window and the way to preempt."""

from typing import Annotated, Literal

from pydantic import Field

from simkit.core.markers import Role
from simkit.core.policy import Policy
from simkit.core.schedule.step import Step
from simkit.core.state.request import Request


class IterationLevel(Policy):
    max_wait_ms: Annotated[float, Role.WINDOW] = Field(
        0.0,
        ge=0,
        description="Hold an idle engine this long after an arrival, or until its seats would fill.",
    )
    order: Literal["fcfs", "priority", "shortest_first", "earliest_deadline"] = Field(
        "fcfs", description="The order of the queue. shortest_first goes by the predicted output length."
    )
    prediction_error: float = Field(
        0.3,
        ge=0,
        le=10,
        description="The standard deviation of the predicted length's log error; 0 is an oracle.",
    )
    preemption: Annotated[Literal["recompute", "swap"], Role.PREEMPTION] = Field(
        "recompute",
        description="Whether an evicted request's KV is computed again, or copied to the host and back.",
    )

    @property
    def _is_fcfs(self) -> bool:
        return self.order == "fcfs"

    def rank(self, request: Request) -> float | None:
        if self._is_fcfs:
            return None
        if self.order == "priority":
            return request.priority
        if self.order == "earliest_deadline":
            return request.deadline_s
        return request.predict_output(self.prediction_error) - request.generated_tokens

    def holds(self, step: Step, seats: int) -> bool:
        """Whether the engine should stay idle for now."""
        if step.running or len(step.waiting) >= seats:
            return False
        return step.wait_until(min(request.arrival_s for request in step.waiting) + self.max_wait_ms / 1e3)
