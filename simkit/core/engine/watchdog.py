"""Stops a policy that makes no progress."""

from simkit.core.engine.books import Books
from simkit.core.engine.step import Step
from simkit.core.errors import PolicyError

PATIENCE = 20_000
"""Plans that evict or only wait, with no token generated in between."""


class Watchdog:
    def __init__(self, step: Step, books: Books) -> None:
        self._step, self._books = step, books
        self._progress = self._setbacks = 0

    def count_setback(self) -> None:
        progress = self._step.decode_index + self._books.num_yielded
        self._setbacks = self._setbacks + 1 if progress == self._progress else 1
        self._progress = progress
        if self._setbacks > PATIENCE:
            raise self._step._broke(
                f"makes no progress: it evicted or waited {PATIENCE:,} times without a token."
            )

    def stuck(self) -> PolicyError:
        """The error for a replica that still holds requests when nothing more can happen."""
        step = self._step
        state = f"it granted nothing to {len(step.running)} running and {len(step.waiting)} waiting requests"
        if step._is_short_of_kv:
            mend = "It overdrew KV memory: when grant or decode_all is refused, preempt a request."
        else:
            mend = "Grant tokens, name a time with wait_until, or flush when step.is_draining."
        return step._broke(f"makes no progress: {state}, and no more will come. {mend}")
