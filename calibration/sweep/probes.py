"""Turns the description of a kernel into calls of the decoder's own operations."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate

import torch
from torch import Tensor

from simkit.calibration import samples
from simkit.calibration.kernels import operations as ops
from simkit.calibration.kernels.attention import attend_all
from simkit.calibration.kernels.batch import Batch, Span
from simkit.calibration.kernels.rank import Rank
from simkit.calibration.sweep.buffers import Buffers
from simkit.calibration.sweep.displacing import LAYER_PRODUCTS, Gap
from simkit.calibration.sweep.timing import Probe


class Probes:
    """Weights and KV always come from memory. So do activations on a GPU; on a CPU a kernel reuses
    one set, as a step's layers do."""

    def __init__(self, rank: Rank, buffers: Buffers) -> None:
        self._rank = rank
        self._buffers = buffers
        self._place = rank.device.place
        self._operations = rank.operations

    def build(self, kernel: samples.Kernel) -> Probe:
        match kernel:
            case samples.Matmul(m, n, k, dtype) | samples.Head(m, n, k, dtype):
                return self._matmul(m, n, k, dtype)
            case samples.Prefill():
                return self._attention(_chunks(kernel), [])
            case samples.Decode():
                return self._attention([], _decodes(kernel))
            case samples.Mixed(prefill, decode):
                return self._attention(_chunks(prefill), _decodes(decode))
            case samples.Elementwise():
                return self._elementwise(kernel)
            case samples.Experts():
                return self._experts(kernel)
            case samples.Sampler(seqs, vocab_size):
                return Probe([partial(ops.sample, logits) for logits in self._activations(seqs, vocab_size)])
            case samples.HostCopy(num_bytes):
                return self._host_copy(num_bytes)
            case samples.Host(seqs):
                return self._host(seqs)
        raise ValueError(f"one device cannot time {kernel}")

    def _activations(self, *shape: int) -> list[Tensor]:
        if self._rank.device.is_cuda:
            return self._buffers.copies(self._rank.heads.dtype, *shape)
        return [self._take(*shape)]

    def _take(self, *shape: int) -> Tensor:
        return self._buffers.take(self._rank.heads.dtype, *shape)

    def _matmul(self, m: int, n: int, k: int, dtype: str) -> Probe:
        self._rank.device.check_room(4 * m * n)
        weights, tokens = self._buffers.copies(dtype, k * n), self._take(m, k).clone()
        return Probe([partial(ops.multiplier(ops.as_weight(weight, k, n)), tokens) for weight in weights])

    def _attention(self, chunks: Sequence[tuple[int, int]], decodes: Sequence[tuple[int, int]]) -> Probe:
        """Each sequence is given as its context and its new tokens."""
        heads, shapes = self._rank.heads, [*chunks, *decodes]
        *starts, num_rows = accumulate(map(sum, shapes), initial=0)
        caches = self._buffers.copies(heads.kv_dtype, 2, num_rows, heads.num_kv_heads, heads.head_dim)
        # Without a fused causal kernel, a chunk's mask is built whole, twice over.
        self._rank.device.check_room(max(8 * tokens * (context + tokens) for context, tokens in shapes))
        spans = [Span(start, *shape) for start, shape in zip(starts, shapes, strict=True)]
        tokens = [0] * sum(span.num_tokens for span in spans)
        groups = Batch(spans[: len(chunks)], spans[len(chunks) :], tokens, [None], self._place).groups[None]
        queries = self._take(len(tokens), heads.num_heads, heads.head_dim).clone()
        attend = partial(attend_all, self._rank.backend.attend, queries, groups=groups)
        return Probe([partial(attend, *cache.unbind()) for cache in caches], gap=Gap(len(tokens)))

    def _elementwise(self, kernel: samples.Elementwise) -> Probe:
        tokens, width, model = kernel.tokens, kernel.width, self._rank.model
        calls: list[Callable[[], object]]
        match kernel.operation:
            case "embedding":
                ids = torch.randint(tokens, (tokens,), dtype=torch.int32, device=self._place)
                tables = self._buffers.copies(kernel.dtype, tokens, width)
                calls = [partial(table.index_select, 0, ids) for table in tables]
            case "norm":
                pairs, weight = self._activations(2, tokens, width), self._take(width)
                calls = [
                    partial(self._operations.norm, pair.select(0, 0), pair.select(0, 1), weight)
                    for pair in pairs
                ]
            case "activation":
                inputs = self._activations(tokens, width * (1 + model.gated_mlp))
                calls = [
                    partial(self._operations.activation, projected, model.gated_mlp) for projected in inputs
                ]
            case "rope":
                calls = self._rope(tokens, width)
            case "kv_write":
                calls = self._kv_write(tokens)
        calls_per_layer = 2 if kernel.operation == "norm" else 1
        return Probe(calls, gap=Gap(tokens, LAYER_PRODUCTS // calls_per_layer))

    def _rope(self, tokens: int, width: int) -> list[Callable[[], object]]:
        num_kv_heads, head_dim = self._rank.heads.num_kv_heads, self._rank.heads.head_dim
        inputs = self._activations(tokens, width + num_kv_heads * head_dim)
        angles = ops.rope_angles(torch.arange(tokens, device=self._place), head_dim, inputs[0].dtype)

        def call(projected: Tensor) -> object:
            both, _ = ops.split_heads(projected, num_kv_heads, head_dim)
            return ops.split_heads(self._operations.rope(both, *angles), num_kv_heads, head_dim)

        return [partial(call, projected) for projected in inputs]

    def _kv_write(self, tokens: int) -> list[Callable[[], object]]:
        heads = self._rank.heads
        shape = (2, tokens, heads.num_kv_heads, heads.head_dim)
        caches, (keys, values) = (
            self._buffers.copies(heads.kv_dtype, *shape),
            self._take(*shape).clone().unbind(),
        )
        rows = torch.arange(tokens, device=self._place)
        write = self._operations.kv_write
        return [
            partial(write, cache.select(0, 0), cache.select(0, 1), rows, keys, values) for cache in caches
        ]

    def _experts(self, kernel: samples.Experts) -> Probe:
        hidden, inner, visits = kernel.hidden_size, kernel.intermediate_size, kernel.tokens * kernel.top_k
        self._rank.device.check_room(4 * visits * 3 * (hidden + inner))
        blocks = self._buffers.copies(kernel.dtype, 3 * kernel.active * hidden * inner)
        choices = (torch.arange(visits, device=self._place) % kernel.active).view(-1, kernel.top_k)
        route = partial(
            ops.experts, self._take(kernel.tokens, hidden).clone(), choices, self._take(*choices.shape)
        )
        calls = []
        for block in blocks:
            gate_up, down = (
                part.view(kernel.active, -1) for part in block.tensor_split([2 * len(block) // 3])
            )
            weights = ops.as_weight(gate_up, hidden, 2 * inner), ops.as_weight(down, inner, hidden)
            calls.append(partial(route, *weights, self._operations.activation))
        return Probe(calls)

    def _host_copy(self, num_bytes: int) -> Probe:
        """Out and back in turn, through pinned memory, as a swap goes."""
        sources = [copy.view(torch.uint8) for copy in self._buffers.copies("fp32", num_bytes // 4)]
        host = torch.empty(num_bytes, dtype=torch.uint8, pin_memory=self._rank.device.is_cuda)
        calls = [
            call for source in sources for call in (partial(host.copy_, source), partial(source.copy_, host))
        ]
        return Probe(calls, is_host=True)

    def _host(self, seqs: int) -> Probe:
        spans, tokens = [Span(index, 0, 1) for index in range(seqs)], [0] * seqs
        return Probe([lambda: Batch([], spans, tokens, [None], self._place).tokens.tolist()], is_host=True)


def _chunks(kernel: samples.Prefill) -> list[tuple[int, int]]:
    return [(kernel.context, kernel.chunk)] * kernel.batch


def _decodes(kernel: samples.Decode) -> list[tuple[int, int]]:
    """One sequence has the longest context, and the others share the rest evenly."""
    others, rest = kernel.batch - 1, kernel.kv_tokens - kernel.max_context
    lengths = [kernel.max_context, *((rest + index) // others for index in range(others))]
    return [(length - 1, 1) for length in lengths]
