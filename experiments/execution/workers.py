"""Where jobs run. The outcomes are the same in each place."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from simkit.core.errors import InputError
from simkit.experiments.execution.jobs import CAN_FORK, Crash, Job, T
from simkit.experiments.execution.meter import Meter
from simkit.workloads.limits import BYTES_PER_REQUEST, memory_bytes

Cluster = Any
"""A `concurrent.futures.Executor`, a Dask `Client`, or the address of a Dask scheduler."""

_REQUESTS_WORTH_A_WORKER = 4_000 if CAN_FORK else 50_000
_BYTES_PER_WORKER = 150 << 20


@dataclass(frozen=True)
class Workers:
    jobs: int | None = 1
    """Processes on this machine. 1 is this process itself; None is all the cores that are worth starting."""
    cluster: Cluster = None
    """Takes the place of `jobs`."""
    shows_progress: bool = False
    task: str = ""
    """What progress calls the jobs, if they are not the user's runs."""

    def __post_init__(self) -> None:
        if self.jobs is not None and (type(self.jobs) is not int or self.jobs < 1):
            raise InputError(f"give a number of processes, 1 or more, not {self.jobs!r}.", place="jobs")

    def count(self, jobs: Sequence[Job[Any]]) -> int:
        """The processes that these jobs would get on this machine."""
        return min(len(jobs), self.jobs or _worthwhile_workers(jobs))

    def run(self, jobs: Sequence[Job[T]]) -> Iterator[tuple[int, T | InputError | Crash]]:
        """Each job's position, with its result or its failure, as it ends."""
        if not jobs:
            return
        sizes = [job.run.num_requests for job in jobs]
        with closing(Meter(len(jobs), sum(sizes), self.shows_progress, self.task)) as meter:
            for index, outcome in self._outcomes(jobs, meter):
                meter.finish_job(sizes[index])
                yield index, outcome

    def _outcomes(self, jobs: Sequence[Job[T]], meter: Meter) -> Iterator[tuple[int, T | InputError | Crash]]:
        if self.cluster is not None:
            from simkit.experiments.execution.remote import run_on_cluster

            return run_on_cluster(jobs, self.cluster, meter)
        # Workers that were asked for also shield this process from a job that kills its own.
        if max(count := self.count(jobs), self.jobs or 1) > 1:
            from simkit.experiments.execution.local import run_on_cores

            return run_on_cores(jobs, count, meter)
        return ((index, job.attempt(meter.show)) for index, job in enumerate(jobs))


def _worthwhile_workers(jobs: Sequence[Job[Any]]) -> int:
    """All cores, unless the work is too small to repay starting them or too large for memory to hold."""
    sizes = [job.run.num_requests for job in jobs]
    workers = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    # Twice a run's peak, since this process holds the results that the workers send.
    each = _BYTES_PER_WORKER + 2 * BYTES_PER_REQUEST * max(sizes, default=0)
    workers = int(min(workers, memory_bytes() / each))
    return max(1, min(workers, sum(sizes) // _REQUESTS_WORTH_A_WORKER))
