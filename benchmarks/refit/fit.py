"""Fits the constants to the points' mean TTFT and TPOT, by repricing the sketches of their runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from benchmarks.refit.points import Point
from benchmarks.refit.steps import Floats, Sketch, Step
from simkit.core.clock import PS_PER_S
from simkit.core.timing.pricing import Pricer
from simkit.cost_models.fitted.constants import CONSTANTS
from simkit.cost_models.profile import Profiled

PRIORS = np.array([constant.prior for constant in CONSTANTS.values()], float)
_SPREADS = np.array([constant.spread for constant in CONSTANTS.values()], float)
_BOUNDS = np.array([constant.bounds for constant in CONSTANTS.values()]).T

_TTFT_WEIGHT = 0.4
"""Two measurements of one point differ three times as much in TTFT as in TPOT."""
_NOISE = 0.03
"""Larger errors count by their size, not its square, so that one odd family moves little."""
_PRIOR_WEIGHT = 0.15
_PROBE = 0.05


def named(values: Floats) -> dict[str, float]:
    return {name: float(f"{value:.3g}") for name, value in zip(CONSTANTS, values, strict=True)}


def weights(points: Sequence[Point]) -> Floats:
    """For TTFT and TPOT. A family's points share their faults, so together they count as their root."""
    sizes = Counter(point.family for point in points)
    return np.array(
        [
            np.array([_TTFT_WEIGHT * point.is_whole, 1]) * point.trust / np.sqrt(max(sizes[point.family], 8))
            for point in points
        ]
    )


def priced(sketches: Sequence[Sketch], values: Floats) -> list[tuple[Floats, float]]:
    """For each sketch, the seconds of its steps and of its front end."""
    costs = Profiled(constants=dict(zip(CONSTANTS, values.tolist(), strict=True)))
    pricer_of = cache(lambda deployment: Pricer(costs.bind(deployment)))
    found = []
    for sketch in sketches:
        pricer = pricer_of(sketch.deployment)
        front_end = pricer.costs.front_end()
        front_end_s = front_end.latency_ms / 1e3 + front_end.prompt_token_us * sketch.prompt_tokens / 1e6
        found.append((np.array([_step_s(pricer, sketch, step) for step in sketch.steps]), front_end_s))
    return found


def _step_s(pricer: Pricer, sketch: Sketch, step: Step) -> float:
    chunks = [(None, step.chunk_tokens, step.chunk_context)] * step.num_chunks
    decodes = step.decode_seqs * (1 + sketch.deployment.num_drafts)
    gpu = pricer.price(chunks, decodes, step.kv_tokens, step.window_tokens)
    host = pricer.host[step.num_chunks + step.decode_seqs]
    return (max(gpu, host) if sketch.is_async else gpu + host) / PS_PER_S


@dataclass(frozen=True)
class Line:
    """The logarithms of simulated over measured means at some constants, and their slopes there."""

    values: Floats
    errors: Floats
    slopes: Floats
    """Per spread of each constant."""

    def best(self, weights: Floats) -> Floats:
        """The constants with the least weighted absolute error, if the slopes held."""
        errors, slopes = self.errors.ravel(), self.slopes.reshape(-1, len(PRIORS))
        away, move = (self.values - PRIORS) / _SPREADS, np.zeros(len(PRIORS))
        for _ in range(30):
            weighted = slopes.T * (weights.ravel() / np.hypot(errors + slopes @ move, _NOISE))
            system = weighted @ slopes + _PRIOR_WEIGHT * np.eye(len(PRIORS))
            move = -np.linalg.solve(system, weighted @ errors + _PRIOR_WEIGHT * away)
        return np.clip(self.values + move * _SPREADS, *_BOUNDS)


class Surrogate:
    """`sketches` are of the points' runs under the constants `values`."""

    def __init__(self, points: Sequence[Point], sketches: Sequence[Sketch], values: Floats) -> None:
        self._sketches, self._before = sketches, priced(sketches, values)
        self._measured_s = np.array([(point.ttft_ms, point.tpot_ms) for point in points]) / 1e3

    def errors(self, values: Floats) -> Floats:
        means_s = [
            sketch.means_s + (steps_s / old_steps_s - 1) @ sketch.parts_s + [front_s - old_front_s, 0]
            for sketch, (old_steps_s, old_front_s), (steps_s, front_s) in zip(
                self._sketches, self._before, priced(self._sketches, values), strict=True
            )
        ]
        return np.log(means_s / self._measured_s)

    def line(self, values: Floats) -> Line:
        errors = self.errors(values)
        slopes = [(self.errors(values + step) - errors) / _PROBE for step in np.diag(_PROBE * _SPREADS)]
        return Line(values, errors, np.stack(slopes, axis=-1))
