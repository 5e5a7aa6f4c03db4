"""`simkit tune`."""

from simkit.experiments.commands import options


def tune(
    experiment: options.ExperimentArgument,
    price: options.PriceOption = None,
    target: options.TargetOption = None,
    budget: options.BudgetOption = None,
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

    given = {"tune.gpu_hour_price": price, "tune.target_load": target, "tune.budget_s": budget}
    changes = with_overrides(overrides or (), given)
    workers = Workers(jobs, dask, shows_progress=True)
    search_and_print(TUNE, experiment, changes, workers, out, plots=not no_plots, as_json=as_json)
