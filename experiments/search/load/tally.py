"""Counts a search's simulations, and turns the count into progress."""

from dataclasses import dataclass

from simkit.experiments.execution.jobs import Progress


@dataclass
class Tally:
    progress: Progress
    num_requests: int
    """What `progress` takes to mean that the job is done."""
    expected: int
    count: int = 0

    def add(self) -> None:
        self.count += 1
        self.progress(int(self.num_requests * min(self.count / self.expected, 0.95)))
