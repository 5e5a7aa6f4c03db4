"""Progress on standard error, for work that turns out to be long."""

import sys
from time import monotonic


class Meter:
    """One line, redrawn on a terminal and repeated now and then in a log. No thread, so forks are safe."""

    PERIOD_S = 0.25
    _QUIET_S = 2.0
    _LOG_PERIOD_S = 10.0
    _BAR_WIDTH = 24

    def __init__(self, num_jobs: int, num_requests: int, is_shown: bool, task: str = "") -> None:
        """`task` names work whose jobs are not the user's runs."""
        self._num_jobs, self._num_requests = num_jobs, max(num_requests, 1)
        self._jobs_done = self._requests_done = 0
        self._is_shown, self._task = is_shown, task
        self._start = monotonic()
        self._next = self._start + (self._QUIET_S if sys.stderr.isatty() else self._LOG_PERIOD_S)
        self._width = 0

    def finish_job(self, num_requests: int) -> None:
        self._jobs_done += 1
        self._requests_done += num_requests
        self.show()

    def show(self, requests_in_running_jobs: int = 0) -> None:
        now = monotonic()
        if not self._is_shown or now < self._next or self._jobs_done == self._num_jobs:
            return
        share = min((self._requests_done + requests_in_running_jobs) / self._num_requests, 0.99)
        elapsed = now - self._start
        what = f"of {self._task}" if self._task else f" {self._jobs_done} of {self._num_jobs} runs"
        text = f"{share:4.0%} {what} done in {elapsed:.0f} s"
        if 0.02 < share < 0.99:
            text += f", about {elapsed * (1 - share) / share:.0f} s left"
        if sys.stderr.isatty():
            text = f"[{'#' * int(share * self._BAR_WIDTH):<{self._BAR_WIDTH}}] {text}".ljust(self._width)
            self._width = len(text)
        print(text, end="\r" if self._width else "\n", file=sys.stderr, flush=True)
        self._next = now + (self.PERIOD_S if self._width else self._LOG_PERIOD_S)

    def close(self) -> None:
        if self._width:
            print(" " * self._width, end="\r", file=sys.stderr, flush=True)
