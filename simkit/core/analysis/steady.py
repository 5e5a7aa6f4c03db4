"""The part of a run in which the server is neither filling up nor draining."""

import numpy as np

from simkit.core.analysis.arrays import Array
from simkit.core.analysis.demand import Demand

_SAMPLES = 200
_FEWEST_COMPLETIONS = 10


def steady_window(demand: Demand, is_completed: Array, earliest: float) -> tuple[float, float] | None:
    """From one completion to another. None if the run has no such part.

    Draining starts when the last conversation is admitted. Filling ends when the number under way first
    reaches its later mean, and a typical one has had time to end; but by half way at the latest.
    """
    admitted, finished = _conversations(demand)
    start, end = float(admitted.min()), float(admitted.max())
    life = float(np.median(finished - admitted))
    times = np.linspace(start, end, _SAMPLES)
    running = np.searchsorted(np.sort(admitted), times, "right")
    running -= np.searchsorted(np.sort(finished), times, "right")
    full = times[min(int(np.argmax(running >= running[_SAMPLES // 2 :].mean())), _SAMPLES // 2)]
    ends = demand.finished[is_completed]
    ends = ends[(ends >= max(full, start + life, earliest)) & (ends <= end)]
    if len(ends) < _FEWEST_COMPLETIONS or ends.min() == ends.max():
        return None
    return float(ends.min()), float(ends.max())


def _conversations(demand: Demand) -> tuple[Array, Array]:
    """When each was admitted, and when it ended. A lone request is a conversation of one turn."""
    if demand.follows is None:
        return demand.admitted, demand.finished
    is_first = demand.follows < 0
    first_turn = demand.along_turns(np.where(is_first, np.arange(len(is_first)), 0)).astype(np.int64)
    finished = demand.finished.copy()
    np.maximum.at(finished, first_turn, demand.finished)
    return demand.admitted[is_first], finished[is_first]
