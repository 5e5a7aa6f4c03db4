"""`simkit init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from simkit.core.errors import InputError, suggest
from simkit.experiments.explain.wording import printable
from simkit.experiments.failures import fail
from simkit.experiments.recipes import recipes

_SERVER = "In place of a recipe: your server's launch command, or a file with that or its start-up log."


def init(
    recipe: Annotated[str, typer.Argument(metavar="[RECIPE]", help="The recipe to start from.")] = "compare",
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")] = Path("experiment.yaml"),
    server: Annotated[str | None, typer.Option(metavar="COMMAND_OR_LOG", help=_SERVER)] = None,
    gpu: Annotated[
        str | None, typer.Option(metavar="NAME", help="The server's GPU, such as h100-sxm.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The server's model, if its files are not here.")
    ] = None,
) -> None:
    """Write a commented experiment to edit. It never overwrites a file."""
    from simkit.experiments.terminal.layout import wrap

    notes: list[str] = []
    if server is None:
        content = _recipe(recipe, gpu or model)
    elif recipe != "compare":
        raise InputError(
            f"{recipe!r:.60} is one word too many. Put the whole command in quotes.", place="--server"
        )
    else:
        from simkit.experiments.config.servers.template import draft_experiment

        text, notes = draft_experiment(server, gpu, model, out.expanduser().parent)
        content = text.encode()
    _create(out.expanduser(), content)
    for note in notes:
        typer.echo(wrap(note, "Note: "))
    typer.echo(printable(f"Wrote {out}. Edit it, and then: simkit run {shlex.quote(str(out))}"))


def _create(path: Path, content: bytes) -> None:
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        raise InputError("this file already exists. Name another with --out.", place=str(path)) from None
    except OSError as error:
        raise InputError(f"cannot write here: {error.strerror}. Check the path.", place=str(path)) from None
    try:
        path.write_bytes(content)
    except OSError as error:
        path.unlink()  # A stub would stand in the way of the next try.
        fail([f"{path}: cannot write it: {error.strerror}. Make room, or name another with --out."], 1)


def _recipe(name: str, server_option: str | None) -> bytes:
    if server_option:
        raise InputError("--gpu and --model describe a server. Add --server, or edit the recipe's file.")
    if name not in recipes():
        mend = f"To name the file, write --out {name}." if "." in name else suggest(name, recipes())
        raise InputError(f"unknown recipe {name!r}. {mend}")
    return recipes()[name].read_bytes()
