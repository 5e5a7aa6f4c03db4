"""Whether the queue diverges, so that a run's latencies depend on how long it lasted."""

import math

import numpy as np

from simkit.core.analysis.arrays import Array

_SAMPLES = 400


def is_overloaded(arrival: Array, admission: Array, finish: Array, life: float) -> bool | None:
    """True if, throughout the last tenth of the arrivals' span, either

    - more requests are in the system than in the middle of it, beyond noise and any rise in the rate, or
    - a queue stands that is long, and much longer than in the first quarter.

    `life` is how long a typical request runs when steps are at their fastest.
    Looking at the lowest level of that tenth is what lets a burst that drains pass.
    """
    if len(arrival) < 2 or arrival.min() == arrival.max():
        return None
    times = np.linspace(arrival.min(), arrival.max(), _SAMPLES + 1)[1:]
    arrived, admitted, finished = (
        np.searchsorted(np.sort(column), times, "right") for column in (arrival, admission, finish)
    )
    early, middle, late = (
        slice(0, _SAMPLES // 4),
        slice(_SAMPLES * 2 // 5, _SAMPLES * 3 // 5),
        slice(-_SAMPLES // 10, None),
    )

    present, queued = arrived - finished, arrived - admitted
    per_sample = np.diff(arrived, prepend=0)
    before, after = max(per_sample[middle].sum(), 1), per_sample[_SAMPLES * 4 // 5 :].sum()
    level = present[middle].mean() * (after / before if after > before + 2 * math.sqrt(2 * before) else 1)
    noise = max(2 * math.sqrt(level) + 4, len(arrival) / 200)
    # While arrivals last only a few requests' lives, an engine with room to spare is still filling up.
    is_steady_rise = (np.diff(present.reshape(5, -1).mean(axis=1)) > 0).all()
    margin = 1.0 if is_steady_rise else 1.1
    is_growing = np.ptp(arrival) > 3 * life and present[late].min() > margin * level + noise
    is_standing = queued[late].min() > max(2 * queued[early].mean(), len(arrival) / 50, 12)
    return bool(is_growing or is_standing)
