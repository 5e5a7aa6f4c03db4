"""What each column of the results means. `simkit list columns` and the manual's reference print this."""

from collections.abc import Mapping
from typing import NamedTuple

from simkit.core.causes import CAUSES, column


class Table(NamedTuple):
    about: str
    columns: Mapping[str, str]


_STATISTICS = {
    "mean": "Mean",
    "median": "Median",
    "p90": "90th percentile of",
    "p99": "99th percentile of",
    "p999": "99.9th percentile of",
    "max": "Largest",
}
_LATENCIES = {
    "ttft": "time to the first token",
    "tpot": "time per output token after the first",
    "itl": "gap between two tokens, over all gaps of all requests",
    "e2el": "time to the last token",
}
_OF_REQUESTS = {
    "completed": "Requests that got their whole reply.",
    "rejected": "Requests that were turned away.",
    "rejected_too_long": "Of those, the ones whose prompt reached `max_model_len`.",
    "cancelled": "Requests whose client gave up.",
    "truncated": "Completed requests whose output was cut at `max_tokens` or `max_model_len`.",
    "duration_s": "From the first arrival to the last finish.",
    "total_input_tokens": "Prompt tokens of the completed requests.",
    "total_output_tokens": "Output tokens of the completed requests.",
    "request_throughput": "Completed requests per second.",
    "output_throughput": "Output tokens per second.",
    "total_token_throughput": "Prompt and output tokens per second.",
    "request_goodput": "Requests per second that meet every bound of `slo.per_request`.",
    "steady_request_throughput": "`request_throughput` without the run's filling and draining.",
    "steady_request_goodput": "`request_goodput` without the run's filling and draining.",
    "slo_attainment": "The share of requests that meet `slo.per_request`. Those that do not complete miss.",
    **{
        f"{statistic}_{latency}_ms": f"{words} {meaning}."
        for latency, meaning in _LATENCIES.items()
        for statistic, words in _STATISTICS.items()
    },
    "p99_max_itl_ms": "99th percentile of each request's worst gap. Judge stalls by this.",
    "mean_normalized_latency_ms": "Mean of each request's time to the last token, per output token.",
    "median_queue_ms": "Median wait in the queue before a request's first step.",
    "deadline_miss_share": "Of the requests with a `deadline_ms`, the share that did not complete within it.",
    "preemptions": "Evictions.",
    "cached_tokens": "Prompt tokens found in the prefix cache at first admission.",
    "prefix_hit_rate": "Cached over all prompt tokens.",
    "max_prefix_hit_rate": "The hit rate if the whole fleet shared one unlimited cache.",
}
_SUMMARY = {
    "run": "The run's label: its policy's, with its swept values.",
    "policy": "The label of its entry in `policies`.",
    "kind": "That entry's kind.",
    "gpus": "GPUs in the whole fleet.",
    "cost_model": "What priced the steps.",
    **_OF_REQUESTS,
    "output_throughput_per_gpu": "Output tokens per second and GPU.",
    "mean_batch_size": "Sequences per step.",
    "mean_acceptance_length": "Under speculation, tokens per verification.",
    "cut_batches": "Lockstep batches that were made smaller to fit in memory.",
    "slot_efficiency": "Output tokens over the output slots computed.",
    "padding_efficiency": "Prompt tokens over the prompt slots computed.",
    "kv_efficiency": "The share of allocated KV memory that holds live tokens, weighted by time.",
    "kv_capacity_tokens": "The KV pool of one replica or rank. With separate pools, a decode replica's.",
    "weights_gib": "Weights on the fullest GPU. With separate pools, on a decode GPU.",
    "kv_cache_gib": "KV memory on that GPU.",
    "flop_utilization": "The FLOPs that the requests needed, over the GPUs' peak. Padding, finished slots, "
    "recomputation, drafting and rejected drafts do not count.",
    "bandwidth_utilization": "All bytes that the steps read and wrote, over the GPUs' peak.",
    "fairness": "Jain's index of the classes' service while all of them had requests waiting. 1 is equal.",
    "meets_slo": "Whether the run meets `slo`. Empty if that has no bounds.",
    "slo_reason": "The bounds that it misses.",
    "overloaded": "Whether the run shows the server falling ever further behind. Empty with no rate.",
    "wall_s": "Your computer's time to simulate and measure the run, without imports, tables or files.",
}
_REQUESTS = {
    "id": "Its position in order of arrival, from 0.",
    "arrival_s": "When it was sent.",
    "prompt_tokens": "The length of its prompt.",
    "output_tokens": "The length of its reply in the workload.",
    "generated_tokens": "The output tokens that it got.",
    "status": "`completed`, `rejected` or `cancelled`.",
    "reason": "Why it did not complete.",
    "first_token_s": "When its first token came.",
    "finish_s": "When it ended. Empty if it was rejected.",
    "ttft_ms": "Time to its first token.",
    "tpot_ms": "Mean time per output token after the first.",
    "max_itl_ms": "Its worst gap between two tokens.",
    "e2el_ms": "Time to its last token.",
    "queue_ms": "Its wait in the queue before its first step.",
    "preemptions": "How often it was evicted.",
    "cached_tokens": "Prompt tokens found in the prefix cache at its first admission.",
    "replica": "The replica that it was routed to.",
    "decode_replica": "With separate pools, the replica that decoded it.",
    "rank": "Its data-parallel rank.",
    "recomputed_tokens": "Tokens that were computed again, because their KV had been dropped.",
    "class": "Its class, if the workload names any.",
    "warmup": "Whether it arrived within `warmup_s`, and so is left out of the summary.",
    "blocker_id": "The request most to blame for its largest delay.",
    **{column(cause): f"Time spent on {meaning}." for cause, meaning in CAUSES.items()},
}
_PLACE = {"replica": "The replica.", "rank": "Its data-parallel rank."}
_STEPS = {
    **_PLACE,
    "start_s": "When the first step began.",
    "duration_s": "The time of all the row's steps. In a pipeline, their time in the first stage.",
    "num_steps": "The steps in this row.",
    "prefill_tokens": "Prompt tokens in each step, padding included.",
    "decode_seqs": "Decode slots in each step, finished ones included.",
    "padding_tokens": "The prompt tokens that are padding.",
    "finished_seqs": "The decode slots of requests that have finished.",
    "waiting": "Requests in the queue.",
    "running": "Requests with a seat.",
    "kv_used_tokens": "KV memory in use in the last step.",
    "stop_reason": "Why the queue's head was not admitted: `window`, `busy`, `seats`, `budget` or `kv`.",
    "culprit_id": "The request with the largest chunk, or else the longest context.",
    "draft_tokens": "Drafts that were verified.",
    "accepted_tokens": "Drafts that were accepted.",
    "pipeline_s": "The batch's time from leaving the first stage to leaving the last.",
    "growth_s": "How much longer each step takes than the one before, as the contexts grow.",
    "decode_index": "A running count of decode steps, which links the row to `phases`. -1 without decodes.",
}
_PHASES = {
    "id": "The request.",
    **_PLACE,
    "phase": "`queued`, `prefill`, `decode`, `skipped` (it has a seat, and no part in the step), `held` "
    "(finished, in a lockstep batch), `evicted`, `kv_load`, `slow_client`, `tool_call`, `queued_decode`, "
    "`transfer` or `handoff`. In `handoff`, a prefill replica still holds its KV, so that overlaps the two "
    "before it.",
    "start_s": "When the phase began.",
    "end_s": "When it ended.",
    "tokens": "The request's tokens that were computed in it.",
    "padding_tokens": "Padding that was computed beside them.",
    "gives_token": "Whether it yields output.",
    "decode_index": "That of its first step in `steps`. -1 unless it decodes.",
}
_HALTS = {
    **_PLACE,
    "start_s": "When the halt began.",
    "end_s": "When it ended.",
    "cause": "`preempted` (a swap), `memory_stall`, or the `slow_client` or `tool_call` of a lockstep batch.",
    "kv_used_tokens": "KV memory in use.",
    "culprit_id": "The member of a lockstep batch that paused.",
}
_LEDGERS = {
    "ledger": "`gpu_time` or `kv_memory`.",
    "item": "What the time or memory went to.",
    "amount": "Seconds summed over the replicas, or mean tokens.",
    "share": "Its share of its ledger.",
}
_GPU_TIME = {
    "useful_prefill": "Computing prompts for the first time.",
    "useful_decode": "Computing the tokens of replies.",
    "padding": "Computing and reading padding.",
    "finished_slots": "Decoding for the finished members of a lockstep batch.",
    "recomputation": "Computing dropped KV again.",
    "swapping": "Copying KV to the host and back, while steps wait.",
    "overhead": "Launches and host work.",
    "faults": "Time that disturbances added.",
    "drafting": "Running the drafter.",
    "rejected_drafts": "Verifying drafts that were not accepted.",
    "rank_wait": "Standing idle for another data-parallel rank.",
    "bubbles": "A pipeline stage's wait for a batch.",
    "idle": "The rest.",
}
_KV_MEMORY = {
    "live": "Tokens of requests that have not finished.",
    "reserved_unused": "Set aside and not yet filled, or filled with padding.",
    "held_by_finished": "Held by the finished members of a lockstep batch.",
    "fragmented": "The tails of blocks, averaged over a request's steps, and holes in a contiguous cache.",
    "cached": "Prefixes that no request holds, sampled once for each row of `steps`.",
    "free": "The rest.",
}
_REPLICAS = {
    "replica": "Its number. Prefill replicas come first.",
    "role": "`prefill`, `decode` or `both`.",
    "gpus": "Its GPUs.",
    "requests": "The requests that it was sent.",
    "prefill_tokens": "The prompt tokens that it computed.",
    "output_tokens": "The tokens that it generated.",
    "busy_share": "The share of the run in which it ran steps.",
    "preemptions": "Its evictions.",
    "cached_tokens": "Prompt tokens found in its prefix cache.",
}

