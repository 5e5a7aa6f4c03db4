"""What a workload is like, in the terms that decide how it batches."""

from pathlib import Path

import numpy as np

from simkit.core.workload import Floats, Ints, Workload
from simkit.workloads.build import build_workload, source_rows
from simkit.workloads.settings import WorkloadSettings
from simkit.workloads.traffic.arrivals import mean_rate

Lines = list[tuple[str, str]]
_BUDGETS = (512, 2048, 8192)
"""Common token budgets of a step. Unchunked, a longer prompt stalls every decode for longer than one."""
_MAX_CLASSES_SHOWN = 20


def describe(workload: Workload) -> Lines:
    """Labels and values for people to read. The workload's notes are not among them."""
    return [("Requests", f"{len(workload):,}"), *_arrivals(workload), *_contents(workload)]


def describe_trace(source: str, folder: Path = Path()) -> tuple[Lines, tuple[str, ...]]:
    """The same and the notes, for a trace as it stands, which may have no times."""
    settings = WorkloadSettings.parse({"trace": source, "arrivals": "all_at_once"})
    rows = source_rows(settings, seed=0, folder=folder)
    workload = build_workload(settings, seed=0, folder=folder)
    if "arrival_s" in rows.columns:
        timing = _first_turns(rows.columns["arrival_s"], rows.columns.get("follows"))
    else:
        timing = [("Arrivals", "no times: give the workload `arrivals`")]
    return [("Requests", f"{len(workload):,}"), *timing, *_contents(workload)], workload.notes


def reusable_tokens(workload: Workload) -> int:
    """Prompt tokens that an unlimited prefix cache would hit, with one request at a time in id order."""
    if workload.hash_ids is None:
        return 0
    block = workload.hash_block_size
    hashed = workload.prompt_tokens if workload.hashed_tokens is None else workload.hashed_tokens
    nodes: dict[tuple[int, int], int] = {}
    filled: list[int] = []  # The most tokens that any request has had in each block of the prefix tree.
    total = 0
    for ids, prompt, known in zip(
        workload.hash_ids, workload.prompt_tokens.tolist(), hashed.tolist(), strict=True
    ):
        node, hit = -1, 0
        for start, hash_id in zip(range(0, known, block), ids or (), strict=False):
            tokens = min(block, known - start)
            node = nodes.setdefault((node, hash_id), len(filled))
            if node == len(filled):
                filled.append(0)
            hit += min(tokens, filled[node])
            filled[node] = max(tokens, filled[node])
        total += min(hit, prompt)
    return total


def _arrivals(workload: Workload) -> Lines:
    if workload.concurrency is not None:
        return [("Arrivals", f"a closed loop of {workload.concurrency:,} clients")]
    cap = [("In flight", f"at most {workload.max_concurrency:,}")] if workload.max_concurrency else []
    return _first_turns(workload.arrival_s, workload.follows) + cap


def _first_turns(arrival_s: Floats, follows: Ints | None) -> Lines:
    if follows is None:
        return _timing(arrival_s)
    later = f"{(follows >= 0).sum():,} wait for a reply. The arrivals below are the first turns'"
    return [("Later turns", later), *_timing(arrival_s[follows < 0])]


def _timing(arrival_s: Floats) -> Lines:
    rate = mean_rate(arrival_s)
    if rate is None:
        return [("Arrivals", "all at once")]
    span_s = arrival_s[-1] - arrival_s[0]
    peaks = [
        f"; {_peak_count(arrival_s, window_s) / window_s:,.4g} in the busiest {name}"
        for window_s, name in ((60, "minute"), (1, "second"))
        if span_s >= 2 * window_s
    ]
    variation = float(np.diff(arrival_s).std() * rate)
    shape = f"{variation**-2:.3g}" if variation > 1e-3 else "even"
    return [
        ("Span", f"{span_s:,.6f}".rstrip("0").rstrip(".") + " s"),
        ("Rate", f"{rate:,.4g} requests/s{''.join(peaks)}"),
        ("Burstiness", f"{shape} (1 is Poisson, less is burstier); the gaps' CV is {variation:.2f}"),
    ]


def _peak_count(arrival_s: Floats, window_s: float) -> int:
    return int((np.searchsorted(arrival_s, arrival_s + window_s) - np.arange(len(arrival_s))).max())


def _contents(workload: Workload) -> Lines:
    prompts = workload.prompt_tokens
    over = ", ".join(f"{np.mean(prompts > budget):.1%} over {budget:,}" for budget in _BUDGETS)
    reuse = "unknown: there are no hash_ids"
    if workload.hash_ids is not None:
        tokens = reusable_tokens(workload)
        reuse = f"at most {tokens:,} prompt tokens ({tokens / prompts.sum():.1%}), with an unlimited cache"
    lines = [
        ("Prompt tokens", _spread(prompts)),
        ("Output tokens", _spread(workload.output_tokens)),
        ("Prompts that can stall a step", f"{over} tokens"),
        ("Prefix reuse", reuse),
    ]
    if workload.session_id is not None and len(sessions := workload.session_id[workload.session_id >= 0]):
        count = len(np.unique(sessions))
        lines.append(("Sessions", f"{count:,}, of {len(sessions) / count:.1f} requests on average"))
    return lines + _classes(workload)


def _spread(tokens: Ints) -> str:
    median, p90, p99 = np.percentile(tokens, [50, 90, 99])
    return (
        f"{tokens.sum():,} in all; mean {tokens.mean():,.0f}, median {median:,.0f}, "
        f"p90 {p90:,.0f}, p99 {p99:,.0f}, max {tokens.max():,}"
    )


def _classes(workload: Workload) -> Lines:
    lines = []
    for index, name in enumerate(workload.class_names[:_MAX_CLASSES_SHOWN]):
        members = np.flatnonzero(workload.class_index == index)
        text = f"{len(members):,} requests"
        if len(members):
            prompt, output = (
                np.median(workload.prompt_tokens[members]),
                np.median(workload.output_tokens[members]),
            )
            text += f"; median prompt {prompt:,.0f}, median output {output:,.0f}"
        lines.append((f"Class {name}", text))
    if (hidden := len(workload.class_names) - len(lines)) > 0:
        lines.append(("Other classes", f"{hidden:,}"))
    return lines
