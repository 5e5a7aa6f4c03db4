"""Times every point of a grid, and keeps each sample as it comes."""

from collections.abc import Iterator
from itertools import count, product
from pathlib import Path
from statistics import median

import torch

from simkit.calibration.kernels.device import is_out_of_memory
from simkit.calibration.kernels.rank import Rank
from simkit.calibration.samples import (
    KIND_NAMES,
    Header,
    Kernel,
    Sample,
    SampleLog,
    Samples,
    read_samples,
)
from simkit.calibration.sweep.buffers import Buffers
from simkit.calibration.sweep.grid import Grid
from simkit.calibration.sweep.points import list_points
from simkit.calibration.sweep.presets import recognise
from simkit.calibration.sweep.probes import Probes
from simkit.calibration.sweep.timing import Timer, summarise

NOISY_SPREAD = 0.25
"""The typical sample's interquartile range over its median, above which the user is warned."""


class Sweep:
    """Resumes the samples at `path` if they are of this device and these settings. Others are moved aside."""

    def __init__(
        self, rank: Rank, grid: Grid, path: Path, gpu: str | None = None, fresh: bool = False
    ) -> None:
        self._rank, self._grid, self._path = rank, grid, path
        gpu = gpu or recognise(rank.device.name)
        self._header = _header(rank, grid, gpu)
        self._eager_kinds: set[str] = set()
        self.points = list_points(rank.model, rank.tensor_parallel_size, rank.heads, grid)
        self._visits: dict[Kernel, list[Sample]] = {kernel: [] for kernel in self.points}
        self.moved_to: Path | None = None
        """Where the samples that could not be resumed now are."""
        if path.exists():
            earlier = read_samples(path)
            # The preset is a label, and no timing depends on it.
            if not fresh and earlier.header.model_copy(update={"gpu": gpu}) == self._header:
                for sample in earlier.samples:
                    self._visits.get(sample.kernel, []).append(sample)
            else:
                names = (path.with_suffix(f".{number}{path.suffix}") for number in count(1))
                self.moved_to = path.rename(next(name for name in names if not name.exists()))

    @property
    def samples(self) -> Samples:
        """One sample for each of the grid's points that has been visited."""
        return Samples(self._header, [_merged(visits) for visits in self._visits.values() if visits])

    @property
    def num_visits(self) -> int:
        return len(self.points) * self._grid.passes

    @property
    def num_done(self) -> int:
        return sum(min(len(visits), self._grid.passes) for visits in self._visits.values())

    @property
    def notes(self) -> list[str]:
        notes = list(self._rank.backend.notes)
        if self._rank.device.is_cuda:
            notes.append("These are torch's kernels. An engine fuses more, and can be faster.")
            if self._header.gpu is None:
                notes.append("No preset has this GPU's name, so its links are guessed. Name one with --gpu.")
        spreads = [sample.spread_s / sample.median_s for sample in self.samples.samples if sample.median_s]
        if spreads and median(spreads) > NOISY_SPREAD:
            mend = "Calibrate again with --fresh when it is idle; a CPU suffers less with --threads 1."
            notes.append(f"Timings spread by {median(spreads):.0%}, so the machine was probably busy. {mend}")
        if self._eager_kinds:
            kinds = ", ".join(sorted(self._eager_kinds))
            notes.append(f"Timed without CUDA graphs, since they wait for the GPU: {kinds}.")
        return notes

    def run(self) -> Iterator[Sample]:
        """Make the visits that are left, and yield each one's sample once it is saved."""
        device, grid = self._rank.device, self._grid
        buffers, timer = Buffers(device), Timer(device, grid.point_ms / 1e3, grid.passes)
        with SampleLog(self._path, self._header) as log:
            for earlier_passes, (kernel, visits) in product(range(grid.passes), self._visits.items()):
                if len(visits) <= earlier_passes:
                    visits.append(self._measure(kernel, buffers, timer))
                    log.add(visits[-1])
                    yield visits[-1]
        buffers.clear()

    @torch.inference_mode()
    def _measure(self, kernel: Kernel, buffers: Buffers, timer: Timer) -> Sample:
        # The first try may fail only because an earlier point's operands still fill the memory.
        for _ in range(2):
            try:
                timing = timer.measure(Probes(self._rank, buffers).build(kernel))
            except (MemoryError, RuntimeError) as error:
                if not is_out_of_memory(error):
                    raise
            else:
                if timer.was_eager:
                    self._eager_kinds.add(KIND_NAMES[type(kernel)])
                return Sample(kernel, *timing)
            buffers.clear()
        return Sample(kernel, None)


def _merged(visits: list[Sample]) -> Sample:
    """The median visit. The spread is that within a visit or that between them, whichever is larger."""
    medians = [visit.median_s for visit in visits if visit.median_s is not None]
    if not medians:
        return visits[0]
    median_s, spread_s = summarise(medians)
    return Sample(visits[0].kernel, median_s, max(spread_s, median(visit.spread_s for visit in visits)))


def _header(rank: Rank, grid: Grid, gpu: str | None) -> Header:
    model, device = rank.model, rank.device
    options = f"--model {model.name} --dtype {model.dtype} --tensor-parallel-size {rank.tensor_parallel_size}"
    return Header(
        device=device.name,
        device_type="cuda" if device.is_cuda else "cpu",
        memory_bytes=device.memory_bytes,
        gpu=gpu,
        software=device.software(),
        attention_backend=rank.backend.name,
        source=f"simkit calibrate {options}, at {grid.point_ms / grid.passes:g} ms a timing",
    )
