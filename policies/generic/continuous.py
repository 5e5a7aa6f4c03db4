"""Continuous batching."""

from typing import Annotated

from pydantic import Field

from simkit.core.markers import Flag, Role
from simkit.core.policy import Limits
from simkit.core.schedule.step import Step
from simkit.policies.declarations import SEATS, nearest_vllm
from simkit.policies.generic.iteration import IterationLevel
from simkit.policies.parts import admit, decode_evicting


class Continuous(IterationLevel):
    """Requests join and leave between steps. A prompt is computed whole, in one step."""

    launch_command = nearest_vllm("--no-enable-chunked-prefill")

    max_num_seqs: Annotated[int, Role.SEATS, SEATS, Flag()] = Field(
        256, ge=1, description="Seats: the most requests that run at once."
    )
    prefill_first: Annotated[bool, Role.PREFILL_FIRST] = Field(
        False, description="Run new prompts in steps of their own, ahead of the decodes, not mixed with them."
    )

    def limits(self) -> Limits:
        return Limits(num_seqs=self.max_num_seqs)

    def plan(self, step: Step) -> None:
        if self.max_wait_ms and self.holds(step, self.max_num_seqs):
            return
        if self.prefill_first:
            admit(step, self.max_num_seqs)
            if step.num_chunks:
                return
        decode_evicting(step, swap=self.preemption == "swap")
        step.allow_repeat()
        if step.preempted:
            step.stop("kv")
        elif not self.prefill_first:
            admit(step, self.max_num_seqs)
