"""`simkit inspect`."""

from typing import Annotated

import typer

from simkit.experiments.commands.options import SetOption


def inspect(
    subject: Annotated[
        str, typer.Argument(metavar="TRACE|EXPERIMENT", help="A trace, a YAML file, or either one's name.")
    ],
    overrides: SetOption = None,
) -> None:
    """Describe a trace, or an experiment's settings and memory."""
    from simkit.experiments.terminal.inspection import inspection_lines

    typer.echo("\n".join(inspection_lines(subject, overrides or [])))
