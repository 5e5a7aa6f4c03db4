"""Times every point of a grid, and keeps each sample as it comes, whatever becomes of the others."""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from statistics import median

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
from simkit.calibration.sweep.bench import Bench, Visit
from simkit.calibration.sweep.grid import Grid
from simkit.calibration.sweep.order import Forecast, series
from simkit.calibration.sweep.points import list_points
from simkit.calibration.sweep.presets import recognise
from simkit.calibration.sweep.timing import summarise
from simkit.calibration.worker import Failure, InProcess, Lost, OutOfTime, Worker

NOISY_SPREAD = 0.25
"""The typical sample's interquartile range over its median, above which the user is warned."""
GPU_HANG_S, CPU_HANG_S = 60.0, 1800.0
"""A visit that overruns its time by this much has hung."""
MAX_SERIES_LOSSES, MAX_LOSSES = 3, 10
"""A new process takes seconds. After this many lost in a row, the series or the sweep is left for now."""


class Sweep:
    """Resumes the samples at `path` if they are of this device and these settings. Others are moved aside."""

    def __init__(
        self, rank: Rank, grid: Grid, path: Path, gpu: str | None = None, fresh: bool = False
    ) -> None:
        self._rank, self._grid, self._path = rank, grid, path
        gpu = gpu or recognise(rank.device.name)
        self._header = _header(rank, grid, gpu)
        self._eager_kinds: set[str] = set()
        self._forecast = Forecast()
        self.points = list_points(rank.model, rank.tensor_parallel_size, rank.heads, grid)
        self._visits: dict[Kernel, list[Sample]] = {kernel: [] for kernel in self.points}
        self.moved_to: Path | None = None
        """Where the samples that could not be resumed now are."""
        self.cut_short: list[str] = []
        """Why the last run left visits out."""
        if path.exists():
            earlier = read_samples(path)
            # No timing depends on these.
            labels = {"gpu": gpu, "kernel_notes": rank.notes}
            if not fresh and earlier.header.model_copy(update=labels) == self._header:
                for sample in earlier.samples:
                    self._visits.get(sample.kernel, []).append(sample)
            else:
                names = (path.with_suffix(f".{number}{path.suffix}") for number in count(1))
                self.moved_to = path.rename(next(name for name in names if not name.exists()))
        self._queue = self._visits_left()

    @property
    def samples(self) -> Samples:
        """One sample for each of the grid's points that has been visited."""
        return Samples(self._header, [_merged(visits) for visits in self._visits.values() if visits])

    @property
    def num_visits(self) -> int:
        return len(self.points) * self._grid.passes

    @property
    def num_done(self) -> int:
        """Visits that gave a time."""
        return sum(min(_num_timed(visits), self._grid.passes) for visits in self._visits.values())

    @property
    def num_series(self) -> int:
        return len(set(map(series, self.points)))

    @property
    def seconds_left(self) -> float:
        """An estimate, from the visits of this run."""
        return self._forecast.seconds(self._queue)

    @property
    def notes(self) -> list[str]:
        notes = list(self.cut_short)
        if self._rank.device.is_cuda:
            notes.append("These are simkit's kernels and torch's. An engine's own can be faster.")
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

    def worker(self, deadline: float) -> Worker[Kernel, Visit]:
        """For `run`, so that the sweep outlives a crash, a hang or a lost CUDA context."""
        device = self._rank.device
        hang_s = (GPU_HANG_S if device.is_cuda else CPU_HANG_S) + self._grid.point_ms / 1e3
        return Worker(Bench(self._rank, self._grid), device, hang_s, deadline)

    def run(self, measure: Callable[[Kernel], Visit] | None = None) -> Iterator[Sample]:
        """Make the visits that are left, and yield each one's sample once it is saved."""
        measure = measure or InProcess(Bench(self._rank, self._grid), self._rank.device)
        self._queue, self.cut_short = self._visits_left(), []
        losses: Counter[object] = Counter()
        with SampleLog(self._path, self._header) as log:
            while self._queue:
                kernel = self._queue.popleft()
                try:
                    sample, is_lost = self._visit(kernel, measure)
                except OutOfTime:
                    self.cut_short.append(
                        f"The time limit came after {self.num_done} of the {self.num_visits} timings."
                    )
                    return
                self._visits[kernel].append(sample)
                log.add(sample)
                for scope in (series(kernel), None):
                    losses[scope] = losses[scope] + 1 if is_lost else 0
                self._give_up(kernel, losses[series(kernel)], losses[None])
                yield sample

    def _visits_left(self) -> deque[Kernel]:
        """Pass by pass. Points that have failed come last, or one that always does could stall every run."""
        turns = [
            (len(visits) - _num_timed(visits), earlier_passes, index)
            for index, visits in enumerate(self._visits.values())
            for earlier_passes in range(_num_timed(visits), self._grid.passes)
        ]
        return deque(self.points[index] for *_, index in sorted(turns))

    def _visit(self, kernel: Kernel, measure: Callable[[Kernel], Visit]) -> tuple[Sample, bool]:
        """The sample, and whether the process was lost."""
        start = time.monotonic()
        try:
            sample, was_eager = measure(kernel)
        except Failure as failure:
            return Sample(kernel, None, error=str(failure)), isinstance(failure, Lost)
        self._forecast.add(kernel, time.monotonic() - start)
        if was_eager:
            self._eager_kinds.add(KIND_NAMES[type(kernel)])
        return sample, False

    def _give_up(self, kernel: Kernel, series_losses: int, losses: int) -> None:
        if losses == MAX_LOSSES:
            self._queue.clear()
            self.cut_short.append(f"The sweep stopped after losing its process {losses} times in a row.")
        elif series_losses == MAX_SERIES_LOSSES:
            self._queue = deque(other for other in self._queue if series(other) != series(kernel))
            kind = KIND_NAMES[type(kernel)]
            self.cut_short.append(f"Some {kind} points were left out after {series_losses} lost the process.")


def earlier_header(rank: Rank, grid: Grid, path: Path) -> Header | None:
    """That of the samples at `path`, if the same settings made them."""
    header = read_samples(path).header if path.exists() else None
    return header if header and header.source == _header(rank, grid, None).source else None


def _num_timed(visits: list[Sample]) -> int:
    return sum(visit.median_s is not None for visit in visits)


def _merged(visits: list[Sample]) -> Sample:
    """The median visit. The spread is that within a visit or that between them, whichever is larger."""
    timed = [(visit.median_s, visit.spread_s) for visit in visits if visit.median_s is not None]
    if not timed:
        return visits[-1]
    medians, spreads = zip(*timed, strict=True)
    median_s, spread_s = summarise(medians)
    return Sample(visits[0].kernel, median_s, max(spread_s, median(spreads)))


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
        kernels=dict(rank.kernels),
        kernel_notes=rank.notes,
        source=f"simkit calibrate {options}, at {grid.point_ms / grid.passes:g} ms a timing",
    )
