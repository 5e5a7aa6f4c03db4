"""`simkit advise`."""

import json
import sys
from contextlib import redirect_stdout

import typer

from simkit.experiments.commands import options


def advise(
    experiment: options.ExperimentArgument,
    overrides: options.SetOption = None,
    as_json: options.JsonOption = False,
    jobs: options.JobsOption = None,
    dask: options.DaskOption = None,
) -> None:
    """Simulate changes to each run that misses its SLO, and print those that work."""
    from simkit.experiments.config.experiment import plan
    from simkit.experiments.config.tree import show
    from simkit.experiments.execution.workers import Workers
    from simkit.experiments.search.advice.api import find_advice
    from simkit.experiments.search.advice.text import advice_lines

    with redirect_stdout(sys.stderr):  # A plug-in may print.
        advised = find_advice(plan(experiment, overrides or ()), Workers(jobs, dask, shows_progress=True))
    if as_json:
        typer.echo(json.dumps(advised.rows, indent=2, allow_nan=False, default=show))
    elif advised.advice or not advised.errors:
        typer.echo("\n".join(advice_lines(advised)) or "Every run meets its SLO, so there is nothing to try.")
    advised.failures.exit_if_any()
