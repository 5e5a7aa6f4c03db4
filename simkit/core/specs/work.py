"""The FLOPs and bytes of a step on one GPU, summed over a model's layers."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from simkit.core.specs.deployment import Deployment
from simkit.core.specs.layers.base import AttentionWork, Elementwise, Shard, StateWork
from simkit.core.specs.matrix import Matrix
from simkit.core.specs.model import Model


@dataclass(frozen=True, slots=True)
class RankWork:
    matrices: tuple[Matrix, ...]
    """Multiplied by every token."""
    experts: tuple[tuple[Matrix, Matrix], ...]
    """The routed ones among them, as the pairs that one kernel runs."""
    head: Matrix
    """Multiplied by one token of each sequence."""
    attention: tuple[AttentionWork, ...]
    window: int | None
    """The model's `attention_window`."""
    states: tuple[StateWork, ...]
    elementwise: tuple[Elementwise, ...]
    """Norms, residuals, rotary embedding, activation functions and writing KV."""
    elementwise_token_bytes: float
    sampler_seq_bytes: float
    """Per sequence: its logits, widened to 32 bits, normalised and searched."""
    num_kernels: int
    """Launched by a step."""
    num_all_reduces: int
    """In a step. 0 on one GPU."""
    all_reduce_token_bytes: float
    """The size of one all-reduce's message, per token."""

    def over_context(self, attention: AttentionWork, per_token: float) -> tuple[float, float]:
        """A cost per token read in one layer, as costs per token of context and per token in the window.

        A step knows its contexts up to one window only. Layers with another limit are charged in proportion,
        which is exact once a context passes both.
        """
        total = attention.num_layers * per_token
        if attention.window and self.window:
            return 0.0, total * (attention.window / self.window)
        return total, 0.0


@lru_cache(maxsize=64)
def rank_work(model: Model, tp: int = 1, dp: int = 1, ep: int = 1) -> RankWork:
    """Raises `InputError` if the model cannot be split over `tp` ranks."""
    matrices, shard, parts = model.matrices(tp, dp, ep), model.shard(tp, dp, ep), model.layer_counts
    counts: Counter[AttentionWork | StateWork] = Counter()
    for part, count in parts.items():
        counts.update(dict.fromkeys(part.work(shard), count))
    works = [replace(work, num_layers=count) for work, count in counts.items()]
    elementwise = _elementwise(model, shard)
    in_layers = sum(part.num_other_kernels * count for part, count in parts.items())
    # Once: embedding, and then the last norm, head and sampling.
    other_kernels = model.num_layers * model.norms_per_layer + model.has_embedding + 3 * model.has_head
    all_reduces = sum(part.num_all_reduces * count for part, count in parts.items()) + model.has_embedding
    return RankWork(
        matrices=matrices,
        experts=_experts(model, shard),
        head=replace(model.head(tp), num_layers=int(model.has_head)),
        attention=tuple(work for work in works if isinstance(work, AttentionWork)),
        window=model.attention_window,
        states=tuple(work for work in works if isinstance(work, StateWork)),
        elementwise=elementwise,
        elementwise_token_bytes=sum(k.calls * k.passes * k.width for k in elementwise)
        * shard.activation_bytes,
        sampler_seq_bytes=model.has_head * model.vocab_size * (model.activation_bytes + 4 * 4),
        num_kernels=sum(matrix.num_layers for matrix in matrices) + in_layers + other_kernels,
        num_all_reduces=all_reduces if tp > 1 else 0,
        all_reduce_token_bytes=model.hidden_size * model.activation_bytes,
    )


def _experts(model: Model, shard: Shard) -> tuple[tuple[Matrix, Matrix], ...]:
    counts: Counter[tuple[Matrix, ...]] = Counter()
    for part, count in model.layer_counts.items():
        if pair := tuple(matrix for matrix in part.matrices(shard) if matrix.is_routed):
            counts[pair] += count
    return tuple((replace(up, num_layers=n), replace(down, num_layers=n)) for (up, down), n in counts.items())


def _elementwise(model: Model, shard: Shard) -> tuple[Elementwise, ...]:
    # A norm reads and writes both the hidden state and the residual.
    norm = Elementwise("norm", model.hidden_size, passes=4)
    calls = Counter({norm: model.norms_per_layer * model.num_layers + model.has_head})
    for part, count in model.layer_counts.items():
        for kernel in part.elementwise(shard):
            calls[kernel._replace(calls=1)] += kernel.calls * count
    return tuple(kernel._replace(calls=count) for kernel, count in calls.items() if count)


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
    expert_tokens: ArrayLike | None = None,
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each step's FLOPs and bytes on one GPU; zeros if the deployment has no model.

    `pairs` counts query-key pairs in one layer of full attention, and `kv_tokens` the context tokens read.
    `window_pairs` and `window_tokens` are the same within `Model.attention_window`.
    Under data parallelism, `expert_tokens` are those of all ranks.
    """
    tokens, seqs = np.asarray(num_tokens, dtype=float), np.asarray(num_seqs, dtype=float)
    if deployment.model is None:
        return np.zeros_like(tokens), np.zeros_like(tokens)
    work = rank_work(deployment.model, *deployment.split)
    flops, traffic = work.head.flops(seqs), work.head.bytes(seqs) + work.sampler_seq_bytes * seqs
    token_bytes = work.elementwise_token_bytes
    for attention in work.attention:
        in_full, in_window = work.over_context(attention, attention.prefill_pair_flops)
        flops = flops + np.multiply(window_pairs if in_window else pairs, in_window or in_full)
        in_full, in_window = work.over_context(attention, attention.kv_token_bytes)
        traffic = traffic + np.multiply(window_tokens if in_window else kv_tokens, in_window or in_full)
        token_bytes += attention.query_token_bytes * attention.num_layers
    for state in work.states:
        flops = flops + state.num_layers * state.token_flops * tokens
        traffic = traffic + state.num_layers * 2 * state.state_bytes * seqs
        token_bytes += state.num_layers * state.token_bytes
    pooled = tokens if expert_tokens is None else np.asarray(expert_tokens, dtype=float)
    for matrix in work.matrices:
        multiplied = pooled if matrix.is_routed else tokens
        flops = flops + matrix.num_layers * matrix.flops(multiplied)
        traffic = traffic + matrix.num_layers * matrix.bytes(multiplied)
    return flops, traffic + token_bytes * tokens
