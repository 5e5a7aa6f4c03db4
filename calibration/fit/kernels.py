"""Each kind of kernel's cost: how it is fitted, and what it then predicts for a sample."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar, assert_never

import numpy as np

from simkit.calibration.fit.regression import Term, fit_curves
from simkit.calibration.samples import (
    AllReduce,
    Decode,
    Elementwise,
    Experts,
    Head,
    Host,
    HostCopy,
    Kernel,
    Matmul,
    Mixed,
    Prefill,
    Sampler,
)
from simkit.core.specs.dtypes import BYTES
from simkit.cost_models.profile.curve import Curve
from simkit.cost_models.profile.format import Profile
from simkit.cost_models.profile.kernels import PASSES, DecodeCost, MatmulCost, PrefillCost

K = TypeVar("K")
Key = TypeVar("Key", bound=Hashable)
Timed = list[tuple[K, float]]

_SPARSE = 1.9
"""A knot at most for each doubling."""
_MANY_ROWS = 10**6
_SAME_KERNEL = 1.25
"""Decodes that a chunk slows by less than this are taken to run their usual kernel."""


def grouped(timed: Iterable[tuple[K, float]], key: Callable[[K], Key]) -> dict[Key, Timed[K]]:
    groups: dict[Key, Timed[K]] = defaultdict(list)
    for kernel, seconds in timed:
        groups[key(kernel)].append((kernel, seconds))
    return dict(groups)


def product_shape(kernel: Matmul | Head | Experts) -> tuple[float, float, float]:
    """Its m, n and k."""
    if isinstance(kernel, Matmul):
        return kernel.m, kernel.n, kernel.k
    if isinstance(kernel, Head):
        return kernel.seqs, kernel.vocab_size, kernel.hidden_size
    rows = kernel.tokens * kernel.top_k / kernel.active
    return rows, 3 * kernel.intermediate_size * kernel.active, kernel.hidden_size


def curve_count(kernel: Elementwise | Sampler | HostCopy | AllReduce | Host) -> float:
    """The one count that these kernels' times depend on."""
    if isinstance(kernel, Elementwise):
        return kernel.tokens * kernel.width * BYTES[kernel.dtype] * PASSES[kernel.operation]
    if isinstance(kernel, Sampler):
        return kernel.seqs * kernel.vocab_size
    return kernel.seqs if isinstance(kernel, Host) else kernel.num_bytes


def fit_curve(timed: Iterable[tuple[Elementwise | Sampler | HostCopy | AllReduce | Host, float]]) -> Curve:
    counts, seconds = np.array([(curve_count(kernel), seconds) for kernel, seconds in timed]).T
    return fit_curves(seconds, [Term(count=counts, spacing=1.4, is_main=True)])[0]


def fit_product(timed: Timed[Matmul] | Timed[Head] | Timed[Experts]) -> MatmulCost:
    m, n, k, seconds = np.array([(*product_shape(kernel), seconds) for kernel, seconds in timed]).T
    spacing = _SPARSE if isinstance(timed[0][0], Experts) else 1.0
    terms = [Term(1, m, spacing), Term(n * k, m, spacing, is_main=True), Term(m * k), Term(m * n)]
    call, weight, read, written = fit_curves(seconds, terms)
    return MatmulCost(call_s=call, weight_s=weight, input_s=read.y[0], output_s=written.y[0])


def fit_prefill(timed: Timed[Prefill], is_batched: bool) -> PrefillCost:
    """`is_batched` if all chunks of a step share one call, as on a GPU."""
    batch, size, context, heads, dim, seconds = np.array(
        [(k.batch, k.chunk, k.context, k.heads.num_heads, k.heads.head_dim, s) for k, s in timed]
    ).T
    rows, elements = size * heads, batch * (context + (size + 1) / 2) * dim
    # Only calls of several chunks can tell the cost of a call from that of a chunk.
    has_batches = bool((batch > 1).any())
    fixed, span_s = [Term(float(has_batches)), Term(batch, rows, _SPARSE)], 0.0
    if context.any():
        call, chunk, key = fit_curves(seconds, [*fixed, Term(elements, rows, 1.4, is_main=True)])
    else:
        # Without contexts, a rate for each size would charge them for the causal mask's idle tiles.
        terms = [*fixed, Term(elements * rows, is_main=True), Term(batch * size * dim)]
        call, chunk, rate, span = fit_curves(seconds, terms)
        key, span_s = Curve(x=(1, _MANY_ROWS), y=(rate(1), rate(1) * _MANY_ROWS)), span(1)
    call_s = call(1)
    if is_batched and not has_batches:
        call_s = chunk.y[0]
        chunk = Curve(x=chunk.x, y=tuple(float(f"{y - call_s:.4g}") for y in chunk.y))
    return PrefillCost(call_s=call_s, chunk_s=chunk, key_s=key, span_s=span_s)


