"""Where GPU time went. The ledger sums to the run."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simkit.core.analysis.arrays import Array, blocks, dot, sum_by, total
from simkit.core.analysis.step_times import StepTimes
from simkit.core.state import record as log

GPU_ITEMS = (
    "useful_prefill", "useful_decode", "padding", "finished_slots", "recomputation", "swapping", "overhead",
    "faults", "drafting", "rejected_drafts", "rank_wait", "bubbles", "idle",
)  # fmt: skip


class Part(NamedTuple):
    """The rows of like replicas."""

    rows: slice
    num_ranks: int
    num_stages: int


def gpu_ledger(times: StepTimes, parts: Sequence[Part], whole: float) -> dict[str, float]:
    """Picoseconds of whole replicas. What no item takes is idle."""
    ledger = total(_part_items(times, part) for part in parts)
    ledger["idle"] = max(whole - sum(ledger.values()), 0.0)
    return {item: ledger[item] for item in GPU_ITEMS}


def _part_items(times: StepTimes, part: Part) -> dict[str, float]:
    line, rows = times.timeline, part.rows
    redone = np.flatnonzero(times.redone_tokens)
    redone_tokens = sum_by(line.chunk_rows[redone], times.redone_tokens[redone], line.size)
    drafts, accepted = line.term(log.DRAFTS), line.term(log.ACCEPTED)
    ledger = total(
        _step_items(times, block, redone_tokens[block], drafts[block], accepted[block])
        for block in blocks(rows.start, rows.stop)
    )

    def halted(*kinds: int) -> float:
        return float(line.duration[rows][np.isin(line.kind[rows], kinds)].sum(dtype=float))

    def termed(term: int) -> float:
        return float(line.term(term)[rows].sum(dtype=float)) if line.has(term) else 0.0

    ledger["swapping"] = halted(log.SWAP)
    ledger["faults"] = halted(log.STALL) + sum(
        extra[rows].sum(dtype=float) for extra in times.faults.values()
    )
    ledger["rank_wait"] = halted(log.OTHER_RANKS) + termed(log.RANK_WAIT)
    ledger["useful_prefill"] += termed(log.EXPERTS_ON_PROMPTS)
    ledger["useful_decode"] += termed(log.OTHERS_EXPERTS) - termed(log.EXPERTS_ON_PROMPTS)
    if part.num_stages > 1:
        stage_time = part.num_stages * halted(log.STEP, log.BUBBLE, log.SWAP, log.STALL)
        ledger["bubbles"] = max(stage_time - sum(ledger.values()), 0.0)
    return {item: amount / (part.num_ranks * part.num_stages) for item, amount in ledger.items()}


def _step_items(
    times: StepTimes, rows: slice, redone_tokens: Array, drafts: Array, accepted: Array
) -> dict[str, float]:
    """A step's shared work is split by tokens; prompts and decodes each bear their attention."""
    line, overhead, verifying = times.timeline, times.overhead(rows), times.verifying[rows]
    prefill_tokens, decode_seqs = line.prefill_tokens[rows], line.decode_seqs[rows]
    drafting = np.minimum(times.drafting[rows], times.work[rows] - overhead)
    kernels = times.work[rows] - overhead - drafting
    attention = times.prefill_attention[rows] + times.decode_attention[rows]
    in_drafts = np.zeros(len(kernels))
    if drafts.any():  # they bear what they add, or their share by tokens if that is more
        by_tokens = (kernels - attention) * (drafts / np.maximum(times.num_tokens[rows] + drafts, 1))
        in_drafts = np.minimum(np.maximum(verifying, by_tokens), kernels)
        kernels = kernels - in_drafts
    kept = accepted / np.maximum(drafts, 1)
    shared = np.maximum(kernels - attention, 1e-9)
    in_prompts = times.prefill_attention[rows] + shared * prefill_tokens / np.maximum(
        times.num_tokens[rows], 1
    )
    prefill = kernels * in_prompts / (attention + shared)
    decode = np.maximum(kernels - prefill, 0) * (decode_seqs > 0)

    per_prompt_token, padding_tokens = prefill / np.maximum(prefill_tokens, 1), times.padding_tokens[rows]
    finished_share = line.rows["finished_seqs"][rows] / np.maximum(decode_seqs, 1)
    decode_padding = np.minimum(times.decode_padding[rows], decode)
    return {
        "useful_prefill": dot(per_prompt_token, prefill_tokens - padding_tokens - redone_tokens),
        "useful_decode": dot(decode - decode_padding, 1 - finished_share) + dot(in_drafts, kept),
        "padding": dot(per_prompt_token, padding_tokens) + dot(decode_padding, 1 - finished_share),
        "finished_slots": dot(decode, finished_share),
        "recomputation": dot(per_prompt_token, redone_tokens),
        "overhead": overhead.sum(dtype=float),
        "drafting": drafting.sum(dtype=float),
        "rejected_drafts": dot(in_drafts, 1 - kept),
    }
