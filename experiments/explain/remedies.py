"""Which options bear on which cause of delay."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from simkit.core.causes import CAUSES
from simkit.core.markers import Role
from simkit.experiments.explain.wording import listing, printable

_SEATS = (Role.SEATS, Role.OPTIONAL_SEATS, Role.BATCH_SIZE)
_BUDGETS = (Role.BUDGET, Role.OPTIONAL_BUDGET)
_SHORTER_STEPS = {Role.CHUNKING: "turn on", Role.MIXING: "turn on", **dict.fromkeys(_BUDGETS, "lower")}
_FEWER_SEATS = dict.fromkeys(_SEATS, "lower")
_SMALLER_BATCHES = {Role.PADDED_BUDGET: "cap", Role.BATCH_SIZE: "lower"}

_VERBS: Mapping[str, Mapping[Role, str]] = {
    "others_prefill": {Role.PREFILL_FIRST: "turn off", **_SHORTER_STEPS, **_SMALLER_BATCHES},
    "others_decode": _FEWER_SEATS,
    "other_ranks": _SHORTER_STEPS,
    "pipeline": _SHORTER_STEPS,
    "padding": {Role.BUCKETING: "turn on", **_SMALLER_BATCHES},
    "straggler": {Role.STREAMING: "turn on", **_FEWER_SEATS},
    "queue_window": {
        Role.TIMEOUT: "cap",
        **dict.fromkeys((Role.WINDOW, Role.BATCH_SIZE, Role.MIN_BATCH), "lower"),
    },
    "queue_busy": _SHORTER_STEPS,
    "queue_seats": dict.fromkeys((*_SEATS, Role.PREFILL_SEATS), "raise"),
    "queue_budget": {**dict.fromkeys((*_BUDGETS, Role.PADDED_BUDGET), "raise"), Role.PROMPT_CAP: "cap"},
    "queue_kv": {Role.POOL_SIZE: "raise", Role.HEADROOM: "lower", Role.RESERVATION: "change"},
    "preempted": {
        **_FEWER_SEATS,
        **dict.fromkeys((Role.POOL_SIZE, Role.HEADROOM), "raise"),
        **dict.fromkeys((Role.PREEMPTION, Role.RESERVATION), "change"),
    },
}
"""For each cause, what to do with the options whose roles bear on it.

To cap is to set a limit that is not in force, or to lower one that is.
"""

_MEMORY = (
    "enlarge the KV pool (kv_cache.gpu_memory_utilization or num_blocks), or set model.kv_cache_dtype to fp8"
)
_ELSEWHERE = {
    "others_prefill": "move prompts to a prefill pool (fleet.prefill)",
    "others_decode": "add fleet.replicas",
    "queue_seats": "add fleet.replicas",
    "queue_kv": _MEMORY,
    "preempted": _MEMORY,
    "slow_client": "raise the disturbance's buffer_tokens",
    "queue_decode": "raise fleet.decode.replicas, or that pool's seats or memory if they are full",
    "transfer": "raise fleet.kv_transfer_gb_per_s or set model.kv_cache_dtype to fp8",
    "other_ranks": "move prompts to a prefill pool (fleet.prefill)",
    "pipeline": "trade hardware.pipeline_parallel_size for tensor_parallel_size",
    "kv_load": "raise kv_cache.offload_gb_per_s or set model.kv_cache_dtype to fp8",
}
_POOL_OF = {
    **dict.fromkeys(("others_prefill", "queue_window", "queue_busy", "queue_seats"), "prefill"),
    **dict.fromkeys(("queue_budget", "queue_kv"), "prefill"),
    **dict.fromkeys(("others_decode", "preempted"), "decode"),
}
"""Where a cause arises, if prefill and decode have separate pools."""
_UNCHUNKED = "use kind chunked_prefill, whose max_num_batched_tokens bounds a step"
_OF_LOCKSTEP = {"others_prefill", "padding", "straggler", "queue_window", "queue_busy", "queue_seats"}
_SHARED_IN_LOCKSTEP = {"slow_client", "tool_call"}


@dataclass(frozen=True)
class Setup:
    """What advice must know of a run."""

    options: Mapping[str, Any]
    """Its policy's, and `kv_cache`."""
    roles: Mapping[str, Role]
    """By option."""
    is_lockstep: bool = False
    pools: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """If prefill and decode are apart: by role, the options that each pool sets for itself."""
    most_running: int = 0
    """On one replica at once."""


