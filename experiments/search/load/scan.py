"""Finds the highest load that passes.

Latency is not monotone in load: a static batch fills slowly when requests are few, so the loads that pass
may be a narrow window. The scan therefore comes down a geometric grid from overload, looks into each dip on
the way, and bisects only above the first load that passes.
"""

import math
from collections.abc import Iterator
from itertools import chain, repeat

from simkit.experiments.search.load.curve import Curve, Probe
from simkit.workloads.limits import MAX_SECONDS

PRECISION = 1.02
MARGIN = 1.05
"""This much more than the load found is known to fail."""

_GRID = (1.25, 1.25, 1.25, 1.5, 2, 2)
"""The first steps down from overload. They are finest where the answer usually is."""
_WIDEST_STEP = 4
_ROUNDING = 1.005
"""Loads have three digits, so halving a bracket of 4% may leave a little over 2%."""
_DEPTH = 1e4
"""The scan ends this far below overload, where requests no longer meet."""
_LEAST_RATE = 1e-6
_MAX_DOUBLINGS = 20


def scan(curve: Curve, is_thorough: bool = True) -> None:
    """Probe until `curve.best` is the answer. Unless thorough, give up once lower loads only do worse."""
    for load in _descent(curve, _ceiling(curve)):
        probe = curve.at(load)
        if not probe.passes and (higher := curve.above(probe)):
            _explore_dip(curve, higher)
        if curve.best is not None:
            return settle(curve)
        if not is_thorough and _is_hopeless(curve, probe):
            break
    return None


def settle(curve: Curve) -> None:
    """From a load that passes, climb to the edge."""
    stride = MARGIN
    while (low := curve.best) is not None and not low.is_burst:
        if (high := curve.above(low)) is None:
            curve.at(curve.raised(low.load, stride))
            stride = min(stride**3, _WIDEST_STEP)
        elif (middle := _between(curve, low, high)) is not None:
            curve.at(middle)
        # The edge can be ragged, so the margin is simulated and not inferred.
        elif not curve.at(math.ceil(low.load * MARGIN) if curve.is_closed else low.load * MARGIN).passes:
            return


def close_in(curve: Curve, guess: float) -> bool:
    """Find the edge near a guess, in few probes. False if no load below the guess passes."""
    is_found = bracket(curve, guess)
    while (low := curve.best) and (high := curve.above(low)) and (middle := _between(curve, low, high)):
        curve.at(middle)
    return is_found


def bracket(curve: Curve, guess: float) -> bool:
    """Step away from a guess, ever further, until a load passes and a higher one does not."""
    stride, floor = PRECISION**2, lightest_load(curve, guess)
    curve.at(curve.rounded(guess))
    while (best := curve.best) is None or not (best.is_burst or curve.above(best)):
        lowest = curve.probes[0].load
        if best is not None:
            curve.at(curve.raised(best.load, stride))
        elif lowest <= floor:
            return False
        else:
            curve.at(max(min(curve.rounded(lowest / stride), lowest - curve.is_closed), floor))
        stride = min(stride**2, _WIDEST_STEP)
    return True


def lightest_load(curve: Curve, load: float) -> float:
    """As far below a load as is worth going, and as the simulator's clock can last."""
    if curve.is_closed:
        return 1
    return curve.rounded(max(load / _DEPTH, 2 * curve.run.num_requests / MAX_SECONDS, _LEAST_RATE))


def _ceiling(curve: Curve) -> float:
    """A load not worth exceeding: it overloads, loses requests, or makes the workload a burst."""
    if curve.is_closed:
        return curve.run.num_requests
    load = curve.rounded(1.2 * (curve.saturated_rate() or 1))
    for _ in range(_MAX_DOUBLINGS):
        if not curve.at(load).keeps_up:
            break
        load = curve.raised(load, 2)
    return load


def _descent(curve: Curve, load: float) -> Iterator[float]:
    floor = lightest_load(curve, load)
    for step in repeat(2) if curve.is_closed else chain(_GRID, repeat(_WIDEST_STEP)):
        yield load
        if load <= floor:
            return
        load = curve.rounded(load / step) if load / step >= 1.5 * floor else floor


def _explore_dip(curve: Curve, dip: Probe) -> None:
    """If a probe does better than both its neighbours, a window may lie beside it."""
    while curve.best is None and (low := curve.below(dip)) and (high := curve.above(dip)):
        # The wait for a batch to fill goes as 1 / load, which bounds what the bracket can gain.
        if dip.excess * 1.01 >= min(low.excess, high.excess) or dip.excess > high.load / low.load:
            return
        loads = [load for pair in ((dip, high), (low, dip)) if (load := _between(curve, *pair))]
        if not loads:
            return
        dip = min([dip, *map(curve.at, loads)], key=lambda probe: probe.excess)


def _between(curve: Curve, low: Probe, high: Probe) -> float | None:
    middle = curve.rounded(math.sqrt(low.load * high.load))
    return middle if high.load > low.load * PRECISION * _ROUNDING and low.load < middle < high.load else None


def _is_hopeless(curve: Curve, probe: Probe) -> bool:
    if probe.is_overloaded or probe.is_burst:
        return False
    is_empty = any(probe.figures[miss.column] is None for miss in probe.misses)
    return is_empty or probe.excess > 3 * curve.closest.excess
