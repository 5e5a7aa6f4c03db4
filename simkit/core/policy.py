"""The protocol of a batching policy."""

import copy
from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple, Self

from simkit.core.cost import CostModel
from simkit.core.deployment import Deployment
from simkit.core.markers import LaunchCommand
from simkit.core.options import Options
from simkit.core.schedule.planner import Planner
from simkit.core.schedule.step import Step
from simkit.core.specs.cache import CacheShape
from simkit.core.state.kv.settings import KVSettings
from simkit.core.state.request import Request


class Limits(NamedTuple):
    """What a policy promises of every step. The test helper holds it to them."""

    num_seqs: int | None = None
    num_tokens: int | None = None


class Policy(Options):
    """Decides what each step computes. Its fields are its options.

    Each replica gets its own copy, so state may live in attributes that start with an underscore.
    """

    kv_defaults: ClassVar[Mapping[str, object]] = {}
    """The `kv_cache` options that this kind brings, where the experiment sets none."""
    is_lockstep: ClassVar[bool] = False
    """Whether it starts whole batches, with `Step.start_batch`."""
    has_radix_tree: ClassVar[bool] = False
    """Whether its prefix cache is SGLang's radix tree, which it then keeps through `Step.tree`."""
    withholds_tokens: ClassVar[bool] = False
    """Whether it calls `Step.withhold`."""
    launch_command: ClassVar[LaunchCommand | None] = None
    """The real engine's command, for `tune` to print. A subclass has none unless it states one."""

    @abstractmethod
    def plan(self, step: Step) -> None:
        """Fill the step. Called whenever the engine is free and holds a request."""

    def resolve(self, deployment: Deployment) -> Self:
        """A copy with the defaults that depend on the model or the GPU filled in.

        Raise `InputError` for options that cannot work there.
        """
        return self

    def kv_options(self) -> Mapping[str, object]:
        """The `kv_cache` keys that this policy's own options set. They beat the experiment's."""
        return {}

    def check(self, kv_cache: KVSettings, cost_model: CostModel) -> None:
        """Raise `InputError` if the options cannot work with this cache or cost model."""

    def profile(self, deployment: Deployment) -> Deployment:
        """The deployment, with the largest step that this engine sets memory aside for."""
        return deployment

    def caveats(self, deployment: Deployment, kv_capacity_tokens: int | None) -> list[str]:
        """Warnings about a set-up that can be simulated, but that the real engine would treat otherwise."""
        return []

    def cache_caveats(
        self, deployment: Deployment, kv_cache: KVSettings, cache: CacheShape, kv_bytes: int | None
    ) -> list[str]:
        """The same, for warnings that depend on how the pool's bytes are laid out."""
        return []

    def limits(self) -> Limits:
        return Limits()

    def is_async(self) -> bool:
        """Whether each step is planned while the one before it runs."""
        return False

    def rank(self, request: Request) -> float | None:
        """The request's place in the queue, smallest first, with ties by arrival.

        None keeps the order of arrival, with evicted requests in front.
        """
        return None

    def reservation(self, request: Request) -> int:
        """Tokens of KV that the request holds from admission on, whether or not it fills them."""
        return 0

    def reserves_output(self) -> bool:
        """Whether admission counts on `max_tokens` in some other way than through `reservation`."""
        return False

    def refusal(self, request: Request, step: Step) -> str | None:
        """Why this engine would turn the request away on arrival, if it would."""
        return None

    def may_refuse(self) -> bool:
        """Whether `refusal` can give a reason with these options. If not, runs are faster."""
        return type(self).refusal is not Policy.refusal

    def on_arrival(self, request: Request, step: Step) -> None:
        """The request is about to join the queue for the first time. `step` is only for reading."""

    def on_leave(self, request: Request, step: Step) -> None:
        """The request leaves the replica, finished or cancelled. `step` is only for reading."""


def planner_of(policy: Policy) -> Planner:
    """A copy of the policy, for one scheduler."""
    policy, kind = copy.deepcopy(policy), type(policy)
    return Planner(
        name=kind.__name__,
        plan=policy.plan,
        rank=None if kind.rank is Policy.rank else policy.rank,
        reservation=None if kind.reservation is Policy.reservation else policy.reservation,
        refusal=policy.refusal if policy.may_refuse() else None,
        budget=policy.limits().num_tokens,
        is_async=policy.is_async(),
        is_lockstep=policy.is_lockstep,
        on_arrival=None if kind.on_arrival is Policy.on_arrival else policy.on_arrival,
        on_leave=None if kind.on_leave is Policy.on_leave else policy.on_leave,
    )
