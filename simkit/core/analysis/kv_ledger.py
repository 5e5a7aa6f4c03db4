"""Where KV memory went. The ledger sums to the pool."""

from collections.abc import Sequence

import numpy as np

from simkit.core.analysis.arrays import Array, dot, running_sum_of, total
from simkit.core.analysis.rows import Rows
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
    growth = running_sum_of((_clock_integral(line, rows, end) for rows in line.row_blocks()), line.size)
    for cache, replicas in pools:
        own = slice(line.bounds[replicas.start], line.bounds[replicas.stop])
        items = total(
            _holdings(line, _holders(line, marks, own), cache.layout, padding, end, growth)
            for marks, _, _ in line.mark_blocks
        )
        items |= {item: max(items[item], 0.0) for item in ("reserved_unused", "fragmented")}
        unheld = total(_shared_and_spare(rows, cache, end) for rows in line.row_blocks(own))
        items["live"], spare = max(items["live"] - unheld["shared"], 0.0), unheld["spare"]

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


def _durations(rows: Rows, end: int) -> Array:
    return np.asarray(np.minimum(rows.duration, np.maximum(end - rows.start, 0)))


def _shared_and_spare(rows: Rows, cache: PagedCache, end: int) -> dict[str, float]:
    """A prefix cache may owe evictions, and makes them in whole blocks of all layers, or whole states."""
    spare, free, layout = rows["kv_spare"], rows["kv_free"], cache.layout
    if isinstance(cache, LabelledCache):
        spare = np.where(free - spare < max(layout.short_growth, layout.state_blocks), free, spare)
    else:
        spare = np.minimum(spare, free)
    block_time = _durations(rows, end) * layout.tokens_per_block
    return {"shared": dot(rows["kv_shared"], block_time), "spare": dot(spare, block_time)}


def _clock_integral(line: Timeline, rows: Rows, end: int) -> Array:
    """The decode clock over each row's time. Between decodes, the next token's KV is not there yet."""
    steps = rows.num_steps.astype(float)
    pairs = steps * (steps - 1) / 2
    within = rows.first * pairs + rows["growth"] * pairs * (2 * steps - 1) / 3
    clock = line.clock[rows.where] - (rows.decode_seqs == 0)
    return np.asarray(clock * _durations(rows, end).astype(float) + within)


def _holders(line: Timeline, marks: slice, own: slice) -> Array:
    rows = line.row[marks]
    return np.asarray(
        np.flatnonzero((line.context[marks] > 0) & (rows >= own.start) & (rows < own.stop)) + marks.start
    )


def _holdings(
    line: Timeline, marks: Array, layout: Layout, padding: Array, end: int, growth: Array
) -> dict[str, float]:
    """A mark stays on one side of the window, and either within or beyond its reservation."""
    first, last = line.row[marks], line.row[marks + 1]
    time = (np.minimum(line.start[last], end) - np.minimum(line.start[first], end)).astype(float)
    context, reserved, phase = line.context[marks], line.reserved[marks], line.phase[marks]
    tokens = context * time
    tail = (-context % layout.block_size) * time

    growing = np.flatnonzero(phase == log.DECODE)
    first, last, steps = first[growing], last[growing], np.maximum(line.tokens[marks[growing]], 1)
    joined = line.clock[first]
    # Drafts make a context grow faster than the decode clock, and a pipeline slower.
    pace = steps / np.maximum(line.clock[last] - joined, 1)
    tokens[growing] += (growth[last] - growth[first] - joined * time[growing]) * pace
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
        "reserved_unused": dot(held - live, is_reserved & ~is_finished),
        "held_by_finished": dot(held, is_finished),
        "fragmented": dot(held - live, ~(is_reserved | is_finished)),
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
