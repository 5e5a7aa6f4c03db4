"""Whether the queue diverges, so that a run's latencies depend on how long it lasted."""

import math

import numpy as np

from simkit.core.analysis.arrays import Array

_SAMPLES = 400


def is_overloaded(arrival: Array, admission: Array, finish: Array) -> bool | None:
    """True if, throughout the last tenth of the arrivals' span, either

    - more requests are in the system than in the middle of it, beyond noise and any rise in the rate, or
    - a queue stands that is long, and much longer than in the first quarter.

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
    rates = np.diff(arrived, prepend=0)
    level = present[middle].mean() * max(
        1.0, rates[_SAMPLES * 4 // 5 :].mean() / max(rates[middle].mean(), 1e-9)
    )
    noise = max(3 * math.sqrt(level) + 3, len(arrival) / 200)
    is_growing = present[late].min() > 1.15 * level + noise
    is_standing = queued[late].min() > max(2 * queued[early].mean(), len(arrival) / 50, 12)
    return bool(is_growing or is_standing)
