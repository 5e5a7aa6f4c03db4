"""Runs kernels in a process of their own, and starts another when that one dies, hangs or loses its GPU.

After an illegal access or a failed capture, every later CUDA call in the process fails. Nothing short of a
new process mends that. This is no `multiprocessing` child, which would run the caller's script again.
"""

import gc
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from math import inf
from queue import SimpleQueue
from typing import IO, TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from simkit.calibration.kernels.device import Device

Task = TypeVar("Task")
Result = TypeVar("Result")

START_S = 300.0
"""Importing torch from a network's disk can take minutes."""
SLOW_S = 5.0
"""A task that the deadline cuts off after this long counts as lost: it might take all of the next run too."""
MAX_ERROR_CHARACTERS = 300


class Failure(Exception):
    """A task failed. The text is its error, on one line."""


class Lost(Failure):
    """The process that ran the task can run no more."""


class OutOfTime(Exception):
    """The deadline came before the task was done."""


@dataclass
class InProcess(Generic[Task, Result]):
    """For work that cannot harm its process. It sees the deadline only between tasks, and no hang."""

    job: Callable[[Task], Result]
    device: "Device"
    hang_s: float = inf
    deadline: float = inf

    def __call__(self, task: Task) -> Result:
        if time.monotonic() >= self.deadline:
            raise OutOfTime
        try:
            return self.job(task)
        except Exception as error:  # Other projects' kernels may fail in any way.
            text = " ".join(f"{type(error).__name__}: {error}".split())[:MAX_ERROR_CHARACTERS]
            raise (Failure if self.device.survives(error) else Lost)(text) from None

    def close(self) -> None:
        pass


class Worker(Generic[Task, Result]):
    """Each new process gets a copy of `job`, and keeps it from task to task."""

    def __init__(
        self, job: Callable[[Task], Result], device: "Device", hang_s: float, deadline: float = inf
    ) -> None:
        """`deadline` is on the clock of `time.monotonic`."""
        self._job = InProcess(job, device)
        self._hang_s, self._deadline = hang_s, deadline
        self._process: subprocess.Popen[bytes] | None = None

    def __call__(self, task: Task) -> Result:
        if time.monotonic() >= self._deadline:
            raise OutOfTime
        try:
            if self._process is None:
                self._process = _start()
                self._ask(self._process, self._job, START_S, START_S)
            result: Result = self._ask(self._process, task, self._hang_s, SLOW_S)
        except Lost:
            self.close()
            raise
        return result

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            with suppress(OSError), process:
                pass

    def _ask(self, process: "subprocess.Popen[bytes]", message: object, hang_s: float, slow_s: float) -> Any:
        wait_s = min(hang_s, self._deadline - time.monotonic())
        # A pipe has no timeout on every system, so a thread waits on it.
        with ThreadPoolExecutor(1) as thread:
            try:
                reply = thread.submit(_exchange, process, message).result(wait_s)
            except BaseException as error:
                process.kill()
                if not isinstance(error, TimeoutError):
                    raise
                is_blameless = wait_s < min(hang_s, slow_s)
                raise OutOfTime if is_blameless else Lost(f"no answer in {wait_s:.0f} s") from None
        if isinstance(reply, Failure):
            raise reply
        return reply


def _start() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        # Ctrl-C is for the command alone, which then ends the worker.
        start_new_session=True,
    )


def _exchange(process: "subprocess.Popen[bytes]", message: object) -> object:
    assert process.stdin
    assert process.stdout
    try:
        _send(process.stdin, message)
        return pickle.load(process.stdout)
    except (EOFError, OSError, pickle.UnpicklingError):
        status = process.wait()
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return Lost(f"the process died ({cause})")


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def serve() -> None:
    """The worker's side: first comes the job, and then its tasks."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    # Whatever a library prints must stay out of the replies.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    job = pickle.load(sys.stdin.buffer)
    tasks: SimpleQueue[object] = SimpleQueue()
    threading.Thread(target=_listen, args=(tasks,), daemon=True).start()
    # As the command does, in whose process the decoder runs: a search for garbage would land in a timing.
    gc.set_threshold(100_000)
    _send(replies, None)
    while True:
        try:
            _send(replies, job(tasks.get()))
        except Failure as failure:
            _send(replies, failure)


def _listen(tasks: SimpleQueue[object]) -> None:
    """Ends the process when the command has gone, even while a kernel hangs: it would hold the GPU."""
    # Its own reader: Python aborts at exit if a thread is inside that of `sys.stdin`.
    pipe = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    try:
        while True:
            tasks.put(pickle.load(pipe))
    finally:
        os._exit(1)
