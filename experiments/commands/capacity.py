"""`simkit capacity`."""

from simkit.experiments.commands import options


def capacity(
    experiment: options.ExperimentArgument,
    budget: options.BudgetOption = None,
    out: options.OutOption = None,
    overrides: options.SetOption = None,
    no_plots: options.NoPlotsOption = False,
    as_json: options.JsonOption = False,
    jobs: options.JobsOption = None,
    dask: options.DaskOption = None,
) -> None:
    """Find each run's highest load that meets the SLO without overload, and the bound that gives way."""
    from simkit.experiments.execution.workers import Workers
    from simkit.experiments.search.api import CAPACITY
    from simkit.experiments.search.command import search_and_print
    from simkit.experiments.search.planning import with_overrides

    changes = with_overrides(overrides or (), {"tune.budget_s": budget})
    workers = Workers(jobs, dask, shows_progress=True)
    search_and_print(CAPACITY, experiment, changes, workers, out, plots=not no_plots, as_json=as_json)
