"""Leaves the caches as a kernel finds them in a step, and not as its own last call left them."""

from collections.abc import Callable
from itertools import cycle
from typing import NamedTuple

import torch

from simkit.calibration.kernels.device import Device

GPU_FLUSH_CACHES = 8
"""Twice the cache would empty it. This much also keeps the GPU busy until the host has launched a graph."""
WIDTH = 1024
LAYER_PRODUCTS = 4
"""The stand-in layer of a CPU has this many square weights: 16 MiB, as in a small model."""
MAX_ROWS = 64
"""A layer with more leaves a kernel no colder."""


class Gap(NamedTuple):
    """The matrix products that a step runs between two calls of a kernel."""

    num_tokens: int = 1
    num_products: int = LAYER_PRODUCTS


def cache_displacer(device: Device) -> Callable[[Gap], object]:
    """The work to do before each timing."""
    if not device.is_cuda:
        return _cpu_layer(device)
    filler = torch.rand(GPU_FLUSH_CACHES * device.cache_bytes // 4, device=device.place)
    return lambda _: filler.sum()


def _cpu_layer(device: Device) -> Callable[[Gap], None]:
    """A CPU's caches also hold a kernel's code, and the interpreter's.

    Between a kernel's calls, weights stream through the caches, and other cores fill the one
    that they share, for as long as the layer's products take. So a small kernel takes about twice as long in
    a step of decodes as in a tight loop, and longer again beside a prompt.
    """
    count = max(LAYER_PRODUCTS, -(-2 * device.cache_bytes // (4 * WIDTH**2)))
    weights, tokens = cycle(torch.rand(count, WIDTH, WIDTH).unbind()), torch.rand(MAX_ROWS, WIDTH)

    def layer(gap: Gap) -> None:
        hidden = tokens[: gap.num_tokens]
        for _ in range(gap.num_products):
            # Element-wise kernels share code, which those between a layer's products keep warm.
            torch.mm(hidden + hidden, next(weights))

    return layer
