"""The order of a sweep's points, and the time that those still to come will take."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from math import prod
from statistics import fmean

import numpy as np

from simkit.calibration.samples import (
    AllReduce,
    Decode,
    Elementwise,
    Experts,
    Head,
    Host,
    HostCopy,
    Kernel,
    Matmul,
    Mixed,
    Prefill,
    Sampler,
)

FIRST_ROUNDS = 3
"""Every series has this many points, its ends and its middle, before any has more."""


def series(kernel: Kernel) -> Hashable:
    """Points of one series differ only in their `sizes`."""
    if isinstance(kernel, Matmul):
        return kernel.n, kernel.k, kernel.dtype
    return kernel.operation if isinstance(kernel, Elementwise) else type(kernel).__name__


def sizes(kernel: Kernel) -> tuple[float, ...]:
    """What the grid varies. The work grows about as their product."""
    match kernel:
        case Prefill(_, chunk, context, batch):
            return chunk, context + chunk, batch
        case Decode(_, batch, kv_tokens):
            return batch, kv_tokens / batch
        case Mixed(prefill, decode):
            return prefill.chunk, *sizes(decode)
        case Matmul(count) | Elementwise(_, count) | Experts(count) | Head(count):
            return (count,)
        case Sampler(count) | Host(count) | HostCopy(count) | AllReduce(count):
            return (count,)


def in_order(points: Iterable[Kernel]) -> list[Kernel]:
    """Any early part has every kernel, over the whole range of its sizes.

    Neighbours on a curve are also far apart in time, so a device that heats up does not bend it.
    """
    by_series: dict[Hashable, list[Kernel]] = defaultdict(list)
    for kernel in dict.fromkeys(points):
        by_series[series(kernel)].append(kernel)
    turns = {
        kernel: index if index < FIRST_ROUNDS else FIRST_ROUNDS + index / len(members)
        for members in by_series.values()
        for index, kernel in enumerate(_spread(members))
    }
    return sorted(turns, key=turns.__getitem__)


def _spread(members: Sequence[Kernel]) -> list[Kernel]:
    """The smallest first, and then always the one farthest from all before it."""
    places = np.log([sizes(kernel) for kernel in members])
    order = [int(places.sum(axis=1).argmin())]
    distances = np.full(len(members), np.inf)
    while len(order) < len(members):
        distances = np.minimum(distances, np.linalg.norm(places - places[order[-1]], axis=1))
        distances[order[-1]] = -1
        order.append(int(distances.argmax()))
    return [members[index] for index in order]


class Forecast:
    """A visit takes a fixed time and one that grows with its work, so those made so far bound the rest."""

    def __init__(self) -> None:
        self._seen: dict[Hashable, dict[float, float]] = defaultdict(dict)

    def add(self, kernel: Kernel, wall_s: float) -> None:
        # The least, since a first visit also pays for starting a process, compiling and allocating.
        seen, work = self._seen[series(kernel)], prod(sizes(kernel))
        seen[work] = min(wall_s, seen.get(work, wall_s))

    def seconds(self, kernels: Iterable[Kernel]) -> float:
        curves = {name: _rising(seen) for name, seen in self._seen.items()}
        usual_s = fmean([wall_s for _, walls in curves.values() for wall_s in walls] or [0.0])
        return sum(
            float(np.interp(prod(sizes(kernel)), *curves[series(kernel)]))
            if series(kernel) in curves
            else usual_s
            for kernel in kernels
        )


def _rising(seen: dict[float, float]) -> tuple[list[float], list[float]]:
    """The works in order, each with a time no longer than that of any larger one."""
    works = sorted(seen)
    return works, np.minimum.accumulate([seen[work] for work in reversed(works)])[::-1].tolist()
