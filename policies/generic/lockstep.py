"""What `static` and `dynamic` share: whole batches, padded and decoded in lockstep."""

from collections.abc import Sequence

from pydantic import Field

from simkit.core.engine.request import Request
from simkit.core.engine.step import Step
from simkit.core.policy import Policy


class Lockstep(Policy):
    is_lockstep = True

    stream: bool = Field(
        False, description="Send tokens as they come. Otherwise all results arrive at the end."
    )

    def start(self, step: Step, batch: Sequence[Request]) -> None:
        """Start as much of the batch as fits in memory."""
        room = step.batch_room(batch)
        step.start_batch(batch[:room], self.stream)
        if room < len(batch):
            step.stop("kv")
