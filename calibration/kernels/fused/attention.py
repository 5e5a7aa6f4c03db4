"""Attention that splits each context into parts of one length, so that no block walks a long one alone.

A block takes one part of one sequence's keys, for one KV head. Its rows are a tile of the sequence's queries,
each with all the heads that share that KV head. A second kernel merges the parts by their log-sum-exp.
The launch depends only on what `Batch.shape` holds, so a CUDA graph serves every batch of that shape.
"""

from math import e, log2
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from simkit.calibration.kernels.batch import Group

ENOUGH_BLOCKS = 512
"""A few for each multiprocessor of a large GPU."""
MAX_DECODE_SPLIT = 1024
"""However many decodes there are: the longest may have most of the keys."""
KEYS_PER_ROW = 8
"""A part has at least this many keys for each row, or writing its result would cost more than it saves."""
MERGED_SPLITS = 16

# Triton would compile again for each value that is 1 or a multiple of 16, and for each alignment of a view.
_jit = triton.jit(
    do_not_specialize=["split_keys", "num_splits", "window"],
    do_not_specialize_on_alignment=["query_starts", "key_starts", "key_lengths"],
)


class Tiling(NamedTuple):
    rows: int
    num_tiles: int
    split_keys: int
    num_splits: int


def tiling(group: Group, num_heads: int, num_kv_heads: int, head_bytes: int) -> Tiling:
    num_rows = group.max_queries * num_heads // num_kv_heads
    # Few sizes, since each is compiled. The largest needs too much shared memory with wide heads.
    rows = 16 if num_rows <= 16 else 64 if num_rows <= 512 or head_bytes > 256 else 128
    num_tiles = triton.cdiv(num_rows, rows)
    num_blocks = len(group.spans) * num_kv_heads * num_tiles
    split_keys = triton.next_power_of_2(triton.cdiv(group.max_keys * num_blocks, ENOUGH_BLOCKS))
    split_keys = min(split_keys, MAX_DECODE_SPLIT if group.max_queries == 1 else group.max_keys)
    split_keys = max(split_keys, KEYS_PER_ROW * rows)
    return Tiling(rows, num_tiles, split_keys, triton.cdiv(group.max_keys, split_keys))


