"""Random operands, dealt from a ring several times the size of the cache."""

from math import prod

import torch
from torch import Tensor

from simkit.calibration.kernels.device import Device
from simkit.calibration.kernels.tensors import TORCH_DTYPES, random_values

ALIGNMENT = 256
RING_CACHES = 4
MAX_COPIES = 64


class Buffers:
    """Operands are views of one block of random numbers per type, so a point costs no allocation."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._rings: dict[str, Tensor] = {}
        self._cursors: dict[str, int] = {}

    def take(self, dtype: str, *shape: int) -> Tensor:
        """The part of the ring that has gone unused the longest."""
        size = prod(shape)
        ring, start = self._ring(dtype, size), self._cursors[dtype]
        if start + size > len(ring):
            start = 0
        self._cursors[dtype] = start + -(-size // ALIGNMENT) * ALIGNMENT
        return ring.narrow(0, start, size).view(shape)

    def copies(self, dtype: str, *shape: int) -> list[Tensor]:
        """Enough operands that each has left the cache when its turn comes again."""
        num_bytes = prod(shape) * TORCH_DTYPES[dtype].itemsize
        count = min(MAX_COPIES, -(-RING_CACHES * self._device.cache_bytes // num_bytes))
        self._ring(dtype, count * (prod(shape) + ALIGNMENT))
        return [self.take(dtype, *shape) for _ in range(count)]

    def clear(self) -> None:
        self._rings.clear()
        if self._device.is_cuda:
            torch.cuda.empty_cache()

    def _ring(self, dtype: str, size: int) -> Tensor:
        if dtype not in self._rings or len(self._rings[dtype]) < size:
            itemsize = TORCH_DTYPES[dtype].itemsize
            size = max(size, 2 * RING_CACHES * self._device.cache_bytes // itemsize)
            self._device.check_room(size * itemsize)
            self._rings.pop(dtype, None)
            self._rings[dtype], self._cursors[dtype] = random_values((size,), dtype, self._device), 0
        return self._rings[dtype]
