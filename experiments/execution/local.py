"""Runs jobs in processes on this machine. They end with this one, and a killed one costs only its job."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Generator, Iterator, MutableSequence, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from functools import partial
from itertools import islice
from typing import Any

from pebble import CONSTS, ProcessExpired, ProcessPool

from simkit.core.errors import InputError
from simkit.experiments.execution.jobs import CAN_FORK, Crash, Job, T
from simkit.experiments.execution.meter import Meter

CONSTS.sleep_unit = 0.01  # Closing a pool takes this long, which is otherwise a tenth of a second.
_jobs: Sequence[Job[Any]]
_counts: MutableSequence[int]


def run_on_cores(
    jobs: Sequence[Job[T]], workers: int, meter: Meter
) -> Iterator[tuple[int, T | InputError | Crash]]:
    if CAN_FORK:
        # Imported once here, and not again by each worker.
        import pandas  # noqa: F401

        import simkit.core.simulation  # noqa: F401
    lost = yield from _run(jobs, range(len(jobs)), workers, meter)
    for index in lost:
        # Alone, a job has all the memory.
        if (yield from _run(jobs, [index], 1, meter)):
            yield index, Crash("its worker process died twice. It may have run out of memory.")


def _run(
    jobs: Sequence[Job[Any]], indices: Sequence[int], workers: int, meter: Meter
) -> Generator[tuple[int, Any], None, list[int]]:
    """Yields the outcomes, and returns the jobs that have none because a worker died."""
    context: Any = multiprocessing.get_context("fork" if CAN_FORK else "spawn")
    counts, lost = context.RawArray("q", len(jobs)), set(indices)
    # A fork inherits the jobs, so classes and functions that would not pickle work too.
    pool = ProcessPool(workers, initializer=_start_worker, initargs=(jobs, counts), context=context)
    queue = ((pool.schedule(_attempt, [index]), index) for index in indices)
    pending: dict[Future[Any], int] = {}
    try:
        # A job that is handed to a pool as it breaks never ends.
        while pool.active and (pending := pending | dict(islice(queue, 2 * workers - len(pending)))):
            for future in wait(pending, meter.PERIOD_S, FIRST_COMPLETED).done:
                index, error = pending.pop(future), future.exception()
                if not isinstance(error, ProcessExpired | BrokenExecutor):
                    lost.remove(index)
                    yield index, Crash(f"{type(error).__name__}: {error}") if error else future.result()
            meter.show(sum(counts[index] for index in pending.values()))
    except RuntimeError:
        pass  # The pool takes no more jobs if a worker dies while none is running.
    finally:
        pool.stop()  # type: ignore[no-untyped-call]
        pool.join()
    return sorted(lost)


def _start_worker(jobs: Sequence[Job[Any]], counts: Any) -> None:
    global _jobs, _counts
    _jobs, _counts = jobs, counts
    threading.Thread(target=_exit_with, args=[multiprocessing.parent_process()], daemon=True).start()


def _exit_with(parent: multiprocessing.Process) -> None:
    parent.join()
    os._exit(1)


def _attempt(index: int) -> Any:
    outcome = _jobs[index].attempt(partial(_counts.__setitem__, index))
    sys.stdout.flush()  # The pool ends its workers by a signal, which would lose what a plug-in printed.
    return outcome
