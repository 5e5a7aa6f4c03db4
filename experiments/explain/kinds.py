"""What is known of a run's policy from its kind and its settings."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from simkit.core.markers import Role, declared
from simkit.core.policy import Policy
from simkit.core.run import Run
from simkit.experiments.config.option_roles import option_roles
from simkit.experiments.explain.remedies import Setup
from simkit.policies import POLICIES


def _built_in(kind: str) -> type[Policy] | None:
    """None for a user's own kind: reading results must not run code that they name."""
    return POLICIES.find(kind) if kind in POLICIES.built_in else None


def is_lockstep(summary: Mapping[Any, Any]) -> bool:
    """Whether a run computes whole batches. A user's own kind is known by its padding and its held slots."""
    policy = _built_in(summary.get("kind", ""))
    if policy is not None:
        return policy.is_lockstep
    shares = (summary["slot_efficiency"], summary["padding_efficiency"])
    return any(pd.notna(share) and share < 1 for share in shares)


def setup_of(run: Run, experiment: Mapping[str, Any]) -> Setup:
    policy = _built_in(run.summary["kind"])
    stored = (experiment.get("option_roles") or {}).get(run.summary["policy"], {})
    own = {**stored, **declared(policy, Role)} if policy else stored
    options = _policy_options(experiment, run.summary, own)
    fleet = (experiment.get("fleet") or {}) | (options.get("fleet") or {})
    roles = set(run.replicas["role"]) - {"both"}
    pools = {role: (fleet.get(role) or {}).get("policy") or {} for role in roles}
    most_running = int(run.steps["running"].max()) if len(run.steps) else 0
    return Setup(options, option_roles(own), is_lockstep(run.summary), pools, most_running)


def _policy_options(
    experiment: Mapping[str, Any], summary: Mapping[str, Any], names: Iterable[str]
) -> dict[str, Any]:
    """The options of a run's policy, and its `kv_cache`, with the values that it ran under.

    `names` are further options, which the experiment may give only in its sweep.
    """
    policy = _built_in(summary["kind"])
    options = {name: field.default for name, field in policy.model_fields.items()} if policy else {}
    options |= experiment.get("policies", {}).get(summary["policy"], {})
    options["kv_cache"] = (experiment.get("kv_cache") or {}) | (options.get("kv_cache") or {})
    for name in (*options, *names):
        for key in (f"policy.{name}", f"policies.{summary['policy']}.{name}"):
            if key in (experiment.get("sweep") or {}):
                options[name] = summary.get(key)
    return options
