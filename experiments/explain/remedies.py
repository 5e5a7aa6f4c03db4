"""Which options bear on which cause of delay."""

from collections.abc import Mapping
from typing import Any

from simkit.core.policy import Policy
from simkit.experiments.explain.wording import listing, printable

_SEATS = ("max_num_seqs", "max_batch_size", "batch_size", "max_running_requests", "max_bs")
_BUDGETS = (
    "max_num_batched_tokens",
    "max_num_tokens",
    "chunk_size",
    "chunked_prefill_size",
    "max_batch_prefill_tokens",
    "step_budget_ms",
)
_FEWER_SEATS = dict.fromkeys(_SEATS, "lower")
_MORE_SEATS = dict.fromkeys(_SEATS, "raise")

_OPTIONS: Mapping[str, Mapping[str, str]] = {
    "others_prefill": {
        "enable_chunked_prefill": "turn on",
        "enable_mixed_chunk": "turn on",
        "prefill_first": "turn off",
        **dict.fromkeys(_BUDGETS, "lower"),
        "long_prefill_token_threshold": "set",
        "max_padded_tokens": "lower",
        "batch_size": "lower",
    },
    "others_decode": _FEWER_SEATS,
    "padding": {"bucket_by_length": "set", "max_padded_tokens": "lower", "batch_size": "lower"},
    "straggler": {"stream": "turn on", **_FEWER_SEATS},
    "queue_window": dict.fromkeys(
        (
            "timeout_ms",
            "interval_ms",
            "max_wait_ms",
            "batch_size",
            "max_waiting_tokens",
            "waiting_served_ratio",
        ),
        "lower",
    ),
    "queue_busy": {"enable_chunked_prefill": "turn on", **dict.fromkeys(_BUDGETS, "lower")},
    "queue_seats": _MORE_SEATS,
    "queue_budget": {
        **dict.fromkeys((*_BUDGETS, "max_padded_tokens"), "raise"),
        "long_prefill_token_threshold": "set",
    },
    "queue_kv": {
        "watermark": "lower",
        "capacity_scheduler_policy": "change",
        "schedule_conservativeness": "lower",
    },
    "preempted": {
        **_FEWER_SEATS,
        "watermark": "raise",
        "preemption": "change",
        "preemption_mode": "change",
        "capacity_scheduler_policy": "change",
        "schedule_conservativeness": "raise",
    },
}
"""For each cause, what to do with the options that bear on it, in whichever policies have them."""

_MEMORY = "A higher kv_cache.gpu_memory_utilization or an fp8 model.kv_cache_dtype makes more room."
_FAULT = "No batching option bears on it: it comes from the hardware."
_ELSEWHERE = {
    "own": "No batching option bears on it: it takes a faster GPU, a smaller model or shorter requests.",
    "others_prefill": "A prefill pool (fleet.prefill) takes prompts off the GPUs that decode.",
    "others_decode": "More fleet.replicas would share the load.",
    "queue_seats": "More fleet.replicas would share the load.",
    "queue_kv": _MEMORY,
    "preempted": _MEMORY,
    "slow_client": "The disturbance's buffer_tokens sets how far a request may run ahead of its client.",
    "tool_call": "No batching option shortens a call. Its keep_kv decides what it costs others.",
    "memory_stall": _FAULT,
    "thermal_throttle": _FAULT,
    "slow_rank": _FAULT,
    "slow_link": _FAULT,
    "queue_decode": "Raise fleet.decode.replicas, or that pool's seats or memory.",
    "transfer": "Raise fleet.kv_transfer_gb_per_s, or halve the bytes with an fp8 model.kv_cache_dtype.",
}
_LOCKSTEP = "Under kind continuous or chunked_prefill, requests join and leave at every step."
_LOCKSTEP_CAUSES = ("others_prefill", "padding", "straggler", "queue_window", "queue_busy", "queue_seats")
_UNCHUNKED = "Kind chunked_prefill would cut long prompts to its max_num_batched_tokens."


def built_in_policy(kind: str) -> type[Policy] | None:
    """None for a user's own kind: reading results must not run code that they name."""
    from simkit.policies import POLICIES

    return POLICIES.find(kind) if kind in POLICIES.built_in else None


def policy_options(experiment: Mapping[str, Any], summary: Mapping[str, Any]) -> dict[str, Any]:
    """The options of a run's policy, with the values that it ran under."""
    policy = built_in_policy(summary["kind"])
    options = {name: field.default for name, field in policy.model_fields.items()} if policy else {}
    options |= experiment.get("policies", {}).get(summary["policy"], {})
    for name in options:
        for key in (f"policy.{name}", f"policies.{summary['policy']}.{name}"):
            if key in experiment.get("sweep", {}):
                options[name] = summary.get(key)
    return options


def remedy(cause: str, kind: str, options: Mapping[str, Any]) -> str:
    """Sentences on what would change the time spent on a cause."""
    moves = [
        _move(verb, name, options[name])
        for name, verb in _OPTIONS.get(cause, {}).items()
        if name in options and {"turn on": True, "turn off": False}.get(verb, ...) is not options[name]
    ]
    sentences = [f"Try to {listing(moves, 'or')}."] if moves else []
    policy = built_in_policy(kind)
    if policy and policy.is_lockstep and cause in _LOCKSTEP_CAUSES:
        sentences.append(_LOCKSTEP)
    elif cause in ("others_prefill", "queue_busy") and not set(_BUDGETS) & set(options):
        sentences.append(_UNCHUNKED)
    elif cause in _ELSEWHERE:
        sentences.append(_ELSEWHERE[cause])
    return " ".join(sentences) or f"No known option of {printable(kind)} bears on it."


def _move(verb: str, name: str, value: object) -> str:
    if verb.startswith("turn"):
        return f"{verb} {name}"
    if value is None or value is False or value != value or (verb == "set" and not value):
        return f"set {name}"
    return f"{'lower' if verb == 'set' else verb} {name} (now {printable(value).removesuffix('.0')})"
