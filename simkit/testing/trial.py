"""Runs one case, and says which rule it breaks and in which step."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from simkit.core.errors import InputError, PolicyError
from simkit.core.fleet.fleet import Fleet
from simkit.core.invariants import breaches, differences
from simkit.core.policy import Policy
from simkit.core.run import Run
from simkit.core.scenario import Scenario
from simkit.core.schedule.step import Step
from simkit.core.simulation import simulate
from simkit.core.state.request import state_of

Plan = Callable[[Policy, Step], None]


@dataclass(frozen=True)
class Failure:
    rule: str
    step: tuple[int, float] | None
    """Its number and time."""
    error: Exception | None = None

    @property
    def kind(self) -> tuple[type, str]:
        """Equal for failures that differ only in their numbers."""
        return type(self.error), re.sub(r"\d+", "", self.rule)

    @property
    def is_never_started(self) -> bool:
        """Whether the run ended with an idle replica, and a request left in its queue."""
        return isinstance(self.error, PolicyError) and "granted nothing to 0 running" in self.rule

    def report(self, case: str, more: str) -> Exception:
        """The error to raise. One from the policy's own code keeps its type and traceback."""
        where = case if self.step is None else f"{case}, step {self.step[0]} at {self.step[1]:g} s"
        message = f"{where}: {self.rule}\n{more}".strip()
        if self.error is None:
            return AssertionError(message)
        if isinstance(self.error, InputError):
            return type(self.error)(message).with_traceback(self.error.__traceback__)
        self.error.add_note(message)
        return self.error


def try_scenario(scenario: Scenario) -> Run | Failure:
    try:
        run = simulate(scenario)
        if broken := list(breaches(scenario, run)):
            rows = [row for _, row in broken if row is not None]
            rules = "; nor that ".join(dict.fromkeys(rule for rule, _ in broken))
            return Failure(
                f"it does not hold that {rules}.", _step_at(run.steps, min(rows)) if rows else None
            )
        scenario = replace(scenario, leap=False)
        stepped = simulate(scenario)
    except Exception as error:
        return Failure(str(error), _last_plan(scenario), error)
    if changed := next(differences(run, stepped), None):
        rule = f"leaping changes the result, so allow_repeat promised too much: {changed}."
        return Failure(rule, _parting(run.steps, stepped.steps))
    return run


def stale_rank(scenario: Scenario) -> str | None:
    """A warning, if a waiting request's `rank` differs from its place in the queue, all through a plan."""
    policy = scenario.pools[0].policy
    found: list[tuple[int, Any, Any]] = []

    def stale(policy: Policy, step: Step) -> dict[int, tuple[Any, Any]]:
        tickets = ((request, state_of(request).ticket) for request in step.waiting)
        ranks = {request.id: (ticket[0], policy.rank(request) or 0) for request, ticket in tickets if ticket}
        return {id: pair for id, pair in ranks.items() if pair[0] != pair[1]}

    def watch(plan: Plan, policy: Policy, step: Step) -> None:
        before = stale(policy, step)
        plan(policy, step)
        found.extend((id, *pair) for id, pair in stale(policy, step).items() if before.get(id) == pair)

    if type(policy).rank is not Policy.rank:
        _run_watched(scenario, watch)
    if not found:
        return None
    id, old, new = found[0]
    return (
        f"{type(policy).__name__}.rank of request {id} changed from {old} to {new} while it waited, and the "
        "queue kept its old order. Call step.waiting.rerank(request) when a rank changes."
    )


def _last_plan(scenario: Scenario) -> tuple[int, float] | None:
    seen: list[tuple[int, float]] = []

    def watch(plan: Plan, policy: Policy, step: Step) -> None:
        seen[:] = [(step.index, step.now_s)]
        plan(policy, step)

    _run_watched(scenario, watch)
    return seen[0] if seen else None


def _run_watched(scenario: Scenario, watch: Callable[[Plan, Policy, Step], None]) -> None:
    """Only for what `watch` sees: errors have been reported already."""
    pools = []
    for pool in scenario.pools:
        policy, plan = pool.policy.model_copy(), type(pool.policy).plan
        methods = {"plan": lambda self, step, plan=plan: watch(plan, self, step), "__module__": __name__}
        object.__setattr__(policy, "__class__", type(type(policy).__name__, (type(policy),), methods))
        pools.append(replace(pool, policy=policy))
    with suppress(Exception):
        Fleet(replace(scenario, pools=tuple(pools))).run()


def _step_at(steps: pd.DataFrame, row: int, within: int = 0) -> tuple[int, float]:
    """A step of this row, numbered as `step.index` is."""
    own = steps.iloc[row]
    earlier = steps[(steps.index < row) & (steps.replica == own.replica) & (steps["rank"] == own["rank"])]
    return int(earlier.num_steps.sum()) + within, own.start_s + own.duration_s * within / own.num_steps


def _parting(leapt: pd.DataFrame, stepped: pd.DataFrame) -> tuple[int, float] | None:
    """The first step that is not the same with leaps."""
    columns = ["start_s", "prefill_tokens", "decode_seqs", "waiting", "running", "stop_reason"]
    for row in range(min(len(leapt), len(stepped))):
        one, other = leapt.iloc[row], stepped.iloc[row]
        if not one[columns].equals(other[columns]):
            return _step_at(stepped, row)
        if one.num_steps != other.num_steps:
            return _step_at(stepped, row, min(one.num_steps, other.num_steps))
    return None
