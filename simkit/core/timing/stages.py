"""A batch's way through pipeline stages. Each starts it once both are free."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

from simkit.core.clock import HORIZON, past_horizon
from simkit.core.state import record as log
from simkit.core.state.plan import Plan
from simkit.core.state.stretch import Stretch, Term
from simkit.core.timing.faults import Faults
from simkit.core.timing.timer import Timer

_WHOLE = 720_720 * 1024  # divisible by any likely number of stages


class StageTimer(Timer):
    """`shares` has each stage's part of a step's time."""

    def __init__(self, faults: Faults, is_async: bool, shares: Sequence[float]) -> None:
        super().__init__(faults, is_async)
        self._edges = [round(edge / sum(shares) * _WHOLE) for edge in accumulate(shares, initial=0.0)]
        self.num_stages = len(shares)
        self._free_at = [0] * (len(shares) - 1)  # each stage after the first

    def pass_through(self, plan: Plan, start: int) -> tuple[Stretch, int]:
        """The plan's time in the first stage, and when it leaves the last."""
        pricer = self.faults.pricer
        gpu = pricer.price(plan.chunks, plan.decode_seqs, plan.kv_tokens, plan.window_tokens)
        first, *later = (b - a for a, b in pairwise(gpu * edge // _WHOLE for edge in self._edges))
        host = pricer.host[len(plan.chunks) + plan.decode_seqs]
        unhidden = max(host - first, 0) if self._lag else host
        stretch = Stretch(start, first + unhidden, 0, unhidden, 0)
        time = stretch.next_plan
        for stage, duration in enumerate(later):
            time = self._free_at[stage] = max(time, self._free_at[stage]) + duration
        if time > HORIZON:
            raise past_horizon()
        stretch.terms = [
            Term(log.LATER_STAGES, gpu - first),
            Term(log.STAGE_WAIT, time - stretch.next_plan - (gpu - first)),
        ]
        if self.faults.condition:
            stretch.condition = self.faults.condition
            stretch.terms.append(self._slowdown(plan, gpu, 0))
        return stretch, time
