"""Runs jobs on Dask or any `Executor`. Each job takes its files along, so no file system need be shared."""

import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, wait
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from simkit.core.errors import InputError
from simkit.core.version import VERSION
from simkit.experiments.config.inputs import SIDECAR_NAME, Input
from simkit.experiments.execution.jobs import Crash, Job, T
from simkit.experiments.execution.meter import Meter

_CONNECT_TIMEOUT_S = 10


def run_on_cluster(
    jobs: Sequence[Job[T]], cluster: Any, meter: Meter
) -> Iterator[tuple[int, T | InputError | Crash]]:
    running: dict[Future[Any], int] = {}
    with _connected(cluster) as (executor, share):
        files = {file.sha256: file for job in jobs for file in job.run.inputs.values()}
        contents = {sha256: share(_read(file)) for sha256, file in files.items()}
        try:
            for index, job in enumerate(jobs):
                own = [contents[file.sha256] for file in job.run.inputs.values()]
                running[_submit(executor, job, own)] = index
            while running:
                for future in wait(running, meter.PERIOD_S, FIRST_COMPLETED).done:
                    yield running.pop(future), _outcome(future)
                meter.show()
        finally:
            for future in running:
                future.cancel()


@contextmanager
def _connected(cluster: Any) -> Iterator[tuple[Executor, Callable[[bytes], object]]]:
    """The executor, and a function that makes a file's contents an argument for its tasks."""
    if isinstance(cluster, str):
        with _dask_client(cluster) as client, _connected(client) as connection:
            yield connection
    elif hasattr(cluster, "get_executor"):
        yield cluster.get_executor(pure=False), lambda data: _upload(cluster, data)
    elif hasattr(cluster, "submit"):
        yield cluster, bytes
    else:
        message = f"should be an Executor, a Dask Client or a scheduler's address, not {cluster!r:.60}."
        raise InputError(message, place="executor")


def _dask_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError(
            "Dask is not installed. Run: pip install 'llm-simkit[dask]'", place="--dask"
        ) from None
    try:
        return Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        message = f"cannot reach a Dask scheduler ({error}). Give its address, such as tcp://127.0.0.1:8786."
        raise InputError(message, place=f"--dask {address}") from None


def _upload(client: Any, data: bytes) -> object:
    """Sent once, as a task. Scattered data would be lost for good with the worker that held it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(bytes, data, pure=False)


def _read(file: Input) -> bytes:
    file.check_unchanged()
    return file.path.read_bytes()


def _submit(executor: Executor, job: Job[Any], contents: list[object]) -> Future[Any]:
    try:
        return executor.submit(_attempt, VERSION, job, *contents)
    except Exception as error:
        failed: Future[Any] = Future()
        failed.set_exception(error)
        return failed


def _outcome(future: Future[Any]) -> Any:
    try:
        return future.result()
    except (Exception, CancelledError) as error:
        return Crash(f"the executor could not run it: {type(error).__name__}: {error}")


def _attempt(version: str, job: Job[Any], *contents: Any) -> Any:
    if version != VERSION:
        return Crash(
            f"a worker has simkit {VERSION}, and this machine {version}. Install one version on both."
        )
    with tempfile.TemporaryDirectory(prefix="simkit-") as folder:
        copies = {}
        for (key, file), data in zip(job.run.inputs.items(), contents, strict=True):
            # A file's name can say what format it has, and its folder's what model it describes.
            home = job.run.inputs[*key[:-1], "name"] if key[-1] == SIDECAR_NAME else file
            copy = copies[key] = Path(folder, home.sha256[:16], file.path.parent.name, file.path.name)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(data)
        return replace(job, run=job.run.with_copies(copies)).attempt()
