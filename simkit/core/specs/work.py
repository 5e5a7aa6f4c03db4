"""The FLOPs and bytes of a step on one tensor-parallel rank."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simkit.core.deployment import Deployment
from simkit.core.specs.matrix import Matrix
from simkit.core.specs.model import Model


@dataclass(frozen=True, slots=True)
class AttentionWork:
    """One rank's attention. Work is that of one layer; a pair is one query against one key, in all heads."""

    num_full_layers: int
    num_window_layers: int
    window: int | None
    num_heads: int
    num_kv_heads: int
    head_dim: int
    prefill_pair_flops: float
    decode_pair_flops: float
    """More than in prefill under latent attention, which decodes on the compressed vectors."""
    context_token_flops: float
    """Latent attention expands each token of a chunk's context again. Otherwise 0."""
    kv_token_bytes: float
    """Read per token of context, and written per new token."""
    query_token_bytes: float
    """A new token's query read and its output written."""

    @property
    def num_layers(self) -> int:
        return self.num_full_layers + self.num_window_layers


@dataclass(frozen=True, slots=True)
class RankWork:
    matrices: tuple[Matrix, ...]
    """Multiplied by every token."""
    head: Matrix
    """Multiplied by one token of each sequence."""
    attention: AttentionWork
    elementwise_token_bytes: float
    """Per token over all layers: norms, residuals, rotary embedding, activation function, writing KV."""
    sampler_seq_bytes: float
    """Per sequence: its logits, widened to 32 bits, normalised and searched."""
    num_kernels: int
    """Launched by a step."""
    num_all_reduces: int
    """In a step. 0 on one GPU."""
    all_reduce_token_bytes: float
    """The size of one all-reduce's message, per token."""
    link_token_bytes: float
    """What a rank sends for that message: 2 (ranks - 1) / ranks of it."""


@lru_cache(maxsize=64)
def rank_work(model: Model, tp: int = 1) -> RankWork:
    """Raises `InputError` if the model cannot be split over `tp` ranks."""
    matrices, attention = model.matrices(tp), _attention_work(model, tp)
    # In a layer: norms, rotary embedding, KV write, attention and activation function.
    # Once: embedding, last norm, head and sampling.
    other_kernels = model.num_layers * (model.norms_per_layer + 2 * model.qk_norm + 4) + 4
    message_bytes = model.hidden_size * model.activation_bytes
    return RankWork(
        matrices=matrices,
        head=model.head(tp),
        attention=attention,
        elementwise_token_bytes=_elementwise_token_bytes(model, matrices, attention),
        sampler_seq_bytes=model.vocab_size * (model.activation_bytes + 4 * 4),
        num_kernels=sum(matrix.num_layers for matrix in matrices) + other_kernels,
        num_all_reduces=2 * model.num_layers + 1 if tp > 1 else 0,
        all_reduce_token_bytes=message_bytes,
        link_token_bytes=message_bytes * 2 * (tp - 1) / tp,
    )


def chunk_pairs(num_tokens: int, context: int = 0, window: int | None = None) -> int:
    """The query-key pairs of a causal chunk that follows `context` tokens, in one layer."""
    growing = num_tokens if window is None else max(0, min(num_tokens, window - context))
    return growing * context + growing * (growing + 1) // 2 + (num_tokens - growing) * (window or 0)


def step_work(
    deployment: Deployment,
    *,
    num_tokens: ArrayLike,
    num_seqs: ArrayLike,
    pairs: ArrayLike,
    window_pairs: ArrayLike,
    kv_tokens: ArrayLike,
    window_tokens: ArrayLike,
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each step's FLOPs and bytes on one GPU; zeros if the deployment has no model.

    `pairs` counts query-key pairs in one layer of full attention, and `kv_tokens` the context tokens read.
    `window_pairs` and `window_tokens` are the same in one layer with a sliding window.
    """
    tokens, seqs = np.asarray(num_tokens, dtype=float), np.asarray(num_seqs, dtype=float)
    if deployment.model is None:
        return np.zeros_like(tokens), np.zeros_like(tokens)
    work = rank_work(deployment.model, deployment.tensor_parallel_size)
    attention = work.attention

    def over_layers(full: ArrayLike, windowed: ArrayLike) -> NDArray[Any]:
        in_full = np.multiply(full, attention.num_full_layers, dtype=float)
        return np.asarray(in_full + np.multiply(windowed, attention.num_window_layers, dtype=float))

    flops = work.head.flops(seqs) + attention.prefill_pair_flops * over_layers(pairs, window_pairs)
    traffic = work.head.bytes(seqs) + attention.kv_token_bytes * over_layers(kv_tokens, window_tokens)
    traffic = traffic + work.sampler_seq_bytes * seqs
    traffic = (
        traffic + (work.elementwise_token_bytes + attention.query_token_bytes * attention.num_layers) * tokens
    )
    for matrix in work.matrices:
        flops = flops + matrix.num_layers * matrix.flops(tokens)
        traffic = traffic + matrix.num_layers * matrix.bytes(tokens)
    return flops, traffic


def _attention_work(model: Model, tp: int) -> AttentionWork:
    heads, latent = model.num_heads // tp, model.latent
    prefill_width = decode_width = 2 * model.head_dim
    context_token_flops = 0.0
    if latent:
        prefill_width = model.head_dim + latent.value_dim
        decode_width = 2 * latent.kv_rank + latent.rope_dim
        context_token_flops = 2.0 * latent.kv_rank * heads * (prefill_width - latent.rope_dim)
    return AttentionWork(
        num_full_layers=model.num_kv_layers - model.num_window_layers,
        num_window_layers=model.num_window_layers,
        window=model.sliding_window,
        num_heads=heads,
        num_kv_heads=model.kv_heads_per_gpu(tp),
        head_dim=model.head_dim,
        prefill_pair_flops=2.0 * heads * prefill_width,
        decode_pair_flops=2.0 * heads * decode_width,
        context_token_flops=context_token_flops,
        kv_token_bytes=model.kv_bytes_per_token_per_gpu(tp) / model.num_kv_layers,
        query_token_bytes=heads * prefill_width * model.activation_bytes,
    )


def _elementwise_token_bytes(model: Model, matrices: tuple[Matrix, ...], attention: AttentionWork) -> float:
    # A norm reads and writes both the hidden state and the residual.
    norms = 4 * model.hidden_size * (model.norms_per_layer * model.num_layers + 1)
    rotated = model.latent.rope_dim if model.latent else model.head_dim
    passes = model.qk_norm + (model.num_learned_positions == 0)
    positions = 2 * passes * (attention.num_heads + attention.num_kv_heads) * rotated * attention.num_layers
    # The activation function reads the MLP's first product (two, if gated) and writes the input of its last.
    activations = sum(
        (2 + model.gated_mlp) * matrix.k * matrix.experts_per_token * matrix.num_layers
        for matrix in matrices
        if matrix.is_mlp_output
    )
    kv_writes = 2 * attention.kv_token_bytes * attention.num_layers
    return (norms + positions + activations) * model.activation_bytes + kv_writes
