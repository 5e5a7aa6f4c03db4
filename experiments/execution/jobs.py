"""A unit of work, and the ways in which it can fail without taking others with it."""

import sys
import sysconfig
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from simkit.core.errors import InputError, describe_refusal
from simkit.experiments.config.planned import PlannedRun

T = TypeVar("T")
Progress = Callable[[int], None]
"""Takes the count of requests that have ended."""

CAN_FORK = sys.platform == "linux"
"""A fork starts in milliseconds, with libraries imported and traces parsed. Elsewhere it is not safe."""
_PACKAGE = Path(__file__).resolve().parents[2]


class Crash(Exception):
    """Any failure of a job but bad input. Its text is all that is kept, so it always pickles."""


@dataclass(frozen=True)
class Job(Generic[T]):
    """`task(run, progress)`. For workers, the task and its result must pickle."""

    task: Callable[[PlannedRun, Progress], T]
    run: PlannedRun

    def attempt(self, progress: Progress = lambda count: None) -> T | InputError | Crash:
        try:
            return self.task(self.run, progress)
        except InputError as error:
            return error
        except (Exception, SystemExit) as error:
            crash = Crash(_describe(error))
            crash.__cause__ = error
            return crash


def _describe(error: BaseException) -> str:
    """The error with its line in the user's plug-in or, for a fault of simkit's, with the whole traceback."""
    if isinstance(error, OSError | MemoryError):
        return describe_refusal(error)
    text = f"{type(error).__name__}: {error}"
    frames = [frame for frame in _frames(error) if _is_users(frame.filename)]
    if not frames:
        return f"{text}\n{''.join(traceback.format_exception(error)).rstrip()}"
    return f"{frames[-1].filename}, line {frames[-1].lineno}, in {frames[-1].name}: {text}"


def _frames(error: BaseException) -> list[traceback.FrameSummary]:
    """SimPy raises a copy of a process's error, so the frames that matter are those of its cause."""
    return [
        *traceback.extract_tb(error.__traceback__),
        *(_frames(error.__cause__) if error.__cause__ else ()),
    ]


def _is_users(filename: str) -> bool:
    if Path(filename).is_relative_to("simkit/core") or Path(filename).is_relative_to("simkit/policies"):
        return False  # compiled code knows only its path in the package
    path = Path(filename).resolve()
    own = [
        _PACKAGE / part for part in ("simkit", "core", "policies", "cost_models", "workloads", "experiments")
    ]
    installed = [Path(sysconfig.get_path(name)).resolve() for name in ("stdlib", "purelib", "platlib")]
    return not any(path.is_relative_to(folder) for folder in (*own, *installed))
