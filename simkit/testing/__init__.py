"""Holds a policy to the invariants that every built-in one meets.

from simkit.testing import check_policy

def test_my_policy():
    check_policy(MyPolicy, budget=64)
"""

import warnings
from collections.abc import Mapping, Sequence

from simkit.core.policy import Policy, ignored_methods
from simkit.core.run import Run
from simkit.core.scenario import Scenario
from simkit.core.streams import stream
from simkit.policies import POLICIES
from simkit.testing.cases import random_scenario, with_labels, with_serving_mode
from simkit.testing.experiment import experiment_of, yaml_of
from simkit.testing.shrinking import shrink
from simkit.testing.trial import Failure, stale_rank, try_scenario

__all__ = ["check_policy", "check_scenario", "random_scenario"]


def check_policy(
    policy: type[Policy] | str,
    /,
    *,
    num_cases: int = 40,
    seed: int = 0,
    serving_modes: bool = False,
    extra_columns: Mapping[str, Sequence[object]] | None = None,
    **options: object,
) -> None:
    """Run the policy, with these options, on small random cases: tight memory, shared prefixes, pauses.

    `policy` is a class or a `kind`. Contexts are at most 256 tokens. `serving_modes` adds speculation, ranks
    and pipelines. `extra_columns` gives the values that each key of `request.extra` may take.

    Raises `AssertionError` if an invariant fails or leaping changes a result, and `InputError` if the engine
    stops the policy. The error gives the rule, the step, and the smallest such case found. Its `experiment`
    is that case, for `simkit.run`.
    """
    settings = {"kind": policy, **options}
    built = POLICIES.build(settings)
    for note in ignored_methods(built):
        warnings.warn(note, stacklevel=2)
    is_warned = False
    for case in range(num_cases):
        random = stream(seed, "case", case)
        scenario = with_labels(random_scenario(built, random), extra_columns or {}, random)
        if serving_modes:
            scenario = with_serving_mode(scenario, random)
        if isinstance(outcome := try_scenario(scenario), Failure):
            scenario, failure = shrink(scenario, outcome)
            experiment = experiment_of(scenario, settings)
            error = failure.report(
                f"{type(built).__name__}, case {case} of seed {seed}",
                f"The smallest such case found, as an experiment:\n\n{yaml_of(experiment)}",
            )
            vars(error)["experiment"] = experiment
            raise error
        if not is_warned and (stale := stale_rank(scenario)) is not None:
            warnings.warn(stale, stacklevel=2)
            is_warned = True


def check_scenario(scenario: Scenario, name: str) -> Run:
    if isinstance(outcome := try_scenario(scenario), Failure):
        raise outcome.report(name, "")
    return outcome
