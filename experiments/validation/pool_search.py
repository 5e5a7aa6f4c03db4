"""Looks for the size of KV pool that would explain measured runs, when no speed does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from simkit.core.simulation import simulate
from simkit.core.workload import Floats
from simkit.experiments.validation.estimation import Evidence, match_pace
from simkit.experiments.validation.evidence import scenario_at
from simkit.experiments.validation.measured import Trial

_NUM_SIZES = 7
_NUM_HALVINGS = 4
_UNLIMITED = 2**30


@dataclass(frozen=True)
class PoolSize:
    num_tokens: int
    is_ample: bool
    """The runs never filled it, so any larger pool fits as well."""


def search_pool(
    trials: Sequence[Trial], evidence: Callable[[int], Sequence[Evidence]], point: Floats
) -> list[PoolSize]:
    """A pool that the runs would not fill, and the smaller one that fits best at its own best scale."""
    scenarios = [trial.run.scenario() for trial in trials]
    longest = max(
        int((each.workload.prompt_tokens + each.workload.output_tokens).max()) for each in scenarios
    )
    least = longest + 2 * scenarios[0].pools[0].cache.block_size
    start = match_pace(evidence(_UNLIMITED), point)
    peaks = (simulate(scenario_at(each, start, _UNLIMITED)).steps.kv_used_tokens.max() for each in scenarios)
    ample = max(1.1 * max(peaks), least)
    found = [PoolSize(int(float(f"{ample:.3g}")), True)]
    if ample < 2 * least:
        return found
    misfits: dict[float, float] = {}

    def misfit(size: float) -> float:
        if size not in misfits:
            runs = evidence(int(size))
            at = match_pace(runs, start, rounds=3)
            misfits[size] = sum(np.log1p((run.misses(at) / run.errors / 3) ** 2).sum() for run in runs)
        return misfits[size]

    sizes = np.geomspace(ample, max(least, ample / 30), _NUM_SIZES)
    best, ratio = min(sizes, key=misfit), sizes[0] / sizes[1]
    for _ in range(_NUM_HALVINGS):
        ratio **= 0.5
        best = min((best, min(best * ratio, ample), max(best / ratio, least)), key=misfit)
    return [*found, PoolSize(max(int(float(f"{best:.3g}")), least), False)]