def fit_decode(timed: Timed[Decode]) -> DecodeCost:
    lanes, elements, seconds = np.array(
        [
            (k.batch * k.heads.num_kv_heads, k.kv_tokens * k.heads.num_kv_heads * k.heads.head_dim, s)
            for k, s in timed
        ]
    ).T
    # The cache is read at one rate: kernels split long contexts to keep the device full.
    call, key = fit_curves(seconds, [Term(1, lanes, _SPARSE), Term(elements, is_main=True)])
    return DecodeCost(call_s=call, key_s=key)


def fit_mixed(timed: Timed[Mixed], prefill: PrefillCost, alone: DecodeCost | None) -> DecodeCost:
    """`alone` is the cost of decodes without a chunk, if they might run the same kernel beside one."""
    decodes, seconds = [kernel.decode for kernel, _ in timed], [seconds for _, seconds in timed]
    lanes, elements = np.array(
        [(k.batch * k.heads.num_heads, k.kv_tokens * k.heads.num_heads * k.heads.head_dim) for k in decodes]
    ).T
    known_s = np.array([_prefill_s(kernel.prefill, prefill) for kernel, _ in timed])
    per_call = Term(1, lanes, _SPARSE)
    call, key = fit_curves(seconds, [per_call, Term(elements, lanes, _SPARSE, is_main=True)], known_s)
    reading_s = np.array([_reading_s(kernel, alone) for kernel in decodes])
    # Then the cost goes by KV heads after all, which matters for models with other groups.
    if np.dot(list(map(key, lanes)), elements) < _SAME_KERNEL * reading_s.sum():
        (call,), key = fit_curves(seconds, [per_call], known_s + reading_s), Curve.level(0.0)
    return DecodeCost(call_s=call, key_s=key)


def predict(profile: Profile, kernel: Kernel) -> float:
    """The fitted time of a kernel. Raises `KeyError` if the profile lacks its kind or data type."""
    costs = profile.kernels
    match kernel:
        case Matmul() | Head():
            table = costs.matmul if isinstance(kernel, Matmul) else costs.head
            return table[kernel.dtype].time_s(*product_shape(kernel))
        case Experts():
            rows, n, k = product_shape(kernel)
            return costs.experts[kernel.dtype].layer_s(rows, kernel.active, n / kernel.active, k)
        case Prefill():
            return _prefill_s(kernel, costs.prefill[kernel.heads.kv_dtype])
        case Decode(heads, batch):
            cost = costs.decode[heads.kv_dtype]
            return cost.call_s(batch * heads.num_kv_heads) + _reading_s(kernel, cost)
        case Mixed(prefill, decode):
            heads, batch, kv_tokens = decode.heads, decode.batch, decode.kv_tokens
            call_s, key_s = costs.mixed[heads.kv_dtype].batch_line(batch, heads.num_heads, heads.head_dim)
            reading_s = key_s * kv_tokens or _reading_s(decode, costs.decode.get(heads.kv_dtype))
            return predict(profile, prefill) + call_s + reading_s
        case Elementwise():
            return costs.elementwise[kernel.operation](curve_count(kernel))
        case Sampler():
            return costs.sampler(curve_count(kernel))
        case AllReduce():
            return costs.all_reduce[kernel.gpus](kernel.num_bytes)
        case HostCopy() | Host():
            curve = costs.host if isinstance(kernel, Host) else costs.host_copy
            if curve is None:
                raise KeyError(type(kernel).__name__)
            return curve(curve_count(kernel))
    assert_never(kernel)


def _prefill_s(kernel: Prefill, cost: PrefillCost) -> float:
    chunk_s, key_s, span_s = cost.chunk_rates(kernel.chunk, kernel.heads.num_heads, kernel.heads.head_dim)
    keys_s = key_s * (kernel.context + (kernel.chunk + 1) / 2) + span_s * (kernel.context + kernel.chunk)
    return cost.call_s + kernel.batch * (chunk_s + keys_s)


def _reading_s(kernel: Decode, cost: DecodeCost | None) -> float:
    heads = kernel.heads
    return (
        cost.batch_line(kernel.batch, heads.num_kv_heads, heads.head_dim)[1] * kernel.kv_tokens
        if cost
        else 0.0
    )
