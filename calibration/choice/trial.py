"""Checks and times one candidate, in whichever process can afford to lose its CUDA context."""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import geometric_mean
from typing import NamedTuple

import torch

from simkit.calibration.choice.checks import check_attention, check_operation
from simkit.calibration.kernels.backends import Backend, Backends, Regime
from simkit.calibration.kernels.operations import Operations
from simkit.calibration.kernels.rank import Rank
from simkit.calibration.samples import Decode, Prefill
from simkit.calibration.sweep.buffers import Buffers
from simkit.calibration.sweep.probes import Probes
from simkit.calibration.sweep.timing import Timer

SHAPE_S = 0.02

SHAPES: dict[Regime, list[tuple[int, int, int]]] = {
    "decodes": [(1, 8192, 8192), (16, 16384, 1024), (64, 131072, 16384), (256, 131072, 512)],
    "short chunks": [(16, 16384, 1), (128, 2048, 1), (64, 0, 8)],
    "medium chunks": [(512, 0, 1), (512, 8192, 1), (256, 0, 8)],
    "long chunks": [(2048, 0, 1), (2048, 8192, 1), (8192, 0, 1)],
}
"""The fields of a `Decode` or a `Prefill`, after its heads."""


class AttentionTrial(NamedTuple):
    backend: Backend
    regime: Regime
    is_timed: bool


class OperationTrial(NamedTuple):
    operations: Operations
    name: str


@dataclass
class Trials:
    rank: Rank

    @torch.inference_mode()
    def __call__(self, trial: AttentionTrial | OperationTrial) -> float:
        """The geometric mean of the times at the regime's shapes, or 0 for a trial that only checks."""
        self.rank.device.activate()
        if isinstance(trial, OperationTrial):
            check_operation(trial.name, trial.operations, self.rank)
            return 0.0
        trial.backend.activate()
        check_attention(trial.backend.attend, trial.regime, self.rank)
        if not trial.is_timed:
            return 0.0
        probes = Probes(replace(self.rank, backend=Backends.only(trial.backend)), Buffers(self.rank.device))
        kind = Decode if trial.regime == "decodes" else Prefill
        kernels = [kind(self.rank.heads, *shape) for shape in SHAPES[trial.regime]]
        return geometric_mean(self._timer.measure(probes.build(kernel)).median_s for kernel in kernels)

    @cached_property
    def _timer(self) -> Timer:
        return Timer(self.rank.device, SHAPE_S)
