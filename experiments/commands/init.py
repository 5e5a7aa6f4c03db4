"""`simkit init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from simkit.core.errors import InputError, suggest
from simkit.experiments.recipes import recipes


def init(
    recipe: Annotated[str, typer.Argument(metavar="[RECIPE]", help="The recipe to start from.")] = "compare",
    out: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")] = Path("experiment.yaml"),
) -> None:
    """Write a commented experiment to edit. It never overwrites a file."""
    if recipe not in recipes():
        mend = f"To name the file, write --out {recipe}." if "." in recipe else suggest(recipe, recipes())
        raise InputError(f"unknown recipe {recipe!r}. {mend}")
    try:
        with out.expanduser().open("xb") as file:
            file.write(recipes()[recipe].read_bytes())
    except FileExistsError:
        raise InputError("this file already exists. Name another with --out.", place=str(out)) from None
    except OSError as error:
        raise InputError(f"cannot write here: {error.strerror}. Check the path.", place=str(out)) from None
    typer.echo(f"Wrote {out}. Edit it, and then: simkit run {shlex.quote(str(out))}")
