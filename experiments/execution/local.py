"""Runs jobs in processes on this machine. They end with this one, and a killed one costs only its job."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Iterator, MutableSequence, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from simkit.core.errors import InputError
from simkit.experiments.execution.jobs import CAN_FORK, Crash, Job, T
from simkit.experiments.execution.meter import Meter

_jobs: Sequence[Job[Any]]
_counts: MutableSequence[int]


def run_on_cores(
    jobs: Sequence[Job[T]], workers: int, meter: Meter
) -> Iterator[tuple[int, T | InputError | Crash]]:
    if CAN_FORK:
        # Imported once here, and not again by each worker.
        import pandas  # noqa: F401

        import simkit.core.simulation  # noqa: F401
    queue = deque(range(len(jobs)))
    while queue:
        # A worker's death takes the pool with it. Each job that was running then gets a second try, alone.
        suspects: list[int] = []
        yield from _run_until_broken(jobs, queue, workers, meter, suspects)
        for index in suspects:
            culprits: list[int] = []
            yield from _run_until_broken(jobs, deque([index]), 1, meter, culprits)
            if culprits:
                yield index, Crash("its worker process died twice. It may have run out of memory.")


def _run_until_broken(
    jobs: Sequence[Job[T]], queue: deque[int], workers: int, meter: Meter, lost: list[int]
) -> Iterator[tuple[int, T | InputError | Crash]]:
    running: dict[Future[Any], int] = {}
    is_broken = False
    with _pool(jobs, min(workers, len(queue))) as (pool, counts):
        while running or (queue and not is_broken):
            try:
                while queue and len(running) < workers and not is_broken:
                    running[pool.submit(_attempt, queue[0])] = queue[0]
                    queue.popleft()
            except BrokenProcessPool:
                is_broken = True
            for future in wait(running, meter.PERIOD_S, FIRST_COMPLETED).done:
                index, error = running.pop(future), future.exception()
                if isinstance(error, BrokenProcessPool):
                    is_broken = True
                    lost.append(index)
                else:
                    yield (
                        index,
                        future.result() if error is None else Crash(f"{type(error).__name__}: {error}"),
                    )
            meter.show(sum(counts[index] for index in running.values()))


@contextmanager
def _pool(jobs: Sequence[Job[Any]], workers: int) -> Iterator[tuple[ProcessPoolExecutor, Any]]:
    context = multiprocessing.get_context("fork" if CAN_FORK else "spawn")
    counts = context.RawArray("q", len(jobs))
    lifeline, parents_end = context.Pipe(duplex=False)
    # A fork inherits the jobs, so classes and functions that would not pickle work too.
    pool = ProcessPoolExecutor(workers, context, partial(_start_worker, jobs, counts, lifeline, parents_end))
    try:
        yield pool, counts
        pool.shutdown()
    finally:
        parents_end.close()
        pool.shutdown(cancel_futures=True)
        lifeline.close()


def _start_worker(
    jobs: Sequence[Job[Any]], counts: Any, lifeline: Connection, parents_end: Connection
) -> None:
    global _jobs, _counts
    _jobs, _counts = jobs, counts
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parents_end.close()
    threading.Thread(target=_exit_when_cut, args=(lifeline,), daemon=True).start()


def _exit_when_cut(lifeline: Connection) -> None:
    with suppress(EOFError, OSError):
        lifeline.recv()
    os._exit(1)


def _attempt(index: int) -> Any:
    return _jobs[index].attempt(partial(_counts.__setitem__, index))
