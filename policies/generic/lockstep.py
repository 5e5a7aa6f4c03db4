"""What `static` and `dynamic` share: whole batches, padded and decoded in lockstep."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import Field

from simkit.core.markers import Role
from simkit.core.policy import Policy
from simkit.core.schedule.step import Step
from simkit.core.state.request import Request
from simkit.policies.declarations import ON_OFF


class Lockstep(Policy):
    is_lockstep = True

    stream: Annotated[bool, Role.STREAMING, ON_OFF] = Field(
        False, description="Send tokens as they come. Otherwise all results arrive at the end."
    )

    def start(self, step: Step, batch: Sequence[Request]) -> None:
        """Start as much of the batch as fits in memory."""
        room = step.batch_room(batch)
        step.start_batch(batch[:room], self.stream)
        if room < len(batch):
            step.stop("kv")
