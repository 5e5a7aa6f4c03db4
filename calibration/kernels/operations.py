"""Everything in a decoder but attention. The sweep times these very functions."""

from collections.abc import Callable
from math import log
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

ROPE_BASE = 10_000.0
NORM_EPSILON = 1e-6


def as_weight(values: Tensor, k: int, n: int) -> Tensor:
    """A (..., k, n) view of the last dimension, in the layout that the device multiplies fastest."""
    if values.is_cuda or values.dtype != torch.float32:
        return values.view(*values.shape[:-1], n, k).transpose(-2, -1)
    return values.view(*values.shape[:-1], k, n)


def multiplier(weight: Tensor) -> Callable[[Tensor], Tensor]:
    """The product of tokens with a (k, n) weight. FP8 has one fixed scale for each tensor."""
    if weight.dtype != torch.float8_e4m3fn:
        return lambda tokens: torch.mm(tokens, weight)
    scale = torch.ones((), device=weight.device)
    # Engines accumulate fast too. Torch's default pauses the tensor cores to add up in full precision.
    return lambda tokens: torch._scaled_mm(  # noqa: SLF001  (torch has no public name for it)
        tokens.to(weight.dtype), weight, scale, scale, out_dtype=tokens.dtype, use_fast_accum=True
    )


def norm(hidden: Tensor, weight: Tensor) -> Tensor:
    return functional.rms_norm(hidden, weight.shape, weight, NORM_EPSILON)


def add_norm(update: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The next block's input, and the new residual."""
    residual = residual + update
    return norm(residual, weight), residual


def norm_heads(heads: Tensor, weights: Tensor) -> Tensor:
    """Each of (tokens, heads, head size) by itself, with weights of its own."""
    return torch.rms_norm(heads, heads.shape[-1:], eps=NORM_EPSILON) * weights


def rope_angles(positions: Tensor, head_dim: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The cosines and signed sines that `rope` takes."""
    rates = (torch.arange(0, head_dim, 2, device=positions.device) * (-log(ROPE_BASE) / head_dim)).exp()
    angles = positions.view(-1, 1, 1, 1) * rates
    sines = angles.sin()
    return angles.cos().to(dtype), torch.cat([-sines, sines], dim=2).to(dtype)


def split_heads(projected: Tensor, num_kv_heads: int, head_dim: int) -> tuple[Tensor, Tensor]:
    """All heads but the last `num_kv_heads`, and those: values from the rest, or keys from queries."""
    heads = projected.view(projected.shape[0], -1, head_dim)
    rest, last = heads.split_with_sizes([heads.shape[1] - num_kv_heads, num_kv_heads], 1)
    return rest, last


def rope(heads: Tensor, cosines: Tensor, sines: Tensor) -> Tensor:
    """Rotate (tokens, heads, head size) by position, pairing each half of a head with the other."""
    halves = heads.view(*heads.shape[:2], 2, -1)
    return torch.addcmul(halves * cosines, halves.flip(2), sines).flatten(2)


def write_kv(key_cache: Tensor, value_cache: Tensor, rows: Tensor, keys: Tensor, values: Tensor) -> None:
    key_cache.index_copy_(0, rows, keys)
    value_cache.index_copy_(0, rows, values)


def activate(projected: Tensor, is_gated: bool) -> Tensor:
    if not is_gated:
        return functional.relu(projected)
    gate, up = projected.chunk(2, dim=-1)
    return functional.silu(gate) * up


class Operations(NamedTuple):
    """The element-wise work that a fused kernel can take over."""

    norm: Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]] = add_norm
    head_norm: Callable[[Tensor, Tensor], Tensor] = norm_heads
    rope: Callable[[Tensor, Tensor, Tensor], Tensor] = rope
    kv_write: Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], None] = write_kv
    activation: Callable[[Tensor, bool], Tensor] = activate


def experts(
    hidden: Tensor,
    choices: Tensor,
    shares: Tensor,
    gate_up: Tensor,
    down: Tensor,
    activation: Callable[[Tensor, bool], Tensor] = activate,
) -> Tensor:
    """Send each token through its chosen experts, and sum their outputs by share.

    `choices` and `shares` are (tokens, top k). The weights are (experts, k, n).
    """
    num_tokens, top_k = choices.shape
    sorted_choices, order = choices.flatten().sort()
    every_expert = torch.arange(gate_up.shape[0], device=hidden.device)
    ends = torch.searchsorted(sorted_choices, every_expert, right=True, out_int32=True)
    inner = functional.grouped_mm(hidden.index_select(0, order // top_k), gate_up, offs=ends)
    outputs = functional.grouped_mm(activation(inner, True), down, offs=ends)
    by_token = torch.empty_like(outputs).index_copy_(0, order, outputs).view(num_tokens, top_k, -1)
    return (by_token * shares.unsqueeze(-1)).sum(1)


def sample(logits: Tensor) -> Tensor:
    """Greedy sampling."""
    return logits.float().argmax(-1)
