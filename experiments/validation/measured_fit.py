"""Fits a profile's overhead and scale to a measured run, and tests the result on what the fit did not see."""

from dataclasses import dataclass, replace
from math import exp, log
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from simkit.core.errors import InputError
from simkit.cost_models.profile import Profile, Profiled
from simkit.experiments.validation.errors import LATENCIES, METRICS, Comparison
from simkit.experiments.validation.measured import Trial, compare

_FITTED = tuple(f"mean_{latency}_ms" for latency in LATENCIES)
_WEIGHTS = {"mean_ttft_ms": 0.3}
"""Near saturation TTFT moves several times as far as step time does, and it is the noisiest figure."""
_PROBES = (0.04, 0.5)
"""Changes of log scale and of milliseconds, wide enough to see past the jumps of a discrete schedule."""
_PRIOR = 0.002
"""The cost of moving by one probe. It decides only where one run cannot tell overhead from scale."""
_MAX_TRIALS = 6


@dataclass(frozen=True)
class Fit:
    profile: Profile
    before: Comparison
    after: Comparison
    """Both on the data that was not fitted."""


def fit_to_measured(trials: list[Trial], source: str, progress: bool = False) -> Fit:
    from scipy.optimize import approx_fprime, least_squares

    costs = trials[0].run.scenario().pools[0].cost_model
    if not isinstance(costs, Profiled):
        raise InputError(
            "only a profile can be fitted. Name a GPU that has one, or one from `simkit calibrate`."
        )
    seen, unseen, split = _split(trials)
    start = np.array([log(costs.profile.scale * costs.scale), costs.launch_s() * 1e3])
    known: dict[bytes, NDArray[np.float64]] = {}
    with TemporaryDirectory() as folder:
        path = Path(folder) / "fitted.json"
        settings = {
            "cost_model": {"kind": "profile", "path": str(path), "enforce_eager": costs.enforce_eager}
        }

        def compared(point: NDArray[np.float64], trials: list[Trial]) -> Comparison:
            _adjusted(costs, point).save(path)
            return compare([trial.with_settings(settings) for trial in trials], progress=progress)

        def residuals(point: NDArray[np.float64]) -> NDArray[np.float64]:
            if point.tobytes() not in known:
                errors = [error for error in compared(point, seen).errors if error.metric in _FITTED]
                if not errors:
                    raise InputError(f"a fit needs one of {', '.join(_FITTED)}, and {source} has none.")
                misses = [_WEIGHTS.get(error.metric, 1) * log(1 + error.relative) for error in errors]
                known[point.tobytes()] = np.array([*misses, *(_PRIOR * (point - start) / _PROBES)])
            return known[point.tobytes()]

        best = least_squares(
            residuals,
            start,
            jac=lambda point: approx_fprime(point, residuals, np.array(_PROBES)),
            bounds=([-np.inf, 0], np.inf),
            method="dogbox",
            x_scale=[1, 25],
            loss="soft_l1",
            f_scale=0.1,
            ftol=0.01,
            max_nfev=_MAX_TRIALS,
        ).x
        before, after = compare(unseen, progress=progress), compared(best, unseen)
    for comparison, when in ((before, "Before"), (after, "After")):
        comparison.title = f"{when} the fit to {source}: {split}"
        if seen == unseen:
            comparison.errors = [error for error in comparison.errors if error.metric not in _FITTED]
    profile = _adjusted(costs, best)
    note = f"Fitted to {source}: kernels x {exp(best[0]):.3f}, and {best[1]:.2f} ms of overhead a step."
    after.notes.append(note)
    return Fit(profile.model_copy(update={"notes": (*profile.notes, note)}), before, after)


def _split(trials: list[Trial]) -> tuple[list[Trial], list[Trial], str]:
    """What to fit to, what to test on, and the latter in words."""
    if len(trials) > 1:
        return trials[::2], trials[1::2], "every second run, which the fit did not see"
    (trial,) = trials
    if trial.case.requests is not None and (half := len(trial.case.requests) // 2):
        halves = replace(trial, part=slice(half)), replace(trial, part=slice(half, None))
        return [halves[0]], [halves[1]], "the later half of the requests, which the fit did not see"
    if not any(trial.case.figures.get(metric) for metric in METRICS if metric not in _FITTED):
        raise InputError(
            "a fit would leave nothing to test it on. Give more runs, or times for each request."
        )
    return trials, trials, "the figures other than the mean latencies that it was fitted to"


def _adjusted(costs: Profiled, point: NDArray[np.float64]) -> Profile:
    """The profile with the experiment's own options folded in, since the new one will stand without them."""
    overhead = costs.overhead
    changes = {
        "launch_s": round(float(point[1]) / 1e3, 7),
        "host_s": overhead.host_s.scaled(y=costs.scale),
        "rank_wait_s": overhead.rank_wait_s * costs.scale,
        "eager_kernel_s": overhead.eager_kernel_s * costs.scale,
    }
    update = {"scale": round(exp(point[0]), 4), "overhead": overhead.model_copy(update=changes)}
    return costs.profile.model_copy(update=update)
