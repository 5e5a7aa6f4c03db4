"""Each is one launch, and takes the arguments of its namesake in `operations`.

Inputs may be views of wider rows, but one token's values are consecutive. Offsets of tokens are 64-bit.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from simkit.calibration.kernels import operations

BLOCK = 1024
BLOCK_HEADS = 16


@triton.jit
def _add_norm(
    update: tl.tensor,
    residual: tl.tensor,
    weight: tl.tensor,
    normed: tl.tensor,
    summed: tl.tensor,
    EPSILON: tl.constexpr,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    columns = tl.arange(0, COLUMNS)
    inside = columns < WIDTH
    at = tl.program_id(0).to(tl.int64) * WIDTH + columns
    total = tl.load(update + at, inside, 0.0) + tl.load(residual + at, inside, 0.0)
    tl.store(summed + at, total, inside)
    exact = total.to(tl.float32)
    scale = tl.rsqrt(tl.sum(exact * exact, 0) / WIDTH + EPSILON)
    tl.store(normed + at, exact * scale * tl.load(weight + columns, inside).to(tl.float32), inside)


def add_norm(update: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    num_tokens, width = update.shape
    update, residual = update.contiguous(), residual.contiguous()
    normed, summed = torch.empty_like(update), torch.empty_like(update)
    columns = triton.next_power_of_2(width)
    _add_norm[(num_tokens,)](
        update,
        residual,
        weight,
        normed,
        summed,
        EPSILON=operations.NORM_EPSILON,
        WIDTH=width,
        COLUMNS=columns,
        num_warps=min(max(columns // 512, 1), 16),
    )
    return normed, summed


@triton.jit
def _norm_heads(
    heads: tl.tensor,
    weights: tl.tensor,
    output: tl.tensor,
    token_stride: tl.tensor,
    EPSILON: tl.constexpr,
    NUM_HEADS: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    HEADS: tl.constexpr,
    DIMS: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    head = tl.program_id(1) * HEADS + tl.arange(0, HEADS)[:, None]
    dims = tl.arange(0, DIMS)[None, :]
    inside = (head < NUM_HEADS) & (dims < HEAD_DIM)
    at = head * HEAD_DIM + dims
    exact = tl.load(heads + token * token_stride + at, inside, 0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(exact * exact, 1) / HEAD_DIM + EPSILON)
    normed = exact * scale[:, None] * tl.load(weights + at, inside).to(tl.float32)
    tl.store(output + token * NUM_HEADS * HEAD_DIM + at, normed, inside)


def norm_heads(heads: Tensor, weights: Tensor) -> Tensor:
    num_tokens, num_heads, head_dim = heads.shape
    output = heads.new_empty(heads.shape)
    _norm_heads[num_tokens, triton.cdiv(num_heads, BLOCK_HEADS)](
        heads,
        weights,
        output,
        heads.stride(0),
        EPSILON=operations.NORM_EPSILON,
        NUM_HEADS=num_heads,
        HEAD_DIM=head_dim,
        HEADS=BLOCK_HEADS,
        DIMS=triton.next_power_of_2(head_dim),
    )
    return output


@triton.jit
def _rope(
    heads: tl.tensor,
    cosines: tl.tensor,
    sines: tl.tensor,
    output: tl.tensor,
    token_stride: tl.tensor,
    NUM_HEADS: tl.constexpr,
    HALF: tl.constexpr,
    HEADS: tl.constexpr,
    DIMS: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    head = tl.program_id(1) * HEADS + tl.arange(0, HEADS)[:, None]
    dims = tl.arange(0, DIMS)[None, :]
    inside = (head < NUM_HEADS) & (dims < HALF)
    cosine = tl.load(cosines + token * HALF + dims, dims < HALF).to(tl.float32)
    # A token's sines come negated first, and then as they are.
    sine = tl.load(sines + (2 * token + 1) * HALF + dims, dims < HALF).to(tl.float32)
    at = head * 2 * HALF + dims
    source = heads + token * token_stride + at
    first = tl.load(source, inside).to(tl.float32)
    second = tl.load(source + HALF, inside).to(tl.float32)
    target = output + token * NUM_HEADS * 2 * HALF + at
    tl.store(target, first * cosine - second * sine, inside)
    tl.store(target + HALF, second * cosine + first * sine, inside)


def rope(heads: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    num_tokens, num_heads, head_dim = heads.shape
    output = heads.new_empty(heads.shape)
    _rope[num_tokens, triton.cdiv(num_heads, BLOCK_HEADS)](
        heads,
        cosines,
        sines,
        output,
        heads.stride(0),
        NUM_HEADS=num_heads,
        HALF=head_dim // 2,
        HEADS=BLOCK_HEADS,
        DIMS=triton.next_power_of_2(head_dim // 2),
    )
    return output


@triton.jit(do_not_specialize_on_alignment=["rows"])
def _write_kv(
    key_cache: tl.tensor,
    value_cache: tl.tensor,
    rows: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    key_stride: tl.tensor,
    value_stride: tl.tensor,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    token = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    inside = columns < WIDTH
    at = tl.load(rows + token).to(tl.int64) * WIDTH + columns
    tl.store(key_cache + at, tl.load(keys + token * key_stride + columns, inside), inside)
    tl.store(value_cache + at, tl.load(values + token * value_stride + columns, inside), inside)


def write_kv(key_cache: Tensor, value_cache: Tensor, rows: Tensor, keys: Tensor, values: Tensor) -> None:
    num_tokens, num_heads, head_dim = keys.shape
    width = num_heads * head_dim
    _write_kv[num_tokens, triton.cdiv(width, BLOCK)](
        key_cache,
        value_cache,
        rows,
        keys,
        values,
        keys.stride(0),
        values.stride(0),
        WIDTH=width,
        COLUMNS=BLOCK,
    )


@triton.jit
def _silu_product(projected: tl.tensor, output: tl.tensor, width: tl.tensor, COLUMNS: tl.constexpr) -> None:
    token = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    inside = columns < width
    source = projected + token * 2 * width + columns
    gate = tl.load(source, inside).to(tl.float32)
    up = tl.load(source + width, inside).to(tl.float32)
    tl.store(output + token * width + columns, gate * tl.sigmoid(gate) * up, inside)


def activate(projected: Tensor, is_gated: bool) -> Tensor:
    if not is_gated:
        # Torch does this in one pass already.
        return operations.activate(projected, is_gated)
    num_tokens, width = projected.shape[0], projected.shape[1] // 2
    output = projected.new_empty(num_tokens, width)
    _silu_product[num_tokens, triton.cdiv(width, BLOCK)](projected.contiguous(), output, width, COLUMNS=BLOCK)
    return output


OPERATIONS = operations.Operations(add_norm, norm_heads, rope, write_kv, activate)
