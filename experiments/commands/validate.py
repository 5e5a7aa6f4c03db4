"""`simkit validate`."""

import json
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simkit.core.errors import InputError
from simkit.core.files import write_text
from simkit.experiments.commands.options import ExperimentArgument, SetOption, results_folder
from simkit.experiments.explain.wording import printable

if TYPE_CHECKING:
    from simkit.experiments.validation.errors import Comparison


def validate(
    experiment: ExperimentArgument,
    more: Annotated[list[Path] | None, typer.Argument(hidden=True)] = None,
    measured: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE...",
            help="A real server's runs: results of vLLM's benchmark, GuideLLM or AIPerf, times per request, "
            "or a sweep's table.",
        ),
    ] = None,
    label: Annotated[
        str | None,
        typer.Option("--run", metavar="LABEL", help="Which run was measured, if there are several."),
    ] = None,
    fit: Annotated[
        Path | None,
        typer.Option(
            metavar="PROFILE.json",
            help="Fit the step times and the front end to them, and save a new profile.",
        ),
    ] = None,
    device: Annotated[
        str | None, typer.Option(help="Where to execute without --measured. Default: the profile's device.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="For errors and plot. Default: results/NAME-validation."),
    ] = None,
    overrides: SetOption = None,
    no_plots: Annotated[bool, typer.Option("--no-plots", help="Write the errors, with no plot.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the errors alone, as JSON.")] = False,
) -> None:
    """Compare the simulation with real execution in torch, or with a measured run."""
    from simkit.experiments.config.source import read_source

    if measured is None and more:
        raise InputError(f"give one experiment. If {more[0]} is a measured run, put --measured before it.")
    if measured is None and (fit or label):
        raise InputError(f"{'--fit' if fit else '--run'} applies to a measured run. Add --measured FILE.")
    if measured is not None and device:
        raise InputError("--device applies to real execution. Remove it or --measured.")
    source = read_source(experiment)
    folder = results_folder(out, f"{source.settings.get('name') or source.name}-validation")
    _check_outputs(folder, fit and fit.expanduser(), no_plots)
    if measured is None:
        _against_execution(experiment, overrides or (), device, partial(_report, folder, no_plots, as_json))
        return
    files = [path.expanduser() for path in (*measured, *(more or ()))]
    comparisons = _against_run(experiment, overrides or (), files, label, fit and fit.expanduser())
    _report(folder, no_plots, as_json, comparisons)
    if fit:
        use = f"To use the new profile: cost_model: {{kind: profile, path: {fit.expanduser().absolute()}}}"
        typer.echo(printable(use), err=as_json)


def _report(folder: Path, no_plots: bool, as_json: bool, comparisons: Sequence["Comparison"]) -> None:
    from simkit.experiments.overwriting import is_lone_plot
    from simkit.experiments.validation.errors_table import comparison_lines

    errors = json.dumps(comparisons[-1].records(), indent=2)
    tables = "\n\n".join("\n".join(comparison_lines(comparison)) for comparison in comparisons)
    typer.echo(errors if as_json else tables + "\n")
    folder.mkdir(parents=True, exist_ok=True)
    if (plot := folder / "errors.png").is_file() and is_lone_plot(plot):
        plot.unlink()  # It shows the errors that are about to be replaced.
    write_text(folder / "errors.json", errors + "\n")
    lines = [
        *(f"Note: {note}" for note in comparisons[-1].notes if as_json),
        f"Errors: {folder / 'errors.json'}",
    ]
    if not no_plots:
        from simkit.experiments.validation.plot import plot_comparison

        plot_comparison(comparisons[-1], plot)
        lines.append(f"Plot: {plot}")
    typer.echo("\n".join(map(printable, lines)), err=as_json)


def _against_execution(
    experiment: str,
    overrides: Sequence[str],
    device: str | None,
    report: Callable[[list["Comparison"]], None],
) -> None:
    """The runs that finished are reported even if a later one fails or is interrupted."""
    from simkit.experiments.config.experiment import plan
    from simkit.experiments.validation.real import validate_real

    report([validate_real(plan(experiment, overrides), device, True, lambda early: report([early]))])


def _against_run(
    experiment: str, overrides: Sequence[str], measured: list[Path], label: str | None, fit: Path | None
) -> list["Comparison"]:
    from simkit.experiments.validation.measured import compare, plan_trials
    from simkit.experiments.validation.measured_fit import fit_to_measured

    trials = plan_trials(experiment, measured, overrides, label)
    source = measured[0].name + f" and {len(measured) - 1} more" * (len(measured) > 1)
    if fit is None:
        return [compare(trials, f"Simulated against {source}", progress=True)]
    fitted = fit_to_measured(trials, source, progress=True)
    fitted.profile.save(fit)
    return [fitted.before, fitted.after]


def _check_outputs(folder: Path, fit: Path | None, no_plots: bool) -> None:
    """Before minutes are spent, and so that a slip replaces no measurement."""
    from simkit.experiments.overwriting import is_lone_plot, is_profile, refuse_others

    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a folder.")
    refuse_others([folder / "errors.json"], _holds_errors)
    refuse_others([] if no_plots else [folder / "errors.png"], is_lone_plot)
    if fit and not fit.parent.is_dir():
        raise InputError(f"there is no folder {fit.parent}. Make it, or give --fit another path.")
    if fit and os.path.lexists(fit) and not is_profile(fit):
        raise InputError(f"{fit} exists and is not a profile. Give --fit another path.")


def _holds_errors(path: Path) -> bool:
    from simkit.experiments.validation.errors import Error

    try:
        return set(json.loads(path.read_bytes())[0]) == {*Error._fields, "error"}
    except (ValueError, TypeError, LookupError):
        return False
