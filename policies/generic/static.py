"""Static batching."""

import math
from itertools import islice
from typing import Annotated

from pydantic import Field

from simkit.core.markers import Role
from simkit.core.policy import Limits
from simkit.core.schedule.step import Step
from simkit.policies.declarations import BATCH_SIZES, WINDOWS_MS
from simkit.policies.generic.lockstep import Lockstep


class Static(Lockstep):
    """A batch starts when it is full, at its timeout or at a tick, and ends when its longest member does."""

    batch_size: Annotated[int, Role.BATCH_SIZE, BATCH_SIZES] = Field(
        32, ge=1, le=2**29, description="The size that starts a batch, and its largest."
    )
    timeout_ms: Annotated[float | None, Role.TIMEOUT, WINDOWS_MS] = Field(
        None, ge=0, description="Start a partial batch when its oldest request has waited this long."
    )
    interval_ms: Annotated[float | None, Role.WINDOW] = Field(
        None,
        ge=1e-3,
        description="Start a partial batch at each multiple of this time that finds the engine free.",
    )

    def limits(self) -> Limits:
        return Limits(num_seqs=self.batch_size)

    def plan(self, step: Step) -> None:
        if len(step.waiting) >= self.batch_size or self._is_due(step):
            self.start(step, list(islice(step.waiting, self.batch_size)))

    def _is_due(self, step: Step) -> bool:
        times = []
        if self.timeout_ms is not None and step.waiting.head is not None:
            times.append(step.waiting.head.arrival_s + self.timeout_ms / 1e3)
        if self.interval_ms is not None:
            ticks = step.now_s * 1e3 / self.interval_ms
            # Rounding must not make a tick that has just come look past.
            times.append(math.ceil(ticks * (1 - 1e-14) - 1e-9) * self.interval_ms / 1e3)
        return not step.wait_until(min(times)) if times else step.is_draining
