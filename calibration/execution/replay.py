"""Runs a GPU's steps from CUDA graphs. Launched one by one, a decode's kernels would wait for Python."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import NamedTuple

import torch
from torch import Tensor

from simkit.calibration.kernels import graphs
from simkit.calibration.kernels.batch import Batch

MAX_GRAPHS = 256


class Captured(NamedTuple):
    batch: Batch
    graph: torch.cuda.CUDAGraph
    tokens: Tensor


class Replayer:
    """One graph per shape of batch, so no step is padded. A step may be run twice: it writes the same KV."""

    def __init__(self, step: Callable[[Batch], Tensor], key: Callable[[Batch], Hashable]) -> None:
        self._step, self._key = step, key
        self._pool = torch.cuda.graph_pool_handle()
        self._captured: OrderedDict[Hashable, Captured] = OrderedDict()
        self.num_eager_steps = 0

    def prepare(self, batch: Batch) -> None:
        """Capture a graph for this shape, unless there is one or the step cannot be captured."""
        key = self._key(batch)
        if key in self._captured:
            self._captured.move_to_end(key)
        elif graphs.can_capture(lambda: self._step(batch)):
            self._captured[key] = Captured(batch, *graphs.capture(lambda: self._step(batch), self._pool))
            if len(self._captured) > MAX_GRAPHS:
                self._captured.popitem(last=False)
        else:
            self.num_eager_steps += 1

    def run(self, batch: Batch) -> Tensor:
        captured = self._captured.get(self._key(batch))
        if captured is None:
            return self._step(batch)
        captured.batch.indices.copy_(batch.indices)
        captured.graph.replay()
        return captured.tokens

    def forget(self) -> None:
        """Drop all graphs, since the memory that they point to has moved."""
        self._captured.clear()
        # A pool dies with its last graph.
        self._pool = torch.cuda.graph_pool_handle()
