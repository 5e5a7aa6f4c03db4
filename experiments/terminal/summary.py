"""What `simkit run` prints of its results."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import typer

from simkit.experiments.config.slo import SLO, is_floor
from simkit.experiments.explain.wording import number, percent
from simkit.experiments.results import Results
from simkit.experiments.terminal.layout import Column, pairs, table, wrap

Row = Mapping[str, Any]

_MAX_NAMED = 6
_MAX_CLASS_ROWS = 40


class Figure(NamedTuple):
    group: str
    heading: str
    text: Callable[[float], str] = number


_FIGURES = {
    "output_throughput": Figure("Output", "tok/s"),
    "output_throughput_per_gpu": Figure("Output", "per GPU"),
    "request_goodput": Figure("Goodput", "req/s"),
    "median_ttft_ms": Figure("TTFT ms", "p50"),
    "p99_ttft_ms": Figure("TTFT ms", "p99"),
    "median_tpot_ms": Figure("TPOT ms", "p50"),
    "p99_max_itl_ms": Figure("Max ITL ms", "p99"),
    "median_e2el_ms": Figure("E2EL ms", "p50"),
    "p99_e2el_ms": Figure("E2EL ms", "p99"),
    "slot_efficiency": Figure("Efficiency", "slot", percent),
    "padding_efficiency": Figure("Efficiency", "pad", percent),
    "kv_efficiency": Figure("Efficiency", "KV", percent),
}
COUNTS = ("rejected", "cancelled", "truncated", "preemptions")
"""Left out where every run has zero."""


def summary_lines(results: Results) -> Iterator[str]:
    rows = results.rows
    labels = [row["run"] + (" (!)" if row["overloaded"] else "") for row in rows]
    columns = _columns(rows, _chosen_figures(rows, results.experiment))
    yield from table("run", labels, columns)
    if results.repeats > 1:
        has_intervals = any("\N{PLUS-MINUS SIGN}" in cell for column in columns for cell in column.cells)
        key = ", \N{PLUS-MINUS SIGN} half the 95% confidence interval" * has_intervals
        yield f"Means of {results.repeats} repeats{key}."
    yield from _class_lines(results)
    if overloaded := [row["run"] for row in rows if row["overloaded"]]:
        warning = (
            f"{naming(overloaded)}. The queue kept growing, so these latencies depend on how long the "
            "workload is: do not quote them. Lower the load, or add capacity."
        )
        yield "\n" + typer.style(wrap(warning, "(!) OVERLOADED: ", 4), fg="red", bold=True)
    if missed := [(row["run"], row["slo_reason"]) for row in rows if row["slo_reason"]]:
        yield "\nSLO missed:"
        yield from pairs(missed, indent=2)
    # The warning above already says what the note on overload would.
    notes = {
        label: [n for n in run.notes if not n.startswith("Overloaded")] for label, run in results.runs.items()
    }
    yield from note_lines(notes)


def note_lines(notes: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """Each note once, with the runs that it is about."""
    about: dict[str, list[str]] = {}
    for label, own in notes.items():
        for note in own:
            about.setdefault(note, []).append(label)
    if about:
        yield "\nNotes:"
    for note, labels in sorted(about.items(), key=lambda item: len(item[1]) < len(notes)):
        yield wrap(note if len(labels) == len(notes) else f"{naming(labels)}: {note}", "  - ")


def naming(labels: Sequence[str]) -> str:
    named = ("; " if any("," in label for label in labels) else ", ").join(labels[:_MAX_NAMED])
    return named if len(labels) <= _MAX_NAMED else f"{named} and {len(labels) - _MAX_NAMED:,} more"


def _class_lines(results: Results) -> Iterator[str]:
    """Each class's own latencies, where the workload has classes and the table stays short."""
    classes = (results.experiment.get("workload") or {}).get("classes") or ()
    if not 0 < len(classes) * len(results.runs) <= _MAX_CLASS_ROWS:
        return
    rows = {
        f"{label}: {row['class']}": {str(name): cell for name, cell in row.items()}
        for label, run in results.runs.items()
        for row in run.classes.to_dict("records")
    }
    figures = {"completed": Figure("", "completed")} | {
        n: f for n, f in _FIGURES.items() if n.endswith("_ms")
    }
    yield ""
    yield from table("run: class", list(rows), _columns(list(rows.values()), figures))


def _chosen_figures(rows: Sequence[Row], experiment: Row) -> dict[str, Figure]:
    figures = dict(_FIGURES)
    if len({row["gpus"] for row in rows}) == 1:
        del figures["output_throughput_per_gpu"]
    if all(row["request_goodput"] is None for row in rows):
        del figures["request_goodput"]
    bounded = [name for name in SLO.of(experiment).bounds if name in rows[0] and name not in figures]
    counted = [name for name in COUNTS if any(row[name] for row in rows)]
    figures |= {
        name: Figure("", name, "{:.2%}".format if is_floor(name) else number) for name in (*bounded, *counted)
    }
    if any(row["meets_slo"] is not None for row in rows):
        # First, so that it stays beside the latencies when a wide table continues below.
        figures = {"meets_slo": Figure("", "SLO", lambda meets: "met" if meets else "MISSED")} | figures
    return figures


def _columns(rows: Sequence[Row], figures: Mapping[str, Figure]) -> list[Column]:
    return [Column(f.group, f.heading, [_cell(row, name, f) for row in rows]) for name, f in figures.items()]


def _cell(row: Row, name: str, figure: Figure) -> str:
    value, half_width = row[name], row.get(f"{name}_ci95")
    if value is None or math.isnan(value):
        return "-"
    # A share's interval is in summary.csv; in whole percent it would mostly read as zero.
    has_interval = half_width and figure.text is number
    return figure.text(value) + (
        f"\N{PLUS-MINUS SIGN}{number(float(f'{half_width:.2g}'))}" if has_interval else ""
    )
