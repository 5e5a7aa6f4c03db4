"""The names of the summary's figures. Imports nothing, so that settings can be checked cheaply."""

METRICS = ("ttft", "tpot", "itl", "e2el")
PERCENTILES = {"median": 50.0, "p90": 90.0, "p99": 99.0, "p999": 99.9}

GROUP_FIGURES = (
    "completed",
    "rejected",
    "rejected_too_long",
    "cancelled",
    "truncated",
    "duration_s",
    "total_input_tokens",
    "total_output_tokens",
    "request_throughput",
    "output_throughput",
    "total_token_throughput",
    "request_goodput",
    *(f"{figure}_{metric}_ms" for metric in METRICS for figure in ("mean", *PERCENTILES, "max")),
    "p99_max_itl_ms",
    "mean_normalized_latency_ms",
    "median_queue_ms",
    "deadline_miss_share",
    "preemptions",
    "cached_tokens",
)
"""Those that an SLO may bound for a class as well as for the run."""

RUN_COLUMNS = ("run", "policy", "kind", "seed", "meets_slo", "slo_reason", "overloaded", "wall_s", "causes_s")

FIGURES = (
    *GROUP_FIGURES,
    "output_throughput_per_gpu",
    "mean_batch_size",
    "mean_acceptance_length",
    "cut_batches",
    "slot_efficiency",
    "padding_efficiency",
    "kv_efficiency",
    "kv_capacity_tokens",
    "weights_gib",
    "kv_cache_gib",
    "flop_utilization",
    "bandwidth_utilization",
    "fairness",
)


def of_class(column: str, class_name: str) -> str:
    """The summary's column for a figure that a class's own SLO bounds."""
    return f"{column}[{class_name}]"
