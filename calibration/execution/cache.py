"""A real KV cache, in which each request owns consecutive rows."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from simkit.calibration.kernels.batch import Span
from simkit.calibration.kernels.rank import Rank
from simkit.calibration.kernels.tensors import random_values
from simkit.core.cost import Work

HEADROOM_TOKENS = 64
GROWTH = 1.5


class Extent(NamedTuple):
    start: int
    size: int


class KVCache:
    """It holds whatever the engine's books say exists, and grows as needed.

    A request that outgrows its rows is moved. A paged cache would not need that, so the executor does it off
    the clock. Rows that were never written, as after a cache hit, hold random numbers.
    """

    def __init__(self, rank: Rank, expected_tokens: int | None = None) -> None:
        """Beyond `expected_tokens`, memory is taken to be short, and the cache grows no more than it must."""
        self._rank = rank
        self._expected_tokens = expected_tokens
        self._extents: dict[int, Extent] = {}
        self._top = 0
        self.num_rows = 0
        self.layers = [(self._new_rows(0), self._new_rows(0)) for _ in range(rank.model.num_layers)]

    def place(self, works: Sequence[Work]) -> list[Span]:
        """Make room for a step, and say where its sequences lie."""
        sizes = {
            work.request_id: work.context + work.num_tokens + HEADROOM_TOKENS
            for work in works
            if work.context + work.num_tokens > self._extents.get(work.request_id, Extent(0, 0)).size
        }
        if self._top + sum(sizes.values()) > self.num_rows:
            self._top = 0
            sizes = {request_id: extent.size for request_id, extent in self._extents.items()} | sizes
            self._grow(sum(sizes.values()))
        self._move_to_top(sizes)
        return [Span(self._extents[work.request_id].start, work.context, work.num_tokens) for work in works]

    def release(self, request_id: int) -> None:
        self._extents.pop(request_id, None)

    def _move_to_top(self, sizes: dict[int, int]) -> None:
        moves = []
        for request_id, size in sizes.items():
            if old := self._extents.get(request_id):
                moves.append(torch.arange(old.size) + torch.tensor([[old.start], [self._top]]))
            self._extents[request_id] = Extent(self._top, size)
            self._top += size
        if moves:
            sources, targets = torch.cat(moves, dim=1).to(self._rank.device.place).unbind()
            for layer in self.layers:
                for rows in layer:
                    rows.index_copy_(0, targets, rows.index_select(0, sources))

    def _grow(self, needed: int) -> None:
        if needed <= self.num_rows:
            return
        roomy = int(needed * GROWTH)
        size = max(needed, min(roomy, self._expected_tokens or roomy))
        model = self._rank.model
        self._rank.device.check_room(model.weight_bytes_per_gpu() + size * model.kv_bytes_per_token)
        # One layer at a time, so that the old cache and the new never both exist whole.
        for index in range(len(self.layers)):
            keys, values = (
                torch.cat([old, self._new_rows(size - self.num_rows)]) for old in self.layers[index]
            )
            self.layers[index] = keys, values
        self.num_rows = size

    def _new_rows(self, count: int) -> Tensor:
        heads = self._rank.heads
        return random_values((count, heads.num_kv_heads, heads.head_dim), heads.kv_dtype, self._rank.device)
