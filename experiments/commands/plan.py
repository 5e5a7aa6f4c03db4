"""`simkit plan`."""

from simkit.experiments.commands import options


def plan(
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
    """Find the cheapest GPUs, parallel sizes, replicas and flags that meet the SLO at the target load."""
    from simkit.experiments.execution.workers import Workers
    from simkit.experiments.search.api import PLAN
    from simkit.experiments.search.command import search_and_print
    from simkit.experiments.search.planning import with_overrides

    given = {"tune.gpu_hour_price": price, "tune.target_load": target, "tune.budget_s": budget}
    changes, workers = with_overrides(overrides or (), given), Workers(jobs, dask, shows_progress=True)
    search_and_print(PLAN, experiment, changes, workers, out, plots=not no_plots, as_json=as_json)
