"""A capacity that holds for any seed and length, with its confidence interval.

The method is independent replications. Each seed's requests are the same at every load, so each seed has an
edge of its own, and their spread gives the interval. The workload grows until that is narrow, and until
starting empty no longer flatters the figures.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean

from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.execution.jobs import Progress
from simkit.experiments.results.intervals import half_width
from simkit.experiments.search.load.budget import Budget, OutOfTime
from simkit.experiments.search.load.capacity import EXPECTED_PROBES, Capacity
from simkit.experiments.search.load.curve import Curve, Probe
from simkit.experiments.search.load.length import FEWEST, STEADY, resized, rounded, why_fixed
from simkit.experiments.search.load.scan import PRECISION, bracket, close_in, lightest_load, scan
from simkit.experiments.search.load.tally import Tally

SEEDS = 5
_FEWEST_SEEDS = 3
_PROBES_A_SEED = 5
_WIDEST = 0.06
"""Half the interval, as a share of the load."""
_SLACK = 1.5
"""A workload is long enough unless this many times its length is needed."""
_LIGHTER = (0.6, 0.3, 0.1)


def find_capacity(repeats: int, budget_s: float, run: PlannedRun, progress: Progress) -> Capacity:
    tally = Tally(progress, run.num_requests, EXPECTED_PROBES * repeats + 2 * SEEDS * _PROBES_A_SEED)
    capacity = steady_capacity(run, repeats, Budget(budget_s, tally.add))
    return replace(capacity.with_notes(), num_simulations=tally.count + 1)


def steady_capacity(run: PlannedRun, repeats: int, budget: Budget, known: Curve | None = None) -> Capacity:
    """`known` is this run's curve, already scanned. With no budget, the experiment is taken as written."""
    obstacle = why_fixed(run) if budget.seconds else "tune.budget_s is 0"
    if known and (obstacle or known.best):
        survey = known.metered(budget.meter(known.run.num_requests))
    else:
        length = run.num_requests if obstacle else _first_length(run, budget)
        survey = Curve(resized(run, length), repeats, budget.meter(length))
        scan(survey)
    capacity = _replicated(survey, SEEDS) if budget.seconds else Capacity.of(survey)
    if known is None and (load := capacity.load):
        # These give the plot its shape, and show a policy that needs traffic to fill its batches.
        for share in _LIGHTER:
            survey.at(max(survey.rounded(load * share), min(load, lightest_load(survey, load))))
    while not obstacle and (length := _next_length(run, capacity, budget)):
        is_optional = capacity.run.num_requests >= run.num_requests
        seeds = min(max(int(budget.affords() / length / _PROBES_A_SEED), _FEWEST_SEEDS), SEEDS)
        curve = Curve(resized(run, length), repeats, budget.meter(length, is_optional))
        try:
            capacity = _replicated(curve, SEEDS if is_optional else seeds, capacity.load)
        except OutOfTime:
            break
    doubts = tuple(_doubts(capacity, obstacle, budget))
    probes = _with_outer_probes(capacity, survey)
    return replace(capacity, probes=probes, notes=doubts, is_settled=capacity.load is not None and not doubts)


def _first_length(run: PlannedRun, budget: Budget) -> int:
    """The same for any workload, unless its requests are very slow to simulate."""
    own = min(run.num_requests, FEWEST)
    Curve(resized(run, own), 1, budget.meter(own)).saturated_rate()
    affordable = budget.affords() / (EXPECTED_PROBES + SEEDS * _PROBES_A_SEED)
    return max(own, rounded(min(FEWEST, affordable)))


def _next_length(run: PlannedRun, capacity: Capacity, budget: Budget) -> int:
    """Zero if the answer has settled, or if the budget buys too little more."""
    length = capacity.run.num_requests
    wanted = capacity.needs(STEADY) if capacity.needs(STEADY) > _SLACK * length else 0
    if _is_vague(capacity):
        wanted = max(wanted, 3 * length)
    wanted = rounded(min(wanted, budget.affords() / SEEDS / _PROBES_A_SEED))
    if length < run.num_requests:
        return max(wanted, run.num_requests)
    return wanted if wanted > _SLACK * length else 0


def _is_vague(capacity: Capacity) -> bool:
    """One client more or less is as exact as a closed loop gets."""
    return (capacity.ci95 or 0) > max(_WIDEST * (capacity.load or 0), 2 * capacity.is_closed)


def _replicated(curve: Curve, seeds: int, guess: float | None = None) -> Capacity:
    if guess is None:
        if curve.best is None:
            scan(curve)
        if (guess := Capacity.of(curve).load) is None:
            return Capacity.of(curve)
    many = curve.with_repeats(max(seeds, curve.repeats))
    is_random = many.seeds[0].at(guess).latencies != many.seeds[1].at(guess).latencies
    many = many if is_random else curve
    close_in(many, guess)
    capacity = Capacity.of(many)
    if (best := capacity.best) is None:
        return capacity
    load = best.load
    edges = tuple(_edge(each, load) for each in many.seeds)
    middle, chance = fmean(edges), half_width(edges) or 0
    # Starting empty flatters the load, by about the share of the run that filling up takes.
    low, high = middle - chance - best.crowding * load, middle + chance
    ci95 = max(load - low, high - load, capacity.witness.load - load - capacity.is_closed)
    ci95 = round(ci95) if capacity.is_closed else float(f"{ci95:.2g}")
    return replace(capacity, ci95=ci95, edges=edges, is_random=is_random)


def _edge(curve: Curve, near: float) -> float:
    """One seed's highest load, by interpolation between a load that passes and one that does not."""
    if not bracket(curve, near) or (low := curve.best) is None:
        return 0.0
    high = curve.above(low) or low
    top = high.load - curve.is_closed
    if 0 < low.excess <= 1 < high.excess < math.inf:
        share = math.log(1 / low.excess) / math.log(high.excess / low.excess)
    else:
        share = 0.5
    return float(low.load * (top / low.load) ** share)


def _with_outer_probes(capacity: Capacity, survey: Curve) -> list[Probe]:
    """The first, short search's probes far from the edge still show the shape of the curve."""
    low, high = capacity.probes[0].load / PRECISION**5, capacity.probes[-1].load * PRECISION**5
    extra = [each for each in survey.probes if each.load < low or (each.load > high and not each.passes)]
    return sorted([*capacity.probes, *(extra if capacity.best else ())], key=lambda probe: probe.load)


def _doubts(capacity: Capacity, obstacle: str | None, budget: Budget) -> Iterator[str]:
    if capacity.load is None:
        return
    length, wanted = capacity.run.num_requests, capacity.needs(STEADY)
    if not capacity.run.workload_settings().is_generated:
        what, mend = "trace", "Use a longer one, or play it again with workload.repeat."
    elif obstacle:
        what, mend = "workload", f"It was not lengthened, since {obstacle}. Raise workload.num_requests."
    else:
        what, mend = (
            "workload",
            f"The budget of {budget.seconds:g} s allowed no more. Raise it with --budget.",
        )
    if wanted > _SLACK * length:
        yield (
            f"The {what} is too short for a steady answer: it has {length:,} requests, and needs about "
            f"{wanted:,}. The load may be too high to sustain. {mend}"
        )
    elif _is_vague(capacity):
        yield f"The load varies much from seed to seed, over {length:,} requests. {mend}"
