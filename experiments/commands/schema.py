"""`simkit schema`."""

import json

import typer


def schema() -> None:
    """Print the JSON Schema of an experiment, for editors."""
    from simkit.experiments.config.schema import build_schema

    typer.echo(json.dumps(build_schema(), indent=1))
