"""Times a kernel: warmed up, on buffers that are not in the cache, many times over."""

import statistics
import time
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np
import torch

from simkit.calibration.kernels import graphs
from simkit.calibration.kernels.device import Device
from simkit.calibration.sweep.displacing import Gap, cache_displacer

MIN_REPEATS = 3
MIN_GRAPH_S = 2e-3
"""A graph repeats a short kernel for this long, since device events resolve only microseconds."""
MAX_GRAPH_CALLS = 64
HOST_REPEAT_S = 5e-3
"""On the host a repeat is the mean of this long a run of calls: a step pays for the odd slow call too."""


class Probe(NamedTuple):
    calls: Sequence[Callable[[], object]]
    """One kernel, on each of several sets of buffers."""
    is_host: bool = False
    """The call waits for the device, and the host's clock times it."""
    gap: Gap = Gap()


class Timing(NamedTuple):
    median_s: float
    spread_s: float
    """The interquartile range."""


def summarise(times: Sequence[float]) -> Timing:
    low, median, high = np.percentile(times, [25, 50, 75]).tolist()
    return Timing(median, high - low)


class Timer:
    def __init__(self, device: Device, point_s: float, passes: int = 1) -> None:
        """Each measurement takes its share of a point's time and repeats."""
        self._device = device
        self._visit_s = point_s / passes
        self._min_repeats = -(-MIN_REPEATS // passes)
        self._displace_cache = cache_displacer(device)
        self.was_eager = False
        """Whether the last kernel waited for the GPU, and so could not be timed in a graph."""

    def measure(self, probe: Probe) -> Timing:
        self.was_eager = False
        on_gpu = self._device.is_cuda and not probe.is_host
        repeat = self._on_gpu(probe.calls) if on_gpu else self._on_host(probe)
        times: list[float] = []
        deadline = time.perf_counter() + self._visit_s
        while len(times) < self._min_repeats or time.perf_counter() < deadline:
            times.append(repeat())
        return summarise(times)

    def _on_host(self, probe: Probe) -> Callable[[], float]:
        turns, now = cycle(probe.calls), self._device.now
        next(turns)()

        def repeat() -> float:
            times: list[float] = []
            deadline = time.perf_counter() + min(HOST_REPEAT_S, self._visit_s)
            while not times or time.perf_counter() < deadline:
                call = next(turns)
                if not self._device.is_cuda:
                    self._displace_cache(probe.gap)
                start = now()
                call()
                times.append(now() - start)
            return statistics.fmean(times)

        return repeat

    def _on_gpu(self, calls: Sequence[Callable[[], object]]) -> Callable[[], float]:
        can_capture = graphs.can_capture(calls[0])
        self.was_eager = self._device.cuda_graphs and not can_capture
        wanted = min(MAX_GRAPH_CALLS, int(MIN_GRAPH_S / max(self._between_events(calls[0]), 1e-6)))
        rounds = max(1, wanted // len(calls))

        def run_all() -> None:
            for call in list(calls) * rounds:
                call()

        run = graphs.capture(run_all)[0].replay if self._device.cuda_graphs and can_capture else run_all
        return lambda: self._between_events(run) / (rounds * len(calls))

    def _between_events(self, run: Callable[[], object]) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        # The host launches while the GPU does this, so the events enclose no wait.
        self._displace_cache(Gap())
        start.record()
        run()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3
