"""Where KV memory went. The ledger sums to the pool."""

from collections.abc import Sequence

import numpy as np

from simkit.core.analysis.arrays import Array, blocks, dot, running_sum, total
from simkit.core.analysis.timeline import Timeline
from simkit.core.state import record as log
from simkit.core.state.kv.contiguous import ContiguousCache
from simkit.core.state.kv.layout import Layout
from simkit.core.state.kv.paged import BOUNDLESS_POOL, PagedCache
from simkit.core.state.kv.runs import LabelledCache

KV_ITEMS = ("live", "reserved_unused", "held_by_finished", "fragmented", "cached", "free")


def kv_ledger(
    line: Timeline, pools: Sequence[tuple[PagedCache, range]], padding: Array, span: float, end: int
) -> tuple[dict[str, float], float]:
    """Token-picoseconds by item, and those allocated. `pools` has a cache of each pool, and its logs.

    It covers the `span` up to `end`. A paused request may hold its KV for longer, until its client gives up.
    """
    ledger, allocated = dict.fromkeys(KV_ITEMS, 0.0), 0.0
    starts = np.minimum(line.start, end)
    durations = np.minimum(line.duration, end - starts)
    growth = _clock_integral(line, durations)
    for cache, replicas in pools:
        rows = slice(line.bounds[replicas.start], line.bounds[replicas.stop])
        marks = np.flatnonzero((line.context > 0) & (line.row >= rows.start) & (line.row < rows.stop))
        parts = (marks[block] for block in blocks(0, len(marks)))
        items = total(_holdings(line, part, cache.layout, padding, starts, growth) for part in parts)
        block_time = durations[rows] * cache.layout.tokens_per_block
        items["live"] = max(items["live"] - dot(line.rows["kv_shared"][rows], block_time), 0.0)
        spare = dot(_spare_blocks(line, rows, cache), block_time)

        whole = cache.num_blocks * cache.layout.tokens_per_block * span * len(replicas)
        # Block tails are averaged over steps, not over time, so a full pool can seem a hair overfull.
        items["fragmented"] -= min(max(sum(items.values()) - whole, 0.0), items["fragmented"])
        in_use = sum(items.values())
        if in_use > whole * (1 + 1e-9):  # uneven growth is taken as even
            items, in_use = {item: amount * whole / in_use for item, amount in items.items()}, whole
        spare = min(spare, max(whole - in_use, 0.0))
        ledger["fragmented" if isinstance(cache, ContiguousCache) else "cached"] += spare
        ledger["free"] += max(whole - in_use - spare, 0.0) if cache.num_blocks < BOUNDLESS_POOL else 0.0
        for item, amount in items.items():
            ledger[item] += amount
        allocated += in_use
    return ledger, allocated


def _spare_blocks(line: Timeline, rows: slice, cache: PagedCache) -> Array:
    """A prefix cache may owe evictions, and makes them in whole blocks of all layers, or whole states."""
    spare, free = line.rows["kv_spare"][rows], line.rows["kv_free"][rows]
    if isinstance(cache, LabelledCache):
        return np.where(free - spare < max(cache.layout.short_growth, cache.layout.state_blocks), free, spare)
    return np.asarray(np.minimum(spare, free))


def _clock_integral(line: Timeline, durations: Array) -> Array:
    """Running sums of the decode clock over time. Between decodes, the next token's KV is not there yet."""
    steps = line.num_steps.astype(float)
    pairs = steps * (steps - 1) / 2
    within = line.rows["first"] * pairs + line.rows["growth"] * pairs * (2 * steps - 1) / 3
    return running_sum((line.clock[:-1] - (line.decode_seqs == 0)) * durations.astype(float) + within)


def _holdings(
    line: Timeline, marks: Array, layout: Layout, padding: Array, starts: Array, growth: Array
) -> dict[str, float]:
    """A mark stays on one side of the window, and either within or beyond its reservation."""
    time = line.over(starts, marks).astype(float)
    context, reserved, phase = line.context[marks], line.reserved[marks], line.phase[marks]
    tokens = context * time
    tail = (-context % layout.block_size) * time

    growing = np.flatnonzero(phase == log.DECODE)
    spans, on_clock = marks[growing], np.maximum(line.over(line.clock, marks[growing]), 1)
    steps = np.maximum(line.span_tokens[line.decodes.searchsorted(spans)], 1)
    # Drafts make a context grow faster than the decode clock, and a pipeline slower.
    tokens[growing] += (line.over(growth, spans) - line.clock[line.row[spans]] * time[growing]) * (
        steps / on_clock
    )
    before = context[growing].astype(np.int64) - 1
    tails = _tails_up_to(before + steps, layout.block_size) - _tails_up_to(before, layout.block_size)
    tail[growing] = tails / steps * time[growing]

    is_reserved = context <= reserved
    whole_blocks = -(-reserved.astype(np.int64) // layout.block_size) * layout.block_size
    held = _of_all_layers(np.where(is_reserved, whole_blocks * time, tokens + tail), time, layout)
    held += layout.state_blocks * layout.tokens_per_block * time
    live = _of_all_layers(tokens - padding[line.id[marks]] * time, time, layout) + layout.state_tokens * time
    is_finished = phase == log.HELD
    return {
        "live": dot(live, ~is_finished),
        "reserved_unused": max(dot(held - live, is_reserved & ~is_finished), 0.0),
        "held_by_finished": dot(held, is_finished),
        "fragmented": max(dot(held - live, ~(is_reserved | is_finished)), 0.0),
    }


def _tails_up_to(context: Array, block_size: int) -> Array:
    """The unfilled tokens of the last block, summed over the contexts from 1 to this."""
    rounds, rest = np.divmod(context, block_size)
    return np.asarray(
        rounds * (block_size * (block_size - 1) // 2) + rest * block_size - rest * (rest + 1) // 2
    )


def _of_all_layers(token_time: Array, time: Array, layout: Layout) -> Array:
    if layout.long_growth == layout.short_growth:
        return token_time
    beyond = np.maximum(token_time - layout.window * time, 0)
    return np.asarray(token_time - beyond * (1 - layout.long_growth / layout.short_growth))
