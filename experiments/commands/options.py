"""The arguments and options that the commands which simulate have in common."""

import os
import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from simkit.core.errors import InputError


class PlotFormat(StrEnum):
    PNG = "png"
    SVG = "svg"
    PDF = "pdf"


ExperimentArgument = Annotated[
    str, typer.Argument(metavar="EXPERIMENT", help="A YAML file, or a built-in recipe such as compare.")
]
OutOption = Annotated[
    Path | None, typer.Option("--out", metavar="DIR", help="The results folder. Default: results/NAME.")
]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, by its dotted key. May be repeated."),
]
NoPlotsOption = Annotated[bool, typer.Option("--no-plots", help="Write the tables, with no plots or report.")]
PlotFormatOption = Annotated[
    list[PlotFormat] | None,
    typer.Option(
        case_sensitive=False, help="Write the plots as svg or pdf too, beside png. May be repeated."
    ),
]
PlotOption = Annotated[
    list[str] | None,
    typer.Option("--plot", metavar="NAME", help="Draw this plot too, or all. See `simkit list plots`."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the summary alone, as JSON.")]
JobsOption = Annotated[
    int | None,
    typer.Option(
        "--jobs", "-j", metavar="N", min=1, help="Worker processes. Default: all cores, if worthwhile."
    ),
]
BudgetOption = Annotated[
    float | None,
    typer.Option(
        metavar="SECONDS", help="Time in which to settle each answer. Sets tune.budget_s; default 20."
    ),
]
PriceOption = Annotated[
    float | None, typer.Option(metavar="AMOUNT", help="One GPU for an hour. Sets tune.gpu_hour_price.")
]
TargetOption = Annotated[
    float | None, typer.Option(metavar="LOAD", help="The load to count GPUs for. Sets tune.target_load.")
]
DaskOption = Annotated[
    str | None, typer.Option("--dask", metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")
]


def plot_names(given: list[str] | None) -> list[str]:
    from simkit.experiments.plots.catalog import check_names

    try:
        check_names(given or ())
    except InputError as error:
        raise error.under("--plot") from None
    return given or []


def results_folder(out: Path | None, name: str) -> Path:
    if out is not None:
        return out.expanduser()
    if not re.fullmatch(r"[^./\\\0][^/\\\0]*", name):
        raise InputError(f"{name!r} cannot name a results folder. Change the name, or give --out.", ("name",))
    # Whatever the locale, the name on disk is the same.
    return Path("results", os.fsdecode(name.encode(errors="surrogateescape")))
