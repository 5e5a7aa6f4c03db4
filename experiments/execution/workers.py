"""Where jobs run. The outcomes are the same in each place."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from simkit.core.errors import InputError
from simkit.experiments.execution.jobs import Crash, Job, T
from simkit.experiments.execution.local import run_on_cores, worthwhile_workers
from simkit.experiments.execution.meter import Meter
from simkit.experiments.execution.remote import Cluster, run_on_cluster


@dataclass(frozen=True)
class Workers:
    jobs: int | None = 1
    """Processes on this machine. 1 is this process itself; None is all the cores that are worth starting."""
    cluster: Cluster = None
    """Takes the place of `jobs`."""
    shows_progress: bool = False

    def __post_init__(self) -> None:
        if self.jobs is not None and (type(self.jobs) is not int or self.jobs < 1):
            raise InputError(f"give a number of processes, 1 or more, not {self.jobs!r}.", place="jobs")

    def count(self, jobs: Sequence[Job[Any]]) -> int:
        """The processes that these jobs would get on this machine."""
        return min(len(jobs), self.jobs or worthwhile_workers(jobs))

    def run(self, jobs: Sequence[Job[T]]) -> Iterator[tuple[int, T | InputError | Crash]]:
        """Each job's position, with its result or its failure, as it ends."""
        if not jobs:
            return
        sizes = [job.run.num_requests for job in jobs]
        with closing(Meter(len(jobs), sum(sizes), self.shows_progress)) as meter:
            if self.cluster is not None:
                outcomes = run_on_cluster(jobs, self.cluster, meter)
            elif (count := self.count(jobs)) > 1:
                outcomes = run_on_cores(jobs, count, meter)
            else:
                outcomes = ((index, job.attempt(meter.show)) for index, job in enumerate(jobs))
            for index, outcome in outcomes:
                meter.finish_job(sizes[index])
                yield index, outcome
