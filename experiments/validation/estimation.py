"""Estimates a server's speed from measured runs, and how well they settle it.

The unknowns are a scale on every time of a step, the host's overhead in a step, and the front end. The fit is
generalised least squares on the logarithms of simulated over measured figures.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag, solve_triangular
from scipy.optimize import brentq, lsq_linear

from simkit.core.workload import Floats

SCALE, HOST, LATENCY, PER_TOKEN = range(4)
"""Places in a point: the scale's logarithm, milliseconds added to a step, and the front end's two figures."""

_PLAUSIBLE = np.array([1.0, 2.0, 50.0, 4.0])
"""How far each unknown may well be from its default, before any measurement."""
_PROBES = np.array([0.03, 0.6, 15.0, 4.0])
"""Wide enough to see past the jumps of a discrete schedule."""
_EVIDENCE = {HOST: 3.0, LATENCY: 1.5, PER_TOKEN: 3.0}
"""An unknown leaves its default only if that lowers the sum of squares by this much."""
_RUN_ERROR = 0.012
"""All steps of one run may be this much slower than those of another."""
_OUTLIER = 3.0
_ROUNDS = 4


@dataclass(frozen=True)
class Evidence:
    """What one run shows."""

    misses: Callable[[Floats], Floats]
    """At a point, the logarithm of simulated over measured, for each figure."""
    alternatives: Callable[[Floats], Sequence[Floats]]
    """The same under other traffic that the run may have had. Empty if its traffic is known."""
    errors: Floats
    """How closely a right model would match each figure."""
    is_pace: NDArray[np.bool_]
    """Which figures tell the time of a step most directly."""


@dataclass(frozen=True)
class Estimate:
    point: Floats
    low: Floats
    high: Floats
    """The range of each unknown that the runs allow, at about 95%, whatever the others are."""
    misfit: float
    """The mean square of the misses, in units of their errors. About 1 or less for a good fit."""


def match_pace(runs: Sequence[Evidence], point: Floats, rounds: int = 6) -> Floats:
    """The point with its scale set so that tokens come as fast as measured, in the median run."""
    point, slope, last = point.copy(), 1.3, None
    for _ in range(rounds):
        miss = float(np.median([run.misses(point)[run.is_pace].mean() for run in runs]))
        if abs(miss) < 0.005:
            break
        if last is not None:
            slope = np.clip((miss - last[1]) / (point[SCALE] - last[0]), 0.7, 6)
        last = point[SCALE], miss
        point[SCALE] -= np.clip(miss / slope, -1, 1)
    return point


def estimate(runs: Sequence[Evidence], default: Floats, least: Floats, free: Sequence[int]) -> Estimate:
    """`free` are the unknowns besides the scale that may leave `default`, down to `least`."""
    point = match_pace(runs, default)
    offsets, scatter = zip(*(_traffic_effect(run, point) for run in runs), strict=True)
    ends = np.cumsum([len(run.errors) for run in runs])[:-1]

    def misses(point: Floats) -> Floats:
        return np.concatenate([run.misses(point) + offset for run, offset in zip(runs, offsets, strict=True)])

    for _ in range(_ROUNDS):
        slopes = _slopes(misses, point, free)
        blocks = [
            np.diag(run.errors**2) + own + _RUN_ERROR**2 * np.outer(slope, slope)
            for run, own, slope in zip(runs, scatter, np.split(slopes[:, SCALE], ends), strict=True)
        ]
        model = _Linear(point, misses(point), slopes, block_diag(*blocks), default, least, free)
        target = model.simplest()
        steps = (point + (target - point) * share for share in (1, 0.5, 0.25))
        better = next(
            (each for each in steps if model.loss(each, misses(each)) <= model.loss(point, misses(point))),
            point,
        )
        is_settled = (np.abs(better - point) < _PROBES / 20).all()
        point = better
        if is_settled:
            break
    return Estimate(point, *model.ranges(point), model.misfit(misses(point)))


def _traffic_effect(run: Evidence, point: Floats) -> tuple[Floats, Floats]:
    """The mean and the covariance of what unknown lengths and times add to a run's misses."""
    size = len(run.errors)
    if len(others := run.alternatives(point)) < 3:
        return np.zeros(size), np.zeros((size, size))
    return np.mean(others, axis=0) - run.misses(point), np.cov(others, rowvar=False).reshape(size, size)


