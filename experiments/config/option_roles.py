"""The roles of options. Those of users' policies are stored, since reading results runs no user's code."""

from collections.abc import Mapping

from simkit.core.markers import Role, declared
from simkit.core.scenario import Scenario
from simkit.policies import POLICIES


def roles_to_store(scenario: Scenario) -> dict[str, str]:
    kinds = [type(pool.policy) for pool in scenario.pools]
    users = [kind for kind in kinds if not kind.__module__.startswith("simkit.policies.")]
    return {name: role.value for kind in users for name, role in declared(kind, Role).items()}


def option_roles(own: Mapping[str, str]) -> dict[str, Role]:
    """A policy's own roles. An option that declares none has that of the built-in option of its name."""
    roles: dict[str, Role] = {}
    for kind in POLICIES.built_in:
        roles |= declared(POLICIES.find(kind), Role)
    return roles | {name: Role(role) for name, role in own.items()}
