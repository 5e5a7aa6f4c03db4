"""The memory that SGLang's admission sets aside for the output of running requests."""

from collections.abc import Sequence
from math import ceil

from simkit.core.schedule.step import Step
from simkit.core.state.request import Request
from simkit.policies.parts import UNLIMITED

_CLIP = 4096
_START_RATIO = 0.7
_FLOOR_FACTOR = 0.14
_DECAY_STEPS = 600
_RETRACT_DECODE_STEPS = 20
_ROUNDING = 1e-6


class OutputReserve:
    """Each request's remaining output limit, times `new_token_ratio`.

    The ratio is a function of the decode index, so it needs no call for the steps that are leapt.
    """

    __slots__ = (
        "_counted",
        "_decay",
        "_floor",
        "_largest",
        "_outlook",
        "_since",
        "_start",
        "_total",
        "_value",
    )

    def __init__(self, conservativeness: float) -> None:
        self._start = self._value = min(_START_RATIO * conservativeness, 1.0)
        self._floor = self._start * _FLOOR_FACTOR
        self._decay = (self._start - self._floor) / _DECAY_STEPS
        self._since = 0  # the decode index at which the ratio was `_value`
        self._largest = 0  # of the limits seen, clipped
        self._outlook = (0.0, 0.0)  # the reserve at the last refusal, and the most that a step lowers it
        self.open_admission()

    def open_admission(self) -> None:
        """Until the next call, the running list only grows, so each of its requests is counted once."""
        self._counted = self._total = 0

    def reset(self, step: Step) -> None:
        self._value, self._since = self._start, step.decode_index

    def skip_step(self) -> None:
        """This step's decodes do not lower the ratio."""
        self._since += 1

    def estimate(self, step: Step) -> None:
        """After a retraction, go by how far the survivors have come."""
        generated = sum(request.generated_tokens + _RETRACT_DECODE_STEPS for request in step.running)
        limits = sum(request.max_tokens for request in step.running)
        self._value = min(generated / (limits + 1), 1.0)
        self._since = step.decode_index + bool(step.num_decoding)

    def has_room(self, step: Step, request: Request, admitted: Sequence[Request]) -> bool:
        """Whether the request fits with its output limit. Those `admitted` in this step count in full."""
        self._largest = max(self._largest, _remaining(request))
        if not step.running:
            # SGLang cuts an output limit to what the pool holds.
            return step.fits(request)
        if _fits(step, request, len(step.running) * self._largest):
            return True
        # A workload pins all its lengths or none.
        ratio, decay = (1.0, 0.0) if request.is_length_pinned else self._ratio(step)
        remaining = self._count(step.running)
        reserve = ratio * remaining + (1 - ratio) * sum(map(_remaining, admitted))
        self._outlook = (reserve, decay * remaining + ratio * step.num_decoding)
        return _fits(step, request, reserve)

    def steps_without_room(self, step: Step, request: Request) -> int:
        """Decode steps, this one included, for which the request just refused is sure to be refused."""
        reserve, fall = self._outlook
        steps, horizon = 1, 3
        while not _fits(step, request, reserve - horizon * fall):
            if reserve <= horizon * fall or not fall:
                return UNLIMITED
            steps, horizon = horizon + 1, 4 * horizon
        return steps

    def _count(self, running: Sequence[Request]) -> int:
        """What is left of their output limits, each clipped."""
        limits = [other.prompt_tokens + other.max_tokens - other.length for other in running[self._counted :]]
        self._total += sum(limits) if self._largest < _CLIP else sum(min(limit, _CLIP) for limit in limits)
        self._counted = len(running)
        return self._total

    def _ratio(self, step: Step) -> tuple[float, float]:
        """Now, and the most that it falls in a step."""
        steps = step.decode_index - self._since
        ratio = max(self._value - self._decay * steps, self._floor) if steps > 0 else self._value
        return ratio, self._decay if ratio > self._floor else 0.0


def _remaining(request: Request) -> int:
    return min(request.max_tokens - request.generated_tokens, _CLIP)


def _fits(step: Step, request: Request, reserve: float) -> bool:
    pages = ceil(max(reserve - _ROUNDING, 0) / step.block_size)
    return step.fits(request, request.length + _remaining(request), pages * step.blocks_for(1))