def split_kv(queries: Tensor, keys: Tensor, values: Tensor, group: Group) -> Tensor:
    (num_tokens, num_heads, head_dim), num_kv_heads = queries.shape, keys.shape[1]
    dims = max(16, triton.next_power_of_2(head_dim))
    head_bytes = dims * queries.element_size()
    rows, num_tiles, split_keys, num_splits = tiling(group, num_heads, num_kv_heads, head_bytes)
    output = queries.new_empty(queries.shape)
    log_sums = queries.new_empty((num_tokens, num_heads, num_splits), dtype=torch.float32)
    parts = output if num_splits == 1 else log_sums.new_empty((*log_sums.shape, head_dim))
    shared = {
        "parts": parts,
        "log_sums": log_sums,
        "query_starts": group.query_starts,
        "key_lengths": group.key_lengths,
        "split_keys": split_keys,
        "num_splits": num_splits,
        "window": group.window or group.max_keys,
        "NUM_HEADS": num_heads,
        "HEAD_DIM": head_dim,
        "DIMS": dims,
    }
    _attend[num_kv_heads * num_tiles, num_splits, len(group.spans)](
        queries,
        keys,
        values,
        group.key_starts,
        queries.stride(0),
        **shared,
        KV_HEADS=num_kv_heads,
        SCALE=log2(e) * head_dim**-0.5,
        ROWS=rows,
        KEYS=max(16, min(64, (16 << 10) // head_bytes)),
        num_warps=8 if rows == 128 else 4,
    )
    if num_splits > 1:
        _merge[group.max_queries * num_heads, len(group.spans)](output, **shared, SPLITS=MERGED_SPLITS)
    return output


@_jit
def _attend(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    key_starts: tl.tensor,
    query_stride: tl.tensor,
    parts: tl.tensor,
    log_sums: tl.tensor,
    query_starts: tl.tensor,
    key_lengths: tl.tensor,
    split_keys: tl.tensor,
    num_splits: tl.tensor,
    window: tl.tensor,
    NUM_HEADS: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    DIMS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SCALE: tl.constexpr,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    GROUP: tl.constexpr = NUM_HEADS // KV_HEADS
    kv_head, split, seq = tl.program_id(0) % KV_HEADS, tl.program_id(1), tl.program_id(2)
    # The last queries see the most keys, so they start first.
    first_row = (tl.num_programs(0) - 1 - tl.program_id(0)) // KV_HEADS * ROWS
    query_start = tl.load(query_starts + seq)
    num_queries = tl.load(query_starts + seq + 1) - query_start
    context = tl.load(key_lengths + seq) - num_queries
    begin = tl.maximum(split * split_keys, context + first_row // GROUP + 1 - window)
    end = context + tl.minimum(num_queries, (first_row + ROWS - 1) // GROUP + 1)
    end = tl.minimum(end, (split + 1) * split_keys)
    if (begin >= end) | (first_row >= num_queries * GROUP):
        return

    rows, dims = first_row + tl.arange(0, ROWS), tl.arange(0, DIMS)[None, :]
    is_query, is_dim = rows < num_queries * GROUP, dims < HEAD_DIM
    token, head = (query_start + rows // GROUP).to(tl.int64), kv_head * GROUP + rows % GROUP
    query_at = token * query_stride + head * HEAD_DIM
    query = tl.load(queries + query_at[:, None] + dims, is_query[:, None] & is_dim, 0.0)
    position = (context + rows // GROUP)[:, None]
    first_key = tl.load(key_starts + seq).to(tl.int64)

    # Finite, so that a row that has seen no key yet gives zeros and not NaN.
    peak = tl.full([ROWS], -1e30, tl.float32)
    total = tl.zeros([ROWS], tl.float32)
    weighted = tl.zeros([ROWS, DIMS], tl.float32)
    for start in range(begin, end, KEYS):
        index = start + tl.arange(0, KEYS)
        at = ((first_key + index) * KV_HEADS + kv_head)[:, None] * HEAD_DIM + dims
        is_held = (index < end)[:, None] & is_dim
        scores = tl.dot(query, tl.trans(tl.load(keys + at, is_held, 0.0))) * SCALE
        distance = position - index[None, :]
        is_seen = (distance >= 0) & (distance < window) & (index < end)[None, :]
        scores = tl.where(is_seen, scores, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights, fade = tl.exp2(scores - new_peak[:, None]), tl.exp2(peak - new_peak)
        value = tl.load(values + at, is_held, 0.0)
        weighted = tl.dot(weights.to(value.dtype), value, weighted * fade[:, None])
        total = total * fade + tl.sum(weights, 1)
        peak = new_peak

    # A row that saw a key has a total of at least 1. The merge reads no other.
    total = tl.maximum(total, 1.0)
    part = (token * NUM_HEADS + head) * num_splits + split
    tl.store(parts + part[:, None] * HEAD_DIM + dims, weighted / total[:, None], is_query[:, None] & is_dim)
    tl.store(log_sums + part, peak + tl.log2(total), is_query)


@_jit
def _merge(
    output: tl.tensor,
    parts: tl.tensor,
    log_sums: tl.tensor,
    query_starts: tl.tensor,
    key_lengths: tl.tensor,
    split_keys: tl.tensor,
    num_splits: tl.tensor,
    window: tl.tensor,
    NUM_HEADS: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    DIMS: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    seq = tl.program_id(1)
    token = tl.load(query_starts + seq) + tl.program_id(0) // NUM_HEADS
    later_queries = tl.load(query_starts + seq + 1) - 1 - token
    if later_queries < 0:
        return
    position = tl.load(key_lengths + seq) - 1 - later_queries
    # Only the parts that hold a key which this query sees were written.
    begin, end = tl.maximum(position + 1 - window, 0) // split_keys, position // split_keys + 1
    row = token.to(tl.int64) * NUM_HEADS + tl.program_id(0) % NUM_HEADS
    dims = tl.arange(0, DIMS)

    peak = tl.full([], -1e30, tl.float32)
    total = tl.full([], 0.0, tl.float32)
    weighted = tl.zeros([DIMS], tl.float32)
    for start in range(begin, end, SPLITS):
        split = start + tl.arange(0, SPLITS)
        part = row * num_splits + split
        log_sum = tl.load(log_sums + part, split < end, float("-inf"))
        is_held = (split < end)[:, None] & (dims < HEAD_DIM)[None, :]
        means = tl.load(parts + part[:, None] * HEAD_DIM + dims[None, :], is_held, 0.0)
        new_peak = tl.maximum(peak, tl.max(log_sum, 0))
        weights, fade = tl.exp2(log_sum - new_peak), tl.exp2(peak - new_peak)
        weighted = weighted * fade + tl.sum(weights[:, None] * means, 0)
        total = total * fade + tl.sum(weights, 0)
        peak = new_peak
    tl.store(output + row * HEAD_DIM + dims, weighted / total, dims < HEAD_DIM)
