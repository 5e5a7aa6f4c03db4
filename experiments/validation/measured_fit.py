"""Fits a profile's overhead and scale to a measured run, and tests the result on what the fit did not see."""

from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from math import log
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from numpy.typing import NDArray

from simkit.core.errors import InputError
from simkit.cost_models.profile import Profile, Profiled
from simkit.experiments.execution.meter import Meter
from simkit.experiments.validation.errors import LATENCIES, METRICS, Comparison
from simkit.experiments.validation.measured import Trial, compare

_FITTED = tuple(f"mean_{latency}_ms" for latency in LATENCIES)
_WEIGHTS = {"mean_ttft_ms": 0.3}
"""Near saturation TTFT moves several times as far as step time does, and it is the noisiest figure."""
_PROBES = (0.04, 0.5)
"""Changes of scale and of milliseconds, wide enough to see past the jumps of a discrete schedule."""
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
    costs = trials[0].run.scenario().pools[0].cost_model
    if not isinstance(costs, Profiled):
        raise InputError(
            "only a profile can be fitted. Name a GPU that has one, or one from `simkit calibrate`."
        )
    seen, unseen, split = _split(trials)
    profile = _search(costs, seen, progress)
    assert profile.overhead is not None
    note = (
        f"Fitted to {source}: kernels x {profile.scale:.3f}, {profile.overhead.launch_s * 1e3:.2f} ms a step."
    )
    before, after = compare(unseen), _compare_with(profile, costs, unseen)
    for comparison, when in ((before, "Before"), (after, "After")):
        comparison.title = f"{when} the fit, on {split}"
        if seen is unseen:
            comparison.errors = [error for error in comparison.errors if error.metric not in _FITTED]
    before.notes.clear()
    after.notes.append(note)
    if sum(map(after.mean_absolute, after.metrics)) >= sum(map(before.mean_absolute, before.metrics)):
        after.notes.append("The new profile is no better here than the old one, which you may as well keep.")
    return Fit(profile.model_copy(update={"notes": (*profile.notes, note)}), before, after)


def _search(costs: Profiled, trials: list[Trial], progress: bool) -> Profile:
    """Least squares on the logarithms of the mean latencies, over scale and milliseconds of overhead."""
    from scipy.optimize import least_squares

    start = np.array([costs.profile.scale * costs.scale, costs.launch_s() * 1e3])
    most_runs = _MAX_TRIALS * (1 + len(start)) * len(trials)
    meter = Meter(most_runs, most_runs, progress)

    @cache
    def residuals(*point: float) -> list[float]:
        errors = _compare_with(_adjusted(costs, *point), costs, trials).errors
        misses = [_WEIGHTS.get(e.metric, 1) * log(1 + e.relative) for e in errors if e.metric in _FITTED]
        if not misses:
            raise InputError(f"a fit needs one of {', '.join(_FITTED)}, and the measured run has none.")
        for _ in trials:
            meter.finish_job(1)
        return [*misses, *(_PRIOR * (np.array(point) - start) / _PROBES)]

    def at(point: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.array(residuals(*point.tolist()))

    def slopes(point: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.column_stack([(at(point + step) - at(point)) / step.sum() for step in np.diag(_PROBES)])

    with closing(meter):
        best = least_squares(
            at,
            start,
            jac=slopes,
            bounds=([1e-3, 0], np.inf),
            method="dogbox",
            x_scale=[1, 25],
            loss="soft_l1",
            f_scale=0.1,
            ftol=0.01,
            max_nfev=_MAX_TRIALS,
        )
    return _adjusted(costs, *best.x.tolist())


def _compare_with(profile: Profile, costs: Profiled, trials: list[Trial]) -> Comparison:
    """Through a file, so that what is tested is exactly what will be saved."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "fitted.json")
        profile.save(path)
        settings = {
            "cost_model": {"kind": "profile", "path": str(path), "enforce_eager": costs.enforce_eager}
        }
        return compare([trial.with_settings(settings) for trial in trials])


def _split(trials: list[Trial]) -> tuple[list[Trial], list[Trial], str]:
    """What to fit to, what to test on, and the latter in words."""
    if len(trials) > 1:
        return trials[::2], trials[1::2], "every second run, which it did not see"
    (trial,) = trials
    if trial.case.requests is not None and (half := len(trial.case.requests) // 2):
        halves = replace(trial, part=slice(half)), replace(trial, part=slice(half, None))
        return [halves[0]], [halves[1]], "the later half of the requests, which it did not see"
    if not any(trial.case.figures.get(metric) for metric in METRICS if metric not in _FITTED):
        raise InputError(
            "a fit would leave nothing to test it on. Give more runs, or times for each request."
        )
    return trials, trials, "the figures other than the mean latencies, which it saw"


def _adjusted(costs: Profiled, scale: float, launch_ms: float) -> Profile:
    """The profile with the experiment's own options folded in, since the new one will stand without them."""
    overhead = costs.overhead
    changes = {
        "launch_s": round(launch_ms / 1e3, 7),
        "host_s": overhead.host_s.scaled(y=costs.scale),
        "rank_wait_s": overhead.rank_wait_s * costs.scale,
        "eager_kernel_s": overhead.eager_kernel_s * costs.scale,
    }
    update = {"scale": round(scale, 4), "overhead": overhead.model_copy(update=changes)}
    return costs.profile.model_copy(update=update)