def _slopes(misses: Callable[[Floats], Floats], point: Floats, free: Sequence[int]) -> Floats:
    steps, here = np.diag(_PROBES), misses(point)
    slopes = np.zeros((len(here), len(point)))
    slopes[:, SCALE] = (misses(point + steps[SCALE]) - misses(point - steps[SCALE])) / (2 * _PROBES[SCALE])
    for unknown in free:  # These add to a time, so the time is linear in them, and its logarithm is not.
        slopes[:, unknown] = (
            np.expm1(np.clip(misses(point + steps[unknown]) - here, -3, 3)) / _PROBES[unknown]
        )
    return slopes


class _Linear:
    """The problem as it looks from one point."""

    def __init__(
        self,
        point: Floats,
        misses: Floats,
        slopes: Floats,
        covariance: Floats,
        default: Floats,
        least: Floats,
        free: Sequence[int],
    ) -> None:
        self._default, self._least, self._free = default, least, tuple(free)
        self._slopes, self._at_default = slopes, misses + slopes @ (default - point)
        self._errors = np.sqrt(np.diag(covariance))
        self._root = self._plain_root = np.linalg.cholesky(covariance)
        # A figure that no point explains has a fault of its own, and must not bend the rest.
        for _ in range(8):
            left = self._predict(self._solve(self._free))
            excess = np.maximum((left / _OUTLIER) ** 2 / self._errors**2 - 1, 0)
            self._root = np.linalg.cholesky(covariance + np.diag(_OUTLIER**2 * excess * self._errors**2))

    def simplest(self) -> Floats:
        """The best point that moves no more unknowns than the runs call for."""
        subsets = [each for size in range(len(self._free) + 1) for each in combinations(self._free, size)]
        return min(map(self._solve, subsets), key=lambda point: self.loss(point, self._predict(point)))

    def loss(self, point: Floats, misses: Floats) -> float:
        charges = sum(cost for unknown, cost in _EVIDENCE.items() if point[unknown] != self._default[unknown])
        return self._squares(point, misses) + charges

    def misfit(self, misses: Floats) -> float:
        return float((solve_triangular(self._plain_root, misses, lower=True) ** 2).mean())

    def ranges(self, point: Floats) -> tuple[Floats, Floats]:
        """How far each unknown can go, with the others free to make up for it, before the fit suffers."""
        best = self._solve(self._free)
        floor = self._squares(best, self._predict(best))
        # Figures that disagree are less sure than was assumed.
        allowed = floor + 4 * max(floor / max(len(self._slopes) - 1, 1), 1)

        def excess(value: float, unknown: int) -> float:
            other = self._solve(self._free, (unknown, value))
            return self._squares(other, self._predict(other)) - allowed

        low, high = point.copy(), point.copy()
        for unknown in (SCALE, *self._free):
            far = np.sqrt(allowed + 1) * _PLAUSIBLE[unknown]
            bottom, top = (
                max(self._default[unknown] - far, self._least[unknown]),
                self._default[unknown] + far,
            )
            is_open = excess(bottom, unknown) <= 0
            low[unknown] = bottom if is_open else brentq(excess, bottom, best[unknown], (unknown,))
            high[unknown] = brentq(excess, best[unknown], top, (unknown,))
        return np.minimum(low, point), np.maximum(high, point)

    def _squares(self, point: Floats, misses: Floats) -> float:
        return float((self._whiten(misses) ** 2).sum() + (((point - self._default) / _PLAUSIBLE) ** 2).sum())

    def _solve(self, subset: Sequence[int], fixed: tuple[int, float] | None = None) -> Floats:
        point, unknowns = self._default.copy(), [SCALE, *subset]
        if fixed:
            point[fixed[0]] = fixed[1]
            unknowns.remove(fixed[0])
        size = _PLAUSIBLE[unknowns]
        matrix = np.vstack([self._whiten(self._slopes[:, unknowns]) * size, np.eye(len(unknowns))])
        target = np.append(-self._whiten(self._predict(point)), np.zeros(len(unknowns)))
        least = (self._least - self._default)[unknowns] / size
        point[unknowns] += size * lsq_linear(matrix, target, (least, np.inf), method="bvls").x
        return point

    def _predict(self, point: Floats) -> Floats:
        return self._at_default + self._slopes @ (point - self._default)

    def _whiten(self, values: Floats) -> Floats:
        return np.asarray(solve_triangular(self._root, values, lower=True))
