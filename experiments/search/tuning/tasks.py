"""What workers do for `tune`: search one run's settings, repeat that with other step times, survey a load."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

from simkit.core.scenario import Scenario
from simkit.cost_models.default import default_cost_model
from simkit.experiments.config.facts import facts
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.resolved import settled
from simkit.experiments.execution.jobs import Progress
from simkit.experiments.explain.wording import count
from simkit.experiments.search.load.budget import Budget
from simkit.experiments.search.load.capacity import EXPECTED_PROBES, Capacity
from simkit.experiments.search.load.curve import Curve, Probe
from simkit.experiments.search.load.length import FEWEST, ROUGH, resized, rounded, why_fixed
from simkit.experiments.search.load.scan import scan, settle
from simkit.experiments.search.load.steady import steady_capacity
from simkit.experiments.search.load.tally import Tally
from simkit.experiments.search.tuning.costs import hourly_cost
from simkit.experiments.search.tuning.space import Choice
from simkit.experiments.search.tuning.tuner import Candidate, Problem, Tuner

_BUDGETS_TO_SEARCH = 2
_PROBES_A_SEARCH = 80


class Trial(NamedTuple):
    settings: dict[str, Any]
    probe: Probe


@dataclass(frozen=True)
class Pick:
    """Some settings, with what they carry and cost."""

    choice: Choice
    settings: dict[str, Any]
    capacity: Capacity
    cost: float
    rough: Capacity
    """On the workload that all the settings were tried on, which is shorter and has fewer seeds."""

    @property
    def merit(self) -> float:
        return (self.capacity.load or 0) / self.cost

    def settled(self, rough: Capacity) -> float | None:
        """Another load on that workload, corrected as this pick's own was."""
        if not (rough.load and self.rough.load and self.capacity.load):
            return rough.load
        load = rough.load * self.capacity.load / self.rough.load
        return max(round(load), 1) if rough.is_closed else float(f"{load:.3g}")


@dataclass(frozen=True)
class Tuned:
    best: Pick
    before: Capacity
    """Of the settings as they were given."""
    trials: list[Trial]
    num_simulations: int
    given: Mapping[str, Any] = field(default_factory=dict)
    """The searched options' values in the experiment, if the search could start from them."""
    cost_before: float = 1


def tune_run(problem: Problem, run: PlannedRun, progress: Progress) -> Tuned:
    tally = _tally(problem, run, progress, EXPECTED_PROBES * (7 + 2 * len(problem.space.knobs)))
    tuner, best = _search(problem, run, tally)
    start = tuner.candidate(problem.space.start)
    is_as_written = start is not None and _outline(start.curve.run) == _outline(tuner.run)
    rough = start.curve if start and is_as_written else Curve(tuner.run, problem.repeats, tally.add)
    if rough is not best.curve:
        scan(rough, is_thorough=False)

    def steady(settings: Mapping[str, Any], curve: Curve) -> Capacity:
        found = Capacity.of(curve)
        if not problem.budget_s or not (found.load or found.is_too_short):
            return found
        budget = Budget(problem.budget_s, tally.add)
        return steady_capacity(run.with_settings(settings), problem.repeats, budget, curve)

    pick = _pick(problem, best)
    pick = replace(pick, capacity=steady(pick.settings, best.curve))
    before = pick.capacity if rough is best.curve else steady({}, rough)
    if start and is_as_written and (before.load or 0) / start.cost > pick.merit:
        pick = replace(_pick(problem, start), capacity=before)  # The gain was one seed's luck.
    capacity = pick.capacity.with_notes()
    pick = replace(pick, capacity=replace(capacity, notes=(*_notes(problem, tuner), *capacity.notes)))
    given = problem.space.settings(problem.space.start) if is_as_written else {}
    cost = hourly_cost(run.scenario(), problem.prices)
    return Tuned(pick, before, _trials(problem, tuner), tally.count + 1, given, cost)


