"""The causes that a request's end-to-end latency is split into."""

CAUSES = {
    "own": "its own steps",
    "others_prefill": "other requests' prompts",
    "others_decode": "other requests' decoding",
    "padding": "padding",
    "straggler": "waiting for the batch's longest member",
    "queue_window": "waiting for a batch to form",
    "queue_busy": "waiting for the running step or batch to end",
    "queue_seats": "waiting for a seat",
    "queue_budget": "waiting for token budget",
    "queue_kv": "waiting for KV memory",
    "preempted": "eviction, swapping and recomputation",
    "slow_client": "a slow client",
    "tool_call": "tool calls",
    "memory_stall": "memory stalls",
    "thermal_throttle": "thermal throttling",
    "slow_rank": "a slow rank",
    "slow_link": "a slow tensor-parallel link",
    "queue_decode": "waiting for a decode replica",
    "transfer": "KV transfer",
    "front_end": "the front end",
    "other_ranks": "waiting for other data-parallel ranks",
    "pipeline": "waiting for a pipeline stage",
    "kv_load": "loading KV from host memory",
}
"""Each name, with its meaning in words that end the phrase "time spent on"."""
PAUSES = ("slow_client", "tool_call")


def column(cause: str) -> str:
    return f"why_{cause}_s"
