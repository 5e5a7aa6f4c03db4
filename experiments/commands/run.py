"""`simkit run`."""

import json
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simkit.core.errors import InputError
from simkit.experiments.commands import options
from simkit.experiments.explain.wording import count, printable
from simkit.experiments.failures import Failures

if TYPE_CHECKING:
    from simkit.experiments.execution.runner import Outcome

_FEW_REQUESTS = 20_000
"""Up to here, tables stay in memory for the plots, which is quicker than reading them back."""


def run(
    experiment: options.ExperimentArgument,
    out: options.OutOption = None,
    overrides: options.SetOption = None,
    no_plots: options.NoPlotsOption = False,
    plot_format: options.PlotFormatOption = None,
    as_json: options.JsonOption = False,
    jobs: options.JobsOption = None,
    dask: options.DaskOption = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Simulate even the runs that DIR already holds.")
    ] = False,
    plot: options.PlotOption = None,
) -> None:
    """Simulate an experiment, and write its tables, plots and report. Run it again to resume."""
    # NumPy would start a thread for each core, and they spin for a while though no run needs them.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from simkit.experiments.api import draw
    from simkit.experiments.config.experiment import plan
    from simkit.experiments.execution.runner import executing
    from simkit.experiments.execution.workers import Workers
    from simkit.experiments.results.folder import check_report
    from simkit.experiments.terminal.setup import setup_lines
    from simkit.experiments.terminal.summary import summary_lines

    formats = [suffix.value for suffix in plot_format or ()]
    also = options.plot_names(plot)
    if no_plots and also:
        raise InputError("--no-plots draws none. Keep one of the two.", ("--plot",))
    # What a plug-in prints must not end up in the JSON.
    with redirect_stdout(sys.stderr) if as_json else nullcontext():
        planned = plan(experiment, overrides or ())
        with planned.source.locating():
            folder = options.results_folder(out, planned.name)
        if not no_plots:
            check_report(folder, formats)
        if not as_json:
            typer.echo("\n".join(setup_lines(planned)) + "\n")
        keep = not no_plots and sum(run.num_requests for run in planned.runs) <= _FEW_REQUESTS
        workers = Workers(jobs, dask, shows_progress=True)
        with executing(planned, workers, folder, fresh=fresh, keep=keep) as outcome:
            if not as_json and outcome.results.runs:
                typer.echo("\n".join(summary_lines(outcome.results)) + "\n")
            plot_failures = [] if no_plots else draw(outcome, formats, also)
    if as_json:
        typer.echo(json.dumps(outcome.results.rows, indent=2, allow_nan=False))
    for line in _closing_lines(outcome, folder, is_brief=as_json):
        typer.echo(printable(line), err=as_json)
    Failures("run", outcome.errors, plot_failures).exit_if_any()


def _closing_lines(outcome: "Outcome", folder: Path, is_brief: bool) -> Iterator[str]:
    if outcome.num_reused:
        yield f"Reused {count(outcome.num_reused, 'saved run')}. To simulate them again, add --fresh."
    if outcome.folder is None:
        return
    if outcome.folder != folder:
        yield f"The earlier results stay as they were. The runs that finished are in {outcome.folder}."
    elif not is_brief:
        report = folder / "report.html"
        yield f"Results: {report if report.exists() else folder}"
        yield f"Why requests were slow: simkit explain {shlex.quote(str(folder))}"