def verbs_for(causes: Iterable[str], role: Role | None) -> set[str]:
    """What to do with an option of this role, against these causes."""
    return {_VERBS[cause][role] for cause in causes if role is not None and role in _VERBS.get(cause, ())}


def advise(causes: Sequence[str], setup: Setup) -> list[str]:
    """Sentences on what would shorten these causes of delay."""
    if not causes:
        return ["Batching adds little here: it would take a faster GPU, a smaller model or shorter requests."]
    causes_by_remedy: dict[str, list[str]] = {}
    for cause in causes:
        causes_by_remedy.setdefault(_remedy(cause, setup), []).append(CAUSES[cause])
    sentences = [
        f"Against {listing(words)}: {remedy}."
        if remedy
        else f"No option of this policy bears on {listing(words, 'or')}."
        for remedy, words in causes_by_remedy.items()
    ]
    for name in () if setup.pools else setup.options:
        if all(any(f"{verb} {name}" in text for text in sentences) for verb in ("lower", "raise")):
            sentences.append(f"These pull {name} both ways: sweep it.")
    if setup.is_lockstep and set(causes) & (_OF_LOCKSTEP | _SHARED_IN_LOCKSTEP):
        sentences.append("Under kind continuous or chunked_prefill, no request waits for a whole batch.")
    return sentences


def _remedy(cause: str, setup: Setup) -> str:
    role = _POOL_OF.get(cause) if setup.pools else None
    if role is None:
        moves = _moves(cause, setup.options, setup)
        if _UNCHUNKED not in moves and not (setup.is_lockstep and cause == "others_prefill"):
            moves.append(_ELSEWHERE.get(cause, ""))
    else:
        own = ", or ".join(_moves(cause, {**setup.options, **setup.pools[role]}, setup))
        moves = [f"raise fleet.{role}.replicas", own and f"for that pool, {own}"]
        moves += [_MEMORY] * (_ELSEWHERE.get(cause) == _MEMORY)
    return ", or ".join(filter(None, moves))


def _moves(cause: str, options: Mapping[str, Any], setup: Setup) -> list[str]:
    """Changes to the policy."""

    def having(*roles: Role) -> list[str]:
        return [name for name in options if setup.roles.get(name) in roles]

    is_lockstep = setup.is_lockstep
    wants_shorter_steps = cause in ("others_prefill", "queue_busy", "other_ranks", "pipeline")
    verbs = _VERBS.get(cause, {})
    if wants_shorter_steps and any(options[name] is False for name in having(Role.CHUNKING)):
        # A budget cannot be below the longest prompt until prompts are chunked.
        verbs = {role: verb for role, verb in verbs.items() if role not in _BUDGETS}
    if cause == "queue_busy" and is_lockstep:  # a smaller batch ends sooner, and serves fewer
        verbs = {**verbs, **dict.fromkeys(_SEATS, "sweep")}
    moves = [_move(verb, name, options[name], setup) for role, verb in verbs.items() for name in having(role)]
    if cause == "queue_kv" and (is_lockstep or (options.get("kv_cache") or {}).get("kind") == "contiguous"):
        moves.append(
            "lower workload.max_tokens, which is reserved" if is_lockstep else "set kv_cache.kind to paged"
        )
    if wants_shorter_steps and not is_lockstep and not having(*_BUDGETS, Role.CHUNKING):
        moves.append(_UNCHUNKED)
    return list(filter(None, moves))


def _move(verb: str, name: str, value: object, setup: Setup) -> str:
    """Empty if the option cannot move that way."""
    role = setup.roles[name]
    if verb.startswith("turn"):
        return f"{verb} {name}" if bool(value) == (verb == "turn off") else ""
    if verb == "cap" and not value:
        return f"set {name}"
    if value is None:  # The engine works out these two. Any other is not in force.
        return f"{verb} {name}" if role in (Role.SEATS, Role.BUDGET) else ""
    if verb == "lower" and not value:
        return ""
    move = f"{'lower' if verb == 'cap' else verb} {name} (now {printable(value).removesuffix('.0')})"
    if verb == "lower" and role in _SEATS and isinstance(value, int) and value > setup.most_running > 0:
        # Lowering a limit that was never reached changes nothing at first.
        return f"{move} to below the {setup.most_running:,} that ran at once"
    return move
