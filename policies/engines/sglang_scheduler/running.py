"""SGLang's running list: the requests past their prompt, and the memory that their output will need."""

from array import array
from bisect import bisect_left, bisect_right
from typing import Final

import numpy as np

from simkit.core.schedule.step import Step
from simkit.core.state.request import Request
from simkit.policies.engines.sglang_scheduler.settings import Settings

CLIP: Final = 4096
"""The most output that one request is expected to add."""
_ROUNDING: Final = 1e-6


class RunningList:
    """Progress counts as SGLang knows it: without the tokens of a step that still runs.

    Decoding requests gain a token a step, so each is filed under the decode index at which it reaches its
    limit, and sums need no pass over them. Where a pause or a draft has broken that, they are filed anew.
    """

    __slots__ = (
        "_base_sum", "_bases", "_clock", "_end_of", "_end_sum", "_ends", "_filed", "_settings", "has_decoded",
        "in_flight", "places",
    )  # fmt: skip

    def __init__(self, settings: Settings) -> None:
        self.places: dict[int, int] = {}
        """The list's order, by id."""
        self.in_flight: dict[Request, int] = {}
        """The prompts that the running step completes, with their lengths. They are not yet filed."""
        self.has_decoded = False
        """Whether the last step held the decodes."""
        self._settings = settings
        self._clock = 0  # decode steps whose results are in
        self._clear()

    def join(self, request: Request, decode_index: int) -> None:
        if request in self._end_of:
            self.leave(request)
        base = request.length - decode_index
        end = self._end_of[request] = self._settings.limit(request) + request.prompt_tokens - base
        index = bisect_left(self._ends, end)
        self._filed.insert(index, request)
        self._ends.insert(index, end)
        self._bases.insert(index, base)
        self._end_sum += end
        self._base_sum += base

    def leave(self, request: Request) -> None:
        if (end := self._end_of.pop(request, None)) is not None:
            index = self._filed.index(request, bisect_left(self._ends, end))
            self._end_sum -= end
            self._base_sum -= self._bases[index]
            del self._filed[index], self._ends[index], self._bases[index]

    def in_order(self, step: Step) -> list[Request]:
        requests = [request for request in step.running if request not in step.prefilling]
        requests.sort(key=lambda request: self.places.get(request.id, 0))
        return requests

    def generated(self, step: Step, request: Request) -> int:
        is_behind = request in self.in_flight or (self.has_decoded and step.is_overlapped)
        return request.generated_tokens - is_behind

    def share(self, step: Step, request: Request, ratio: float) -> float:
        """What one request sets aside."""
        return min(self._settings.limit(request) - self.generated(step, request), CLIP) * ratio

    def reserve(self, step: Step, ratio: float) -> float:
        """What they all set aside. Call it before a step's first grant."""
        clock = step.decode_index
        if not self._is_current(step, clock):
            self._file_anew(step, clock)
        self._clock = clock = clock - (self.has_decoded and step.is_overlapped)
        ends, count = self._ends, len(self._filed)
        if count and ends[-1] > clock + CLIP:
            within = bisect_right(ends, clock + CLIP)
            left = sum(ends[:within]) - within * clock + (count - within) * CLIP
        else:
            left = self._end_sum - count * clock
        for request, length in self.in_flight.items():
            left += min(self._settings.limit(request) + request.prompt_tokens - length, CLIP)
        reserve = left * ratio
        if (reserve + _ROUNDING) % 1 < 2 * _ROUNDING and ratio % 1:
            # Next to a whole number, the rounding of SGLang's own sum can decide an admission.
            return sum(self.share(step, request, ratio) for request in self.in_order(step))
        return reserve

    def peak_is_below(self, step: Step, prompts: dict[Request, int], room: float) -> bool:
        """Whether requests of known length, these prompts among them, add less than this at their peak.

        Each gives its memory back when it ends, less the part of the tree that a later one holds.
        """
        clock, joining, most = self._clock, [], self._end_sum - len(self._filed) * (self._clock - 1)
        for request, length in (*self.in_flight.items(), *prompts.items()):
            if request.is_running or request in prompts:
                left = self._settings.limit(request) + request.prompt_tokens - length
                joining.append((request, left + clock, length - clock))
                most += left + 1
        if most < room:
            return True
        requests, ends, bases = self._filed.copy(), self._ends[:], self._bases[:]
        for request, end, base in joining:
            index = bisect_left(ends, end)
            requests.insert(index, request)
            ends.insert(index, end)
            bases.insert(index, base)
        returned = np.frombuffer(bases, np.int64) + clock
        if step.tree is not None and not step.tree.is_private:
            returned -= step.tree.held_by_earlier(reversed(requests))[::-1]
        added = (np.frombuffer(ends, np.int64) - (clock - 1)) * np.arange(len(ends), 0, -1)
        added[1:] -= returned[:-1].cumsum()
        return int(added.max()) < room

    def _is_current(self, step: Step, clock: int) -> bool:
        """Whether the files agree with the engine's totals. Those at their limit decode no more."""
        count, tokens = len(self._filed), self._base_sum
        if count + len(self.in_flight) + len(step.prefilling) != len(step.running):
            return False
        if count and self._ends[0] <= clock:
            num_ended = bisect_right(self._ends, clock)
            count, tokens = count - num_ended, tokens - sum(self._bases[:num_ended])
        tokens += count * clock
        for request in self.in_flight:
            if request.is_decoding:
                tokens += request.length
        return tokens == step.decoding_tokens

    def _file_anew(self, step: Step, clock: int) -> None:
        self._clear()
        for request in step.running:
            if request not in self.in_flight and request not in step.prefilling:
                self.join(request, clock)

    def _clear(self) -> None:
        self._filed: list[Request] = []  # by end
        self._ends = array("q")
        self._bases = array("q")  # lengths, less the decode index
        self._end_of: dict[Request, int] = {}
        self._end_sum = self._base_sum = 0
