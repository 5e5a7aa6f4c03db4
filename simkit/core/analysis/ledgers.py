"""Where GPU time went. The ledger sums to the run."""

from collections.abc import Sequence

import numpy as np

from simkit.core.analysis.arrays import dot, total
from simkit.core.analysis.attribution import Part
from simkit.core.analysis.step_times import StepTimes
from simkit.core.state import record as log

GPU_ITEMS = (
    "useful_prefill", "useful_decode", "padding", "finished_slots", "recomputation", "swapping", "overhead",
    "faults", "drafting", "rejected_drafts", "rank_wait", "bubbles", "idle",
)  # fmt: skip


def gpu_ledger(pools: Sequence[tuple[Part, list[dict[str, float]]]], whole: float) -> dict[str, float]:
    """Picoseconds of whole replicas, from each pool's `block_items`. What no item takes is idle."""
    ledger = total(_of_replicas(part, total(items)) for part, items in pools)
    ledger["idle"] = max(whole - sum(ledger.values()), 0.0)
    return {item: ledger[item] for item in GPU_ITEMS}


def block_items(times: StepTimes) -> dict[str, float]:
    """The items of a block's rows, and `busy`: the time in which any stage has work."""
    rows, items = times.rows, _step_items(times)

    def halted(kind: int) -> float:
        return float(rows.duration[rows.kind == kind].sum(dtype=float))

    def termed(term: int) -> float:
        return float(rows.term(term).sum(dtype=float)) if rows.has(term) else 0.0

    items["swapping"] = halted(log.SWAP)
    items["faults"] = halted(log.STALL) + sum(extra.sum(dtype=float) for extra in times.faults.values())
    items["rank_wait"] = halted(log.OTHER_RANKS) + termed(log.RANK_WAIT)
    items["useful_prefill"] += termed(log.EXPERTS_ON_PROMPTS)
    items["useful_decode"] += termed(log.OTHERS_EXPERTS) - termed(log.EXPERTS_ON_PROMPTS)
    items["busy"] = sum(map(halted, (log.STEP, log.BUBBLE, log.SWAP, log.STALL)))
    return items


def _of_replicas(part: Part, items: dict[str, float]) -> dict[str, float]:
    busy = items.pop("busy")
    if part.num_stages > 1:
        items["bubbles"] = max(part.num_stages * busy - sum(items.values()), 0.0)
    return {item: amount / (part.num_ranks * part.num_stages) for item, amount in items.items()}


def _step_items(times: StepTimes) -> dict[str, float]:
    """A step's shared work is split by tokens; prompts and decodes each bear their attention."""
    rows, overhead, verifying = times.rows, times.overhead(), times.verifying
    prefill_tokens, decode_seqs = rows.prefill_tokens, rows.decode_seqs
    drafts, accepted = rows.term(log.DRAFTS), rows.term(log.ACCEPTED)
    redone_tokens = rows.by_row(times.redone_tokens) if times.redone_tokens.any() else 0 * prefill_tokens
    drafting = np.minimum(times.drafting, times.work - overhead)
    kernels = times.work - overhead - drafting
    attention = times.prefill_attention + times.decode_attention
    in_drafts = np.zeros(len(kernels))
    if drafts.any():  # they bear what they add, or their share by tokens if that is more
        by_tokens = (kernels - attention) * (drafts / np.maximum(times.num_tokens + drafts, 1))
        in_drafts = np.minimum(np.maximum(verifying, by_tokens), kernels)
        kernels = kernels - in_drafts
    kept = accepted / np.maximum(drafts, 1)
    shared = np.maximum(kernels - attention, 1e-9)
    in_prompts = times.prefill_attention + shared * prefill_tokens / np.maximum(times.num_tokens, 1)
    prefill = kernels * in_prompts / (attention + shared)
    decode = np.maximum(kernels - prefill, 0) * (decode_seqs > 0)

    per_prompt_token, padding_tokens = prefill / np.maximum(prefill_tokens, 1), times.padding_tokens
    finished_share = rows["finished_seqs"] / np.maximum(decode_seqs, 1)
    decode_padding = np.minimum(times.decode_padding, decode)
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
