"""`simkit tune`."""

from typing import Annotated

import typer

from simkit.experiments.commands import options


def tune(
    experiment: options.ExperimentArgument,
    price: Annotated[
        float | None, typer.Option(metavar="AMOUNT", help="One GPU for an hour. Sets tune.gpu_hour_price.")
    ] = None,
    target: Annotated[
        float | None, typer.Option(metavar="LOAD", help="The load to count GPUs for. Sets tune.target_load.")
    ] = None,
    out: options.OutOption = None,
    overrides: options.SetOption = None,
    no_plots: options.NoPlotsOption = False,
    as_json: options.JsonOption = False,
    jobs: options.JobsOption = None,
    dask: options.DaskOption = None,
) -> None:
    """Search the policies' options for the highest load within the SLO, and print the engine's flags."""
    from simkit.experiments.execution.workers import Workers
    from simkit.experiments.search.api import TUNE
    from simkit.experiments.search.command import search_and_print
    from simkit.experiments.search.planning import with_overrides

    given = {"tune.gpu_hour_price": price, "tune.target_load": target}
    changes = with_overrides(
        overrides or (), {key: value for key, value in given.items() if value is not None}
    )
    workers = Workers(jobs, dask, shows_progress=True)
    search_and_print(TUNE, experiment, changes, workers, out, plots=not no_plots, as_json=as_json)
