"""A comparison, for the terminal."""

from statistics import fmean

from simkit.experiments.explain.wording import number
from simkit.experiments.terminal.layout import Column, bold, table, wrap
from simkit.experiments.validation.errors import Comparison, Error

_PARTS = ("measured", "simulated", "error")


def comparison_lines(comparison: Comparison) -> list[str]:
    """The longer of cases and metrics runs down the page."""
    cases, metrics = comparison.cases, comparison.metrics
    cells = {(error.case, error.metric): _cells(error) for error in comparison.errors}
    blank = ("-",) * len(_PARTS)
    if len(cases) > len(metrics):
        heading, labels = "run", cases
        groups = {metric: [cells.get((case, metric), blank) for case in cases] for metric in metrics}
    else:
        heading, labels = "metric", metrics
        groups = {case: [cells.get((case, metric), blank) for metric in metrics] for case in cases}
    columns = [
        Column(group, part, [row[index] for row in rows])
        for group, rows in groups.items()
        for index, part in enumerate(_PARTS)
    ]
    lines = [bold(comparison.title), "", *table(heading, labels, columns)]
    if len(cases) > 1:
        means = [fmean(e.relative for e in comparison.errors if e.metric == metric) for metric in metrics]
        overall = [
            Column("", "mean error", [f"{mean:+.1%}" for mean in means]),
            Column("", "mean absolute", [f"{comparison.mean_absolute(metric):.1%}" for metric in metrics]),
        ]
        lines += ["", *table(f"over {len(cases)} runs", metrics, overall)]
    return lines + [""] * bool(comparison.notes) + [wrap(note, "Note: ") for note in comparison.notes]


def _cells(error: Error) -> tuple[str, str, str]:
    return number(error.measured), number(error.simulated), f"{error.relative:+.1%}"