def _search(problem: Problem, run: PlannedRun, tally: Tally) -> tuple[Tuner, Candidate]:
    """On a workload that is long enough to rank the settings. Better ones may call for a longer one."""
    budget = Budget(problem.budget_s * _BUDGETS_TO_SEARCH, tally.add)
    may_lengthen, choice = bool(problem.budget_s) and why_fixed(run) is None, None
    while True:
        tuner = Tuner(problem, run, budget.meter(run.num_requests))
        leader = (choice and tuner.candidate(choice)) or tuner.first()
        scan(leader.curve, is_thorough=False)
        if not (length := may_lengthen and _longer(leader, budget)):
            leader = tuner.search(leader)
            if not (length := may_lengthen and _longer(leader, budget)):
                return tuner, leader
        run, choice = resized(run, length), leader.choice


def _longer(leader: Candidate, budget: Budget) -> int:
    """Zero if the workload will do."""
    capacity, run = Capacity.of(leader.curve), leader.curve.run
    wanted = max(capacity.needs(ROUGH), FEWEST)
    length = rounded(min(wanted, budget.affords() / _PROBES_A_SEARCH / leader.curve.repeats))
    return length if length > 1.5 * run.num_requests else 0


def retune(problem: Problem, pick: Pick, scale: float, run: PlannedRun, progress: Progress) -> Tuned:
    """With every step `scale` times as long: what a pick carries, and the best settings near it."""
    tally = _tally(problem, run, progress, 2 * EXPECTED_PROBES)
    tuner = Tuner(problem, run, tally.add, partial(scaled, scale))
    same = tuner.candidate(pick.choice)
    if same is None:
        raise tuner.refusals[pick.choice]
    guesses = (same.curve.rounded((pick.rough.load or 1) / scale * share) for share in (1, 0.9, 0.75))
    if any(same.curve.at(load).passes for load in guesses):
        settle(same.curve)
    else:
        scan(same.curve, is_thorough=False)
    best = tuner.climb(same, is_fine=True)
    return Tuned(_pick(problem, best), Capacity.of(same.curve), [], tally.count)


def survey(
    problem: Problem, choices: Sequence[Choice], load_per_cost: float, run: PlannedRun, progress: Progress
) -> list[Trial]:
    """Each choice at one load, or at its share of that load if it has more GPUs or fewer."""
    tuner = Tuner(problem, run, _tally(problem, run, progress, len(choices)).add)
    for candidate in filter(None, map(tuner.candidate, choices)):
        load = load_per_cost * candidate.cost
        candidate.curve.at(
            candidate.curve.rounded(load) if candidate.curve.is_closed else float(f"{load:.12g}")
        )
    return _trials(problem, tuner)


def can_scale(scenario: Scenario) -> bool:
    kinds = {type(pool.cost_model) for pool in scenario.pools}
    return len(kinds) == 1 and "scale" in kinds.pop().model_fields


def scaled(scale: float, run: PlannedRun) -> PlannedRun:
    """With every step this many times as long."""
    pool = run.scenario().pools[0]
    given = run.settings.get("cost_model") or default_cost_model(pool.deployment)
    return run.with_settings(
        {"cost_model": given, "cost_model.scale": dict(pool.cost_model)["scale"] * scale}
    )


def _outline(run: PlannedRun) -> object:
    """Equal for runs that differ only in spelling out defaults."""
    scenario = run.scenario()
    return settled(run, scenario), facts(scenario), [dict(pool.policy) for pool in scenario.pools]


def _tally(problem: Problem, run: PlannedRun, progress: Progress, num_probes: int) -> Tally:
    return Tally(progress, run.num_requests, num_probes * problem.repeats)


def _pick(problem: Problem, candidate: Candidate) -> Pick:
    settings = problem.space.settings(candidate.choice)
    capacity = Capacity.of(candidate.curve)
    return Pick(candidate.choice, settings, capacity, candidate.cost, capacity)


def _trials(problem: Problem, tuner: Tuner) -> list[Trial]:
    return [
        Trial(problem.space.settings(choice), probe)
        for choice, candidate in tuner.candidates.items()
        for probe in candidate.curve.probes
    ]


def _notes(problem: Problem, tuner: Tuner) -> list[str]:
    notes = []
    if not problem.space.knobs:
        notes.append("Nothing was tuned. Name the options to search under tune.ranges.")
    if tuner.left_out:
        first = next(iter(tuner.left_out.values()))
        notes.append(
            f"Left out {count(len(tuner.left_out), 'combination')} that cannot run. The first: {first}"
        )
    return notes
