"""Holds a policy to the invariants that every built-in one meets.

from simkit.testing import check_policy

def test_my_policy():
    check_policy(MyPolicy, budget=64)
"""

import warnings
from collections.abc import Mapping, Sequence
from math import ceil

from simkit.core.errors import InputError
from simkit.core.policy import Policy, ignored_methods
from simkit.core.run import Run
from simkit.core.scenario import Scenario
from simkit.core.streams import stream
from simkit.policies import POLICIES
from simkit.testing.cases import long_scenario, random_scenario, with_labels, with_serving_mode
from simkit.testing.experiment import experiment_of, yaml_of
from simkit.testing.shrinking import shrink
from simkit.testing.trial import Failure, stale_rank, try_scenario

__all__ = ["check_policy", "check_scenario", "random_scenario"]

_CASES_PER_LONG_ONE = 10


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

    `policy` is a class or a `kind`. Contexts are at most 256 tokens. For every ten cases, one more has a
    prompt of over 16,384, unless the policy refuses such a context. `serving_modes` adds speculation,
    ranks and pipelines. `extra_columns` gives the values that each key of `request.extra` may take.

    Raises `AssertionError` if an invariant fails or leaping changes a result, and `InputError` if the engine
    stops the policy. The error gives the rule, the step, and the smallest such case found. Its `experiment`
    is that case, for `simkit.run`.
    """
    settings = {"kind": policy, **options}
    built = POLICIES.build(settings)
    for note in ignored_methods(built):
        warnings.warn(note, stacklevel=2)
    is_warned = False
    for case in range(num_cases + ceil(num_cases / _CASES_PER_LONG_ONE)):
        random, is_long = stream(seed, "case", case), case >= num_cases
        try:
            scenario = long_scenario(built, random) if is_long else random_scenario(built, random)
        except InputError:
            if is_long:  # Its options are for short contexts, as a small budget without chunking is.
                return
            raise
        scenario = with_labels(scenario, extra_columns or {}, random)
        if serving_modes:
            scenario = with_serving_mode(scenario, random)
        if isinstance(outcome := try_scenario(scenario), Failure):
            # Whole prompts within a budget make a sound policy, for prompts that fit the budget.
            if is_long and outcome.is_never_started:
                warnings.warn(
                    f"{type(built).__name__} never starts some prompts of up to "
                    f"{scenario.workload.prompt_tokens.max():,} tokens, so a run that has one stops with an "
                    "error. Cut them into chunks, or turn them away in `refusal`.",
                    stacklevel=2,
                )
                return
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
