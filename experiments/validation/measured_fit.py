"""Fits a profile to measured runs, says what they cannot settle, and tests it on what the fit did not see."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import count
from math import exp, inf
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from simkit.core.cost import ACCURACY
from simkit.core.errors import InputError
from simkit.core.front_end import FrontEnd
from simkit.core.scenario import Scenario
from simkit.cost_models.profile import Profile, Profiled
from simkit.experiments.execution.meter import Meter
from simkit.experiments.validation.errors import METRICS, Comparison
from simkit.experiments.validation.estimation import (
    HOST,
    LATENCY,
    PER_TOKEN,
    SCALE,
    Estimate,
    Evidence,
    estimate,
)
from simkit.experiments.validation.evidence import FITTED, costs_at, front_end_at, gather
from simkit.experiments.validation.measured import Trial, compare
from simkit.experiments.validation.pool_search import PoolSize, search_pool

_SURE_SCALE = 0.05
_SURE_HOST_MS, _SURE_FRONT_END_MS = 1.0, 10.0
_CLOSE_FIT, _DOUBTFUL_FIT, _POOR_FIT = 0.25, 2.0, 4.0
_ODD_SCALE = 1.4
"""Either way, this is the gap between two kinds of GPU, and well beyond a profile's usual error."""
_SIMULATIONS_A_RUN = 45


@dataclass(frozen=True)
class Fit:
    profile: Profile
    before: Comparison
    after: Comparison
    """Both on the data that was not fitted."""


@dataclass(frozen=True)
class _Split:
    seen: list[Trial]
    unseen: list[Trial]
    description: str
    held_out: Sequence[str] = ()
    """The only figures to test on, if the runs are the same."""


@dataclass(frozen=True)
class _Solution:
    estimate: Estimate
    pool: PoolSize | None
    """In place of the experiment's."""


def fit_to_measured(trials: list[Trial], source: str, progress: bool = False) -> Fit:
    scenario = trials[0].run.scenario()
    costs = scenario.pools[0].cost_model
    if not isinstance(costs, Profiled):
        raise InputError(
            "only a profile can be fitted. Name a GPU that has one, or one from `simkit calibrate`."
        )
    split = _split(trials)
    tested = saved = _solve(split.seen, split.held_out, progress, "the fit")
    before = compare(split.unseen, f"Before the fit, on {split.description}")
    after = _compare_with(tested, costs, split.unseen)
    after.title = f"After the fit, on {split.description}"
    if split.held_out:
        for comparison in (before, after):
            comparison.errors = [error for error in comparison.errors if error.metric in split.held_out]
    before.notes.clear()
    after.notes = [note for note in after.notes if not note.startswith(ACCURACY)]
    after.notes = list(
        dict.fromkeys([*(note for trial in trials for note in trial.case.notes), *after.notes])
    )
    if sum(map(after.mean_absolute, after.metrics)) >= sum(map(before.mean_absolute, before.metrics)):
        after.notes.append("On these figures the fit is no better than the old profile.")
    if len(split.seen) < len(trials) == 2:
        saved = _solve(trials, (), progress, "the fit to both runs")
        after.notes.append("These errors are of a fit to the first run. The saved profile is fitted to both.")
    profile = _profile_at(costs, saved.estimate)
    findings = list(_findings(saved, costs, scenario, source))
    after.notes += findings
    return Fit(profile.model_copy(update={"notes": (*profile.notes, *findings)}), before, after)


