"""TensorRT-LLM's balancing of attention ranks. A step waits for its slowest rank, so prompts run together."""

from collections.abc import Sequence

from simkit.core.schedule.step_view import StepView


class RankBalance:
    """While all ranks decode, prompts wait until each rank has one and then for more, or until a timeout."""

    def __init__(self, timeout_iters: int, batching_wait_iters: int, seats: int) -> None:
        self._timeout, self._batching, self._seats = max(timeout_iters, 1), batching_wait_iters, seats
        self._num_waits = self._num_batching_waits = 0
        self._counted: int | None = None  # steps counted so far, if all ranks decoded in the last plan

    def __call__(self, ranks: Sequence[StepView]) -> bool:
        if not all(rank.num_decoding for rank in ranks):
            self._num_waits, self._counted = 0, None
            return False
        if self._counted is not None:
            # The engine's count runs on, and starts again, while no prompt waits. Such steps are leapt.
            self._num_waits = (self._num_waits + ranks[0].index - self._counted) % self._timeout
        self._counted = ranks[0].index + 1
        if all(map(self._has_prompt, ranks)):
            self._num_waits = 0
            self._num_batching_waits = (self._num_batching_waits + 1) % (self._batching + 1)
            return self._num_batching_waits > 0
        self._num_waits = (self._num_waits + 1) % self._timeout
        return self._num_waits > 0

    def _has_prompt(self, rank: StepView) -> bool:
        head = rank.waiting.head
        return bool(rank.prefilling) or (
            head is not None and len(rank.running) < self._seats and rank.fits(head)
        )
