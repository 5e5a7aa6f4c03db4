"""The protocol of a batching policy."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from inspect import signature
from typing import Any, ClassVar, NamedTuple, Self

from simkit.core.cost import CostModel
from simkit.core.deployment import Deployment
from simkit.core.errors import guarded
from simkit.core.markers import LaunchCommand, Role, declared
from simkit.core.options import Options
from simkit.core.schedule.builder import ANY_NUMBER
from simkit.core.schedule.planner import Planner
from simkit.core.schedule.step import Step
from simkit.core.schedule.step_view import StepView
from simkit.core.specs.cache import CacheShape
from simkit.core.state.kv.settings import KVSettings
from simkit.core.state.request import Request

_CALLBACKS = ("on_arrival", "on_admit", "on_preempt", "on_leave")

PromptGate = Callable[[Sequence[StepView]], bool]
"""Sees all ranks before they plan. Its answer is their `Step.holds_prompts`."""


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

    def prompt_gate(self, deployment: Deployment) -> PromptGate | None:
        """A new gate for one replica's data-parallel ranks, if they agree on when to run prompts."""
        return None

    def is_async(self) -> bool:
        """Whether each step is planned while the one before it runs."""
        return False

    def rank(self, request: Request) -> float | None:
        """The request's place in the queue, smallest first, with ties by arrival.

        None keeps the order of arrival, with evicted requests in front. It is asked as the request joins the
        queue, and again only at `step.waiting.rerank(request)`.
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
        """The request is about to join the queue for the first time. A callback only reads `step`."""

    def on_admit(self, request: Request, step: Step) -> None:
        """The request has been given a seat. Called inside `grant`."""

    def on_preempt(self, request: Request, step: Step) -> None:
        """The request has lost its seat, and is not yet ranked again. Called inside `preempt`.

        A tool call that drops its KV, and the end of a load from host memory, also cost it its seat.
        """

    def on_leave(self, request: Request, step: Step) -> None:
        """The request has left the replica. Its `status` says how."""

    def metrics(self) -> Mapping[str, float]:
        """Numbers for the summary, asked at the end and summed over the replicas."""
        return {}


def _own(policy: Policy, name: str) -> Any:
    """The policy's own method of this name, if it has one that the engine can call."""
    return getattr(policy, name) if _overrides(policy, name) and _has_shape(policy, name) else None


def _overrides(policy: Policy, name: str) -> bool:
    return callable(getattr(policy, name)) and getattr(type(policy), name) is not getattr(Policy, name)


def _has_shape(policy: Policy, name: str) -> bool:
    """A policy from before the callbacks may use one's name for something else."""
    try:
        signature(getattr(policy, name)).bind(*_arguments(name)[1:])
    except TypeError:
        return False
    return True


def _arguments(name: str) -> list[str]:
    return list(signature(getattr(Policy, name)).parameters)


def ignored_methods(policy: Policy) -> list[str]:
    """Notes on methods that have a callback's name, but not its arguments."""
    return [
        f"{type(policy).__name__}.{name} is never called: it must take ({', '.join(_arguments(name))})."
        for name in (*_CALLBACKS, "metrics")
        if _overrides(policy, name) and not _has_shape(policy, name)
    ]


def planner_of(policy: Policy) -> Planner:
    """A copy of the policy, for one scheduler."""
    policy, kind = copy.deepcopy(policy), type(policy)
    if policy.__pydantic_private__:
        # pydantic finds private attributes ten times as slowly as fields. Kept with them, they are as fast.
        vars(policy).update(policy.__pydantic_private__)
        policy.__pydantic_private__ = vars(policy)
    # A built-in policy may read its options once: to hand out a plain object that can be compiled, and to
    # say that it neither ranks arrivals nor notes them, so that the queue need hold only their ids.
    # A subclass may change its options as it goes, and a test may patch it.
    is_plain = kind.__module__.startswith("simkit.policies.") and all(
        map(_is_built_in, (kind.plan, kind.rank))
    )
    plain_plan = getattr(policy, "_plain_plan", None) if is_plain else None
    is_fcfs = is_plain and getattr(policy, "_is_fcfs", False)
    callbacks = {name: guarded(method) for name in _CALLBACKS if (method := _own(policy, name))}
    if is_fcfs and _is_built_in(kind.on_arrival):
        del callbacks["on_arrival"]
    rank = None if is_fcfs or kind.rank is Policy.rank else policy.rank
    reservation = None if kind.reservation is Policy.reservation else policy.reservation
    refusal = policy.refusal if policy.may_refuse() else None
    is_known = all(is_plain and _is_built_in(method) for method in (rank, reservation, refusal) if method)
    return Planner(
        name=kind.__name__,
        plan=guarded(policy.plan) if plain_plan is None else plain_plan(),
        rank=rank and guarded(rank),
        reservation=reservation and guarded(reservation),
        refusal=refusal and guarded(refusal),
        callbacks=callbacks,
        keeps_arrivals="on_arrival" in callbacks or not is_known,
        may_shed=refusal is not None and not (is_known and getattr(policy, "_refuses_by_size", False)),
        metrics=_own(policy, "metrics"),
        windows=tuple(
            name for name, role in declared(kind, Role).items() if role in (Role.WINDOW, Role.TIMEOUT)
        ),
        budget=int(min(policy.limits().num_tokens or ANY_NUMBER, ANY_NUMBER)),
        is_async=bool(policy.is_async()),
        is_lockstep=bool(policy.is_lockstep),
    )


def _is_built_in(function: object) -> bool:
    return bool(getattr(function, "__globals__", {}).get("__name__", "").startswith("simkit.policies."))
