"""Whether the server falls ever further behind, so that a run's latencies depend on how long it lasted.

Two tests are made at the last arrival, each with a false-alarm rate of 0.5%. Both measure the backlog against
the chance variation of the arriving work, which is estimated by batch means.
"""

import math
from enum import Enum, auto
from statistics import NormalDist

import numpy as np

from simkit.core.analysis.demand import Demand

OVERLOADED_NOTE = (
    "Overloaded: the backlog keeps growing, so these latencies depend on how long the run lasts."
)
TOO_SHORT_NOTE = (
    "This run is too short to tell whether the server keeps up: much work is left at the last arrival. "
    "A longer one may show worse latencies. Raise workload.num_requests, or workload.repeat."
)

_FALSE_ALARMS = 0.005
_NORMAL = NormalDist()
_NUM_BATCHES = 50
_WIDEST_MARGIN = 0.1
_TELLING_SHARE = 1 / 11
"""Of all requests, those that a load a tenth past saturation leaves unfinished."""
_FEWEST_FOR_A_RATE = 30
"""Fewer requests are an example to follow by hand, which claims no steady state, unless they are swamped."""
_FEWEST_ARRIVALS = 5
_SWAMPED_WAIT = 5
"""In spans of the arrivals. One server at ten times its capacity keeps the median request about so long."""


class Verdict(Enum):
    STEADY = auto()
    OVERLOADED = auto()
    TOO_SHORT = auto()
    NO_RATE = auto()
    """A closed loop, or a single burst."""

    @property
    def is_overloaded(self) -> bool | None:
        # Programs branch on this for any stream, so a run too short to tell is false, with a note.
        return None if self is Verdict.NO_RATE else self is Verdict.OVERLOADED


def judge(demand: Demand) -> Verdict:
    start, end = float(demand.asked.min()), float(demand.asked.max())
    if start == end:
        return Verdict.NO_RATE
    middle, count = (start + end) / 2, len(demand.asked)
    batches = np.histogram(demand.asked, _NUM_BATCHES, (start, end), weights=demand.work)[0]
    # From successive differences, so that a slow swell of the rate does not count as chance.
    noise = math.sqrt(np.mean(np.diff(batches) ** 2) / 2 * _NUM_BATCHES + 1)
    # Requests that are admitted together have to gather first, at any load.
    late = demand.admitted[(demand.admitted > middle) & (demand.admitted < demand.finished)]
    gathering = int(np.unique(late, return_counts=True)[1].max(initial=0))

    queue = demand.queued(end)
    if queue > demand.queued(middle) and _chance_of_queue(queue - gathering, count, noise) < _FALSE_ALARMS:
        return Verdict.OVERLOADED
    growth = demand.owed(end) - demand.owed(middle) - gathering
    growth -= _NORMAL.inv_cdf(1 - _FALSE_ALARMS) * noise / math.sqrt(2)
    if growth > 0 and growth > _filling(demand, start, middle, end):
        return Verdict.OVERLOADED
    delayed = np.count_nonzero((demand.finished > end) & (demand.finished_at_pace(1) <= end))
    is_behind = count >= _FEWEST_FOR_A_RATE and delayed - gathering > _TELLING_SHARE * count
    return Verdict.TOO_SHORT if is_behind or _is_swamped(demand, end - start) else Verdict.STEADY


def _is_swamped(demand: Demand, span: float) -> bool:
    """Whether most requests wait for their first token far longer than all of them take to arrive."""
    num_late = np.count_nonzero(demand.first_token - demand.sent > _SWAMPED_WAIT * span)
    return bool(2 * num_late > len(demand.sent)) and len(np.unique(demand.asked)) >= _FEWEST_ARRIVALS


def _chance_of_queue(queue: float, count: int, noise: float) -> float:
    """That a server with a small margin to spare ends with this queue: the tail of reflected Brownian motion.

    See Harrison, Brownian Motion and Stochastic Flow Systems, section 1.8. A longer run resolves less margin.
    """
    if queue <= 0:
        return 1.0
    level, drift = queue / noise, min(_WIDEST_MARGIN * count / noise, 2.5)
    return _NORMAL.cdf(-level - drift) + math.exp(-2 * level * drift) * _NORMAL.cdf(drift - level)


def _filling(demand: Demand, start: float, middle: float, end: float) -> float:
    """What the backlog would have gained in the second half, had tokens kept their pace of the middle."""
    owed = demand.owed(middle)
    # A slowdown that stretches requests over half the run is no part of filling up.
    low, high = 1.0, max((middle - start) / (float(demand.fastest_life.mean()) or math.inf), 1.0)
    for _ in range(12):
        slowdown = math.sqrt(low * high)
        low, high = (slowdown, high) if demand.owed_at_pace(middle, slowdown) < owed else (low, slowdown)
    return demand.owed_at_pace(end, low) - demand.owed_at_pace(middle, low)
