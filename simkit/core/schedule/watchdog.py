"""Stops a policy that makes no progress."""

from typing import Final

from simkit.core.errors import PolicyError
from simkit.core.state.queues import Queues

PATIENCE: Final = 20_000
"""Plans that evict or only wait, with no token generated in between."""


class Watchdog:
    def __init__(self, policy_name: str, queues: Queues) -> None:
        self._opening, self._queues = f"policy {policy_name} makes no progress", queues
        self._progress = self._setbacks = 0

    def count_setback(self) -> None:
        progress = self._queues.num_decode_steps + self._queues.num_yielded
        self._setbacks = self._setbacks + 1 if progress == self._progress else 1
        self._progress = progress
        if self._setbacks > PATIENCE:
            raise PolicyError(f"{self._opening}: it evicted or waited {PATIENCE:,} times without a token.")

    def stuck(self, is_short_of_kv: bool) -> PolicyError:
        """The error for a replica that still holds requests when nothing more can happen."""
        running, waiting = len(self._queues.running), self._queues.waiting.size
        state = f"it granted nothing to {running} running and {waiting} waiting requests"
        if is_short_of_kv:
            mend = "It overdrew KV memory: when grant or decode_all is refused, preempt a request."
        elif self._queues.prefilling:
            mend = (
                "Continue the prompts that it has started: grant tokens to the requests in step.prefilling, "
                "as simkit.policies.parts.continue_prompts does."
            )
        else:
            mend = "Grant tokens, name a time with wait_until, or flush when step.is_draining."
        return PolicyError(f"{self._opening}: {state}, and no more will come. {mend}")