def _split(trials: list[Trial]) -> _Split:
    if len(trials) > 2:
        unseen = trials[1:-1:2]
        seen = [trial for trial in trials if not any(trial is each for each in unseen)]
        return _Split(seen, unseen, "every second run, which it did not see")
    halves = [0 if trial.case.requests is None else trial.num_finished // 2 for trial in trials]
    if all(halves):
        pairs = list(zip(trials, halves, strict=True))
        earlier = [replace(trial, part=slice(half)) for trial, half in pairs]
        later = [replace(trial, part=slice(half, None)) for trial, half in pairs]
        return _Split(earlier, later, "the later half of the requests, which it did not see")
    if len(trials) == 2:
        return _Split(trials[:1], trials[1:], "the second run, which it did not see")
    stated = [name for name in METRICS if trials[0].case.figures.get(name) and trials[0].is_sound(name)]
    held_out = [name for name in stated if name not in FITTED] or [
        n for n in stated if not n.startswith("mean")
    ]
    if not held_out:
        raise InputError(
            "a fit would leave nothing to test it on. Give more runs, or times for each request."
        )
    return _Split(trials, trials, "the figures that it did not see", held_out)


def _solve(trials: list[Trial], held_out: Sequence[str], progress: bool, task: str) -> _Solution:
    scenario = trials[0].run.scenario()
    costs = scenario.pools[0].cost_model
    front_end = scenario.front_end or costs.front_end() or FrontEnd()
    default = np.array([0, 0, front_end.latency_ms, front_end.prompt_token_us])
    least = np.array([-inf, -costs.launch_s() * 1e3, 0, 0])
    # A front end that the experiment gives beats any profile's, so it is taken as known.
    free = [HOST] if scenario.front_end else [HOST, LATENCY, PER_TOKEN]
    expected = _SIMULATIONS_A_RUN * len(trials)
    with closing(Meter(1, expected, progress, task)) as meter:
        ticks = count(1)

        def evidence(num_tokens: int | None) -> list[Evidence]:
            def tick() -> None:
                meter.show(round(expected * (1 - exp(-2 * next(ticks) / expected))))

            return [gather(trial, held_out, num_tokens, tick) for trial in trials]

        runs = evidence(None)
        own = estimate(runs, default, least, free)
        if own.misfit > _CLOSE_FIT and PER_TOKEN in free and default[PER_TOKEN]:
            # Any delay by length sorts a burst shortest first, so no slope leads to a server that does not.
            in_order = default.copy()
            in_order[PER_TOKEN] = 0
            if (other := estimate(runs, in_order, least, free)).misfit < own.misfit / 2:
                own, default = other, in_order
        if own.misfit < _DOUBTFUL_FIT or scenario.pools[0].num_blocks is None:
            return _Solution(own, None)
        others = [
            _Solution(estimate(evidence(pool.num_tokens), default, least, free), pool)
            for pool in search_pool(trials, evidence, default)
        ]
    # A pool of just some size is a stronger claim than one that is large enough.
    best = others[0] if others[0].estimate.misfit < others[-1].estimate.misfit + 1 else others[-1]
    return best if best.estimate.misfit < min(own.misfit / 4, 3 * _POOR_FIT) else _Solution(own, None)


def _findings(solution: _Solution, costs: Profiled, scenario: Scenario, source: str) -> Iterator[str]:
    found, point = solution.estimate, solution.estimate.point
    own_scale = costs.scale * costs.profile.scale
    scale, low, high = (own_scale * exp(each[SCALE]) for each in (point, found.low, found.high))
    launch_ms, front_end = costs_at(costs, point).launch_s() * 1e3, front_end_at(point)
    yield (
        f"Fitted to {source}: a scale of {scale:.3f} on the kernels ({low:.2f} to {high:.2f}), "
        f"{launch_ms:.2f} ms of host overhead a step, and a front end of {front_end.latency_ms:.1f} ms and "
        f"{front_end.prompt_token_us:.2g} µs a prompt token."
    )
    if max(scale, 1 / scale) > _ODD_SCALE:
        origin = costs.profile.origin
        yield (
            f"The GPU may be the wrong one: the server's kernels take {scale:.2g} times as long as the "
            f"{origin.gpu or origin.device}'s. Check hardware, the parallel sizes, the model and its data "
            "types, and fit again."
        )
    if pool := solution.pool:
        yield (
            "The KV pool looks wrong: no speed explains the runs with its "
            f"{scenario.pools[0].kv_capacity_tokens:,} tokens, and "
            f"{'at least' if pool.is_ample else 'about'} {pool.num_tokens:,} would fit. The fit and its "
            "errors assume that. Copy the server's own figure from its log to kv_cache.num_tokens. If the "
            "pool is right, check max_num_seqs."
        )
    if found.misfit > _POOR_FIT:
        yield (
            "No scale, overhead and front end match all the measured figures. Check the experiment against "
            "the server: its data types, token budget, seats and pool."
        )
    margins = (found.high - found.low) / 2
    if max(high / scale, scale / low) > 1 + _SURE_SCALE:
        yield (
            "The scale cannot be told from the host overhead within 5%: these runs allow that whole range. "
            "The profile is good near their load. To tell the two apart, measure one client and a heavy "
            "load, with times for each request."
        )
    elif margins[HOST] > _SURE_HOST_MS:
        yield f"The host overhead cannot be told within {margins[HOST]:.1f} ms. Add a run with one client."
    if scenario.front_end:
        yield "The front end is the experiment's own, and was not fitted. Remove `front_end` to fit it."
    elif margins[LATENCY] > _SURE_FRONT_END_MS:
        yield (
            f"The front end's fixed part cannot be told: it may be from {found.low[LATENCY]:.0f} to "
            f"{found.high[LATENCY]:.0f} ms. Add a run with one client and short prompts."
        )


def _compare_with(solution: _Solution, costs: Profiled, trials: list[Trial]) -> Comparison:
    """Through a file, so that what is tested is exactly what a user would get."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "fitted.json")
        _profile_at(costs, solution.estimate).save(path)
        settings = {
            "cost_model": {"kind": "profile", "path": str(path), "enforce_eager": costs.enforce_eager}
        }
        num_tokens = solution.pool.num_tokens if solution.pool else None
        return compare([replace(trial.with_settings(settings), num_tokens=num_tokens) for trial in trials])


def _profile_at(costs: Profiled, found: Estimate) -> Profile:
    """With the options folded in, since the new profile will stand without them."""
    costs = costs_at(costs, found.point)
    update = {
        "scale": round(costs.scale * costs.profile.scale, 4),
        "overhead": costs.overhead.scaled(costs.scale),
        "front_end": front_end_at(found.point),
    }
    return costs.profile.model_copy(update=update)
