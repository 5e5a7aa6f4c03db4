"""CUDA graphs: a step is padded up to the next size that the engine captured."""

from bisect import bisect_left

from simkit.core.deployment import Deployment

_LARGEST = 512


def graph_sizes(deployment: Deployment) -> tuple[int, ...]:
    """The token counts that vLLM captures, in rising order."""
    limit = min(2 * deployment.max_num_seqs, _LARGEST, deployment.max_num_batched_tokens)
    sizes = {1, 2, 4, *range(8, 256, 8), *range(256, _LARGEST + 1, 16), deployment.max_num_seqs}
    return tuple(sorted(size for size in sizes if size <= limit))


def padded(num_tokens: int, sizes: tuple[int, ...]) -> int:
    """The tokens that a step computes. Above the largest size it runs as it is, without a graph."""
    index = bisect_left(sizes, num_tokens)
    return sizes[index] if num_tokens and index < len(sizes) else num_tokens
