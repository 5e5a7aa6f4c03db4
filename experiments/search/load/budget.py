"""The processor time that a search may spend on a longer workload and on more seeds."""

from collections.abc import Callable
from time import thread_time


class OutOfTime(Exception):
    pass


class Budget:
    """It counts this thread's time, so a busy machine changes no answer. Nor does a budget that suffices."""

    def __init__(self, seconds: float, on_simulation: Callable[[], None]) -> None:
        self.seconds, self._on_simulation = seconds, on_simulation
        self._start, self._num_requests = thread_time(), 0

    def meter(self, num_requests: int, may_stop: bool = False) -> Callable[[], None]:
        """What to call after each simulation of this length. If it may stop, it raises `OutOfTime`."""

        def count() -> None:
            self._num_requests += num_requests
            self._on_simulation()
            if may_stop and self._spent_s > self.seconds:
                raise OutOfTime

        return count

    @property
    def pace(self) -> float:
        """Requests simulated in a second, so far."""
        return self._num_requests / max(self._spent_s, 1e-9)

    def affords(self) -> float:
        """The requests that can still be simulated."""
        return max(self.seconds - self._spent_s, 0) * self.pace

    @property
    def _spent_s(self) -> float:
        return thread_time() - self._start
