"""The body of the `capacity`, `tune` and `plan` commands."""

import json
import sys
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Any

import typer

from simkit.experiments.commands.options import results_folder
from simkit.experiments.config.overrides import Overrides
from simkit.experiments.execution.workers import Workers
from simkit.experiments.explain.wording import printable
from simkit.experiments.search.api import Search, conclude
from simkit.experiments.search.output.saving import plot_of
from simkit.experiments.terminal.setup import setup_lines


def search_and_print(
    search: Search[Any],
    experiment: str,
    overrides: Overrides,
    workers: Workers,
    out: Path | None,
    *,
    plots: bool,
    as_json: bool,
) -> None:
    with redirect_stdout(sys.stderr) if as_json else nullcontext():  # A plug-in may print.
        planned = search.read(experiment, overrides)
        with planned.source.locating():
            folder = results_folder(out, planned.name)
        if not as_json:
            typer.echo("\n".join(setup_lines(planned)) + "\n")
        findings, summary, failures = conclude(search, planned, workers, folder, plots)
    if as_json:
        typer.echo(json.dumps(findings.rows, indent=2, allow_nan=False))
    elif findings.runs:
        typer.echo("\n".join(findings.lines()) + "\n")
    if summary is not None and (failures.messages or not as_json):
        typer.echo(printable(f"Results: {summary}"), err=as_json)
        if (plot := plot_of(summary)).exists():
            typer.echo(printable(f"Plot: {plot}"), err=as_json)
    failures.exit_if_any()
