"""Times one point at a time."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch

from simkit.calibration.kernels.device import is_out_of_memory
from simkit.calibration.kernels.rank import Rank
from simkit.calibration.samples import OUT_OF_MEMORY, Kernel, Sample
from simkit.calibration.sweep.buffers import Buffers
from simkit.calibration.sweep.grid import Grid
from simkit.calibration.sweep.probes import Probes
from simkit.calibration.sweep.timing import Timer


class Visit(NamedTuple):
    sample: Sample
    was_eager: bool = False
    """The kernel waits for the GPU, and so was timed without a graph."""


@dataclass
class Bench:
    """It touches the device only at its first point, so it can be sent to another process before that."""

    rank: Rank
    grid: Grid

    @torch.inference_mode()
    def __call__(self, kernel: Kernel) -> Visit:
        timer, buffers = self._tools
        # The first try may fail only because an earlier point's operands still fill the memory.
        for _ in range(2):
            try:
                timing = timer.measure(Probes(self.rank, buffers).build(kernel))
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
            else:
                if not timing[0] > 0:
                    raise ArithmeticError("the clock measured no time")
                return Visit(Sample(kernel, *timing), timer.was_eager)
            buffers.clear()
        return Visit(Sample(kernel, None, error=OUT_OF_MEMORY))

    @cached_property
    def _tools(self) -> tuple[Timer, Buffers]:
        self.rank.activate()
        device = self.rank.device
        return Timer(device, self.grid.point_ms / 1e3, self.grid.passes), Buffers(device)
