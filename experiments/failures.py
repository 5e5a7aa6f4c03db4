"""What went wrong in a job that carried on: as an exception in Python, and an exit on the command line."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import typer

from simkit.core.errors import InputError
from simkit.experiments.explain.wording import printable


class RunError(RuntimeError):
    """A run crashed, or a plot failed. `results` holds what did finish."""

    results: Any


@dataclass(frozen=True)
class Failures:
    subject: str
    """What failed for a label, such as "run"."""
    errors: Mapping[str, BaseException]
    plots: Sequence[str]

    @property
    def messages(self) -> list[str]:
        return [
            *(f"{self.subject} {label} failed: {error}" for label, error in self.errors.items()),
            *self.plots,
        ]

    @property
    def is_bad_input(self) -> bool:
        return not self.plots and all(isinstance(error, InputError) for error in self.errors.values())

    def raise_if_any(self, results: object) -> None:
        if self.messages:
            first = next(iter(self.errors.values()), None)
            error = (type(first) if first and self.is_bad_input else RunError)("\n".join(self.messages))
            vars(error)["results"] = results
            raise error from (first and first.__cause__)

    def exit_if_any(self) -> None:
        if self.messages:
            fail(self.messages, 2 if self.is_bad_input else 1)


def fail(messages: Sequence[str], status: int) -> NoReturn:
    for message in messages:
        typer.secho("\n".join(map(printable, f"Error: {message}".split("\n"))), err=True, fg="red")
    raise typer.Exit(status)