COLUMNS = {
    "summary": Table(
        "One row per run. Each swept key and each of a policy's `metrics()` adds a column. With `repeats`, "
        "`COLUMN_ci95` is half the width of a mean's 95% interval. `COLUMN[CLASS]` is a figure that a "
        "class's own SLO bounds.",
        _SUMMARY,
    ),
    "requests": Table("One row per request. Its `why_` columns sum to its end-to-end latency.", _REQUESTS),
    "steps": Table("One row per step, or per unbroken run of like steps.", _STEPS),
    "phases": Table("One row for each time that a request spent in one state.", _PHASES),
    "halts": Table("One row for each time that a replica had work and ran no step.", _HALTS),
    "ledgers": Table("One row per item of the two ledgers.", _LEDGERS),
    "replicas": Table("One row per replica.", _REPLICAS),
    "classes": Table(
        "One row per class. Its other columns are the summary's, from `completed` to `max_prefix_hit_rate`. "
        "Its rates are over the whole run.",
        {"class": "The class's name."},
    ),
    "verifications": Table(
        "Under speculation, one row per decode of each request, in the order of `phases`.",
        {"tokens": "The tokens that it yielded."},
    ),
}
LEDGERS = {
    "gpu_time": Table(
        "These items sum to the run's time on every replica. Work that prompts and decodes share is split by "
        "tokens.",
        _GPU_TIME,
    ),
    "kv_memory": Table("These items sum to the KV pool.", _KV_MEMORY),
}
