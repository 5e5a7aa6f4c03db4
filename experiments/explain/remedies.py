"""Which options bear on which cause of delay."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from simkit.core.causes import CAUSES
from simkit.experiments.explain.wording import listing, printable

_SEATS = ("max_num_seqs", "max_batch_size", "batch_size", "max_running_requests", "max_bs")
_BUDGETS = (
    "max_num_batched_tokens",
    "max_num_tokens",
    "chunk_size",
    "chunked_prefill_size",
    "max_batch_prefill_tokens",
    "high_chunk_size",
)
_POOL_LIMITS = ("n_slots", "num_gpu_blocks_override", "max_batch_total_tokens")
_CHUNKING = ("enable_chunked_prefill", "prefill_chunking")
_OFF_IF_UNSET = (
    *("step_budget_ms", "interval_ms", "max_padded_tokens", "max_batch_size", "prefill_max_requests"),
    *("high_chunk_size", *_POOL_LIMITS),
)
"""Any other option without a value has one that the engine works out."""
_SHORTER_STEPS = {
    **dict.fromkeys((*_CHUNKING, "enable_mixed_chunk"), "turn on"),
    **dict.fromkeys((*_BUDGETS, "step_budget_ms"), "lower"),
}
_FEWER_SEATS = dict.fromkeys(_SEATS, "lower")
_WINDOWS = (
    "timeout_ms",
    "max_wait_ms",
    "interval_ms",
    "batch_size",
    "max_waiting_tokens",
    "waiting_served_ratio",
    "scheduler_delay_factor",
)

_OPTIONS: Mapping[str, Mapping[str, str]] = {
    "others_prefill": {
        "prefill_first": "turn off",
        **_SHORTER_STEPS,
        "max_padded_tokens": "cap",
        "batch_size": "lower",
    },
    "others_decode": _FEWER_SEATS,
    "padding": {"bucket_by_length": "turn on", "max_padded_tokens": "cap", "batch_size": "lower"},
    "straggler": {"stream": "turn on", **_FEWER_SEATS},
    "queue_window": {**dict.fromkeys(_WINDOWS, "lower"), "timeout_ms": "cap"},
    "queue_busy": _SHORTER_STEPS,
    "queue_seats": dict.fromkeys((*_SEATS, "prefill_max_requests"), "raise"),
    "queue_budget": {
        **dict.fromkeys((*_BUDGETS, "step_budget_ms", "max_padded_tokens"), "raise"),
        "long_prefill_token_threshold": "cap",
    },
    "queue_kv": {
        **dict.fromkeys(_POOL_LIMITS, "raise"),
        "watermark": "lower",
        "capacity_scheduler_policy": "change",
        "schedule_conservativeness": "lower",
    },
    "preempted": {
        **_FEWER_SEATS,
        **dict.fromkeys((*_POOL_LIMITS, "watermark", "schedule_conservativeness"), "raise"),
        **dict.fromkeys(("preemption", "preemption_mode", "capacity_scheduler_policy"), "change"),
    },
}
"""For each cause, what to do with the options that bear on it, in whichever policies have them.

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
    is_lockstep: bool = False
    pools: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """If prefill and decode are apart: by role, the options that each pool sets for itself."""
    most_running: int = 0
    """On one replica at once."""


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
    is_lockstep = setup.is_lockstep
    if cause in ("others_prefill", "queue_busy") and any(options.get(name) is False for name in _CHUNKING):
        # A budget cannot be below the longest prompt until prompts are chunked.
        options = {name: value for name, value in options.items() if name not in _BUDGETS}
    moves = [
        _move(verb, name, options[name]) + _slack(verb, name, options[name], setup)
        for name, verb in _OPTIONS.get(cause, {}).items()
        if name in options
    ]
    if cause == "queue_busy" and is_lockstep:  # a smaller batch ends sooner, and serves fewer
        moves += [_move("sweep", name, options[name]) for name in _SEATS if name in options]
    if cause == "queue_kv" and (is_lockstep or (options.get("kv_cache") or {}).get("kind") == "contiguous"):
        moves.append(
            "lower workload.max_tokens, which is reserved" if is_lockstep else "set kv_cache.kind to paged"
        )
    if (
        not is_lockstep
        and cause in ("others_prefill", "queue_busy")
        and not {*_BUDGETS, *_CHUNKING} & set(options)
    ):
        moves.append(_UNCHUNKED)
    return list(filter(None, moves))


def _slack(verb: str, name: str, value: object, setup: Setup) -> str:
    """Lowering a limit that was never reached changes nothing at first."""
    is_slack = (
        verb == "lower" and name in _SEATS and isinstance(value, int) and value > setup.most_running > 0
    )
    return f" to below the {setup.most_running:,} that ran at once" * is_slack


def _move(verb: str, name: str, value: object) -> str:
    """Empty if the option cannot move that way."""
    if verb.startswith("turn"):
        return f"{verb} {name}" if bool(value) == (verb == "turn off") else ""
    if verb == "cap" and not value:
        return f"set {name}"
    if value is None:
        return "" if name in _OFF_IF_UNSET else f"{verb} {name}"
    if verb == "lower" and not value:
        return ""
    return f"{'lower' if verb == 'cap' else verb} {name} (now {printable(value).removesuffix('.0')})"
