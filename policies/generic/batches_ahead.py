"""Triton's batcher thread, which forms batches while the model is busy."""

from bisect import bisect_right
from itertools import islice

from simkit.core.clock import NEVER, to_ps
from simkit.core.schedule.step import Step
from simkit.core.state.request import Request

_MOST_AHEAD = 2


class BatchesAhead:
    """A policy is not asked while a batch runs, so each call replays what the thread did since the last."""

    def __init__(self, max_size: int, preferred: frozenset[int], wait_s: float) -> None:
        self._max_size, self._preferred, self._wait_s = max_size, preferred, wait_s
        self._largest = max(preferred)
        self._batches: list[list[Request]] = []
        self._can_grow = False  # the last of them
        self._time = 0  # of the last call

    def next_batch(self, step: Step) -> list[Request]:
        """What the model takes now. Whatever of it does not start comes first again."""
        now, leading = to_ps(step.now_s), list(islice(step.waiting, _MOST_AHEAD * self._max_size + 1))
        self._drop_gone(set(leading))
        pending = leading[sum(map(len, self._batches)) :]
        arrivals = [min(to_ps(request.arrival_s), now) for request in pending]
        time, self._time = self._time, now
        while pending and len(self._batches) < _MOST_AHEAD:
            count = bisect_right(arrivals, time)
            deadline = to_ps(pending[0].arrival_s + self._wait_s) if self._wait_s else NEVER
            if count and (size := self._form(pending[:count], deadline <= time)) is not None:
                del pending[:size], arrivals[:size]
                if time == now and size:
                    break  # the model is free, and takes the batch before it can grow again
            elif time < now:
                time = min(now, *arrivals[count : count + 1], deadline if deadline > time else now)
            else:
                if not self._batches:
                    step.wait_until(pending[0].arrival_s + self._wait_s)
                break
        self._can_grow &= len(self._batches) > 1
        return self._batches[0] if self._batches else []

    def _drop_gone(self, waiting: set[Request]) -> None:
        batches = [[request for request in batch if request in waiting] for batch in self._batches]
        self._can_grow &= bool(batches and batches[-1])
        self._batches = [batch for batch in batches if batch]

    def _form(self, pending: list[Request], is_expired: bool) -> int | None:
        """Put leading requests into the last batch or a new one, and say how many. None if they must wait."""
        held = len(self._batches[-1]) if self._can_grow else 0
        count = min(len(pending), self._max_size - held)
        best = max((size - held for size in self._preferred if held < size <= held + count), default=0)
        is_full = held + count >= self._largest
        if best and not is_expired:
            count, is_full = best, not self._wait_s
        elif not (is_full or is_expired or not self._wait_s or (held and held not in self._preferred)):
            return None
        if held:
            self._batches[-1] += pending[:count]
        else:
            self._batches.append(pending[:count])
        self._can_grow = not is_full
        return count
