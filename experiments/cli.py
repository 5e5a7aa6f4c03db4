"""The `simkit` command. Exit status: 0 done, 2 bad input, 1 anything else."""

import gc
import io
import os
import sys
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, TextIO

import typer

from simkit.core.compiling import IS_COMPILED
from simkit.core.errors import InputError, describe_refusal
from simkit.core.version import VERSION
from simkit.experiments.commands.advise import advise
from simkit.experiments.commands.calibrate import calibrate
from simkit.experiments.commands.capacity import capacity
from simkit.experiments.commands.explain import explain
from simkit.experiments.commands.init import init
from simkit.experiments.commands.inspect import inspect
from simkit.experiments.commands.list import list as list_built_ins
from simkit.experiments.commands.plan import plan
from simkit.experiments.commands.report import report
from simkit.experiments.commands.run import run
from simkit.experiments.commands.schema import schema
from simkit.experiments.commands.tune import tune
from simkit.experiments.commands.validate import validate
from simkit.experiments.failures import fail

COMMANDS: tuple[Callable[..., None], ...] = (
    run,
    init,
    list_built_ins,
    inspect,
    explain,
    advise,
    report,
    capacity,
    tune,
    plan,
    calibrate,
    validate,
    schema,
)

app = typer.Typer(
    help="Simulate batching policies for LLM serving. Start with: simkit run compare",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        typer.echo(f"simkit {VERSION} ({'compiled' if IS_COMPILED else 'interpreted'})")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            callback=_print_version,
            is_eager=True,
            help="Print the version, and whether it is compiled.",
        ),
    ] = False,
) -> None:
    pass


def _with_exit_status(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def guarded(*arguments: object, **options: object) -> None:
        try:
            command(*arguments, **options)
        except InputError as error:
            fail([str(error)], 2)
        except (OSError, MemoryError) as error:
            fail([describe_refusal(error)], 1)
        except KeyboardInterrupt:
            fail(["interrupted. Whatever had been saved is whole."], 1)

    return guarded


for _command in COMMANDS:
    app.command()(_with_exit_status(_command))


class _Pipe(io.FileIO):
    """Drops what its reader no longer wants, so that `simkit run | head` still writes its results."""

    _has_failed = False

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if self._has_failed or isinstance(error, BrokenPipeError):
                return len(data)
            self._has_failed = True  # Said once: Python would say it again as it exits, with a traceback.
            raise OSError(error.errno, error.strerror, "the output") from None


def _outliving_its_reader(stream: TextIO | None) -> TextIO:
    if stream is None:  # closed from the start
        return open(os.devnull, "w", encoding="utf-8")
    if not isinstance(stream, io.TextIOWrapper) or stream.isatty():
        return stream
    pipe = io.BufferedWriter(_Pipe(stream.fileno(), "w", closefd=False))
    return io.TextIOWrapper(pipe, stream.encoding, line_buffering=True)


def main() -> None:
    sys.stdout, sys.stderr = map(_outliving_its_reader, (sys.stdout, sys.stderr))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Looking for pydantic's plug-ins reads a file of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Imports and tables make many objects and little garbage. A small run makes fewer than this in all.
    gc.set_threshold(500_000)
    try:
        app(prog_name="simkit")
    finally:
        gc.freeze()
