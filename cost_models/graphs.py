"""CUDA graphs: a step is padded up to the next size that the engine captured."""

from bisect import bisect_left


def padded(num_tokens: int, sizes: tuple[int, ...]) -> int:
    """The tokens that a step computes. Above the largest size it runs as it is, without a graph."""
    index = bisect_left(sizes, num_tokens)
    return sizes[index] if num_tokens and index < len(sizes) else num_tokens
