"""The kernels of one rank of a model, at each shape of a grid."""

from collections.abc import Iterator, Sequence
from itertools import product

from simkit.calibration import samples
from simkit.calibration.samples import Decode, Heads, Kernel, Prefill
from simkit.calibration.sweep.grid import Grid
from simkit.calibration.sweep.order import in_order
from simkit.core.specs.model import Model


def list_points(model: Model, tensor_parallel_size: int, heads: Heads, grid: Grid) -> list[Kernel]:
    """In the order of their visits."""
    kernels = [
        *_attention(heads, grid),
        *_by_tokens(model, tensor_parallel_size, heads, grid),
        *_by_sequences(model, tensor_parallel_size, grid),
        *(samples.HostCopy(size << 10) for size in grid.copy_kib),
    ]
    return in_order(kernels)


def _by_tokens(model: Model, tensor_parallel_size: int, heads: Heads, grid: Grid) -> Iterator[Kernel]:
    matrices = model.matrices(tensor_parallel_size)
    for tokens, matrix in product(grid.num_tokens, matrices):
        if not matrix.name.startswith("expert_"):
            yield samples.Matmul(tokens, matrix.n, matrix.k, matrix.dtype)
        elif matrix.is_mlp_output:
            top_k, active = round(matrix.experts_per_token), round(matrix.experts_touched(float(tokens)))
            yield samples.Experts(tokens, top_k, active, matrix.n, matrix.k, matrix.dtype)
    widths: dict[samples.Operation, int] = {
        "embedding": model.hidden_size,
        "norm": model.hidden_size,
        "rope": (heads.num_heads + heads.num_kv_heads) * heads.head_dim,
        "kv_write": 2 * heads.num_kv_heads * heads.head_dim,
        "activation": max(matrix.k for matrix in matrices if matrix.is_mlp_output),
    }
    for tokens, (operation, width) in product(_thinned(grid.num_tokens, 2), widths.items()):
        yield samples.Elementwise(operation, tokens, width, heads.dtype)


def _attention(heads: Heads, grid: Grid) -> Iterator[Kernel]:
    for chunk, context in product(grid.chunk_tokens, grid.chunk_contexts):
        yield Prefill(heads, chunk, context)
    for chunk, batch in product(grid.chunk_tokens, grid.chunk_seqs):
        if chunk * batch <= max(grid.num_tokens):
            yield Prefill(heads, chunk, 0, batch)
    yield from _decodes(heads, grid.decode_seqs, grid.decode_contexts, grid.max_kv_tokens)
    few = _decodes(
        heads, _thinned(grid.decode_seqs, 4), _thinned(grid.decode_contexts, 4), grid.max_kv_tokens
    )
    for decode in few:
        for skew in grid.skews:
            longest = round(skew * decode.max_context)
            # The others keep a token each.
            if longest <= min(decode.kv_tokens - decode.batch + 1, max(grid.decode_contexts)):
                yield Decode(heads, decode.batch, decode.kv_tokens, longest)
        for chunk in grid.mixed_chunk_tokens:
            yield samples.Mixed(Prefill(heads, chunk, 0), decode)


def _decodes(heads: Heads, batches: Sequence[int], contexts: Sequence[int], limit: int) -> Iterator[Decode]:
    for batch, context in product(batches, contexts):
        if batch * context <= limit:
            yield Decode(heads, batch, batch * context, context)


def _by_sequences(model: Model, tensor_parallel_size: int, grid: Grid) -> Iterator[Kernel]:
    head = model.head(tensor_parallel_size)
    for seqs in grid.decode_seqs:
        yield samples.Head(seqs, head.n, head.k, head.dtype)
    for seqs in _thinned(grid.decode_seqs, 2):
        yield samples.Sampler(seqs, model.vocab_size)
        yield samples.Host(seqs)


def _thinned(counts: Sequence[int], ratio: int) -> list[int]:
    """Counts at least `ratio` apart, and the largest: enough for a smooth curve."""
    kept = [min(counts)]
    for count in sorted(counts):
        if count >= kept[-1] * ratio:
            kept.append(count)
    return sorted({*kept, max(counts)})
