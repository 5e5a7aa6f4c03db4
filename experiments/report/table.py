"""The report's table of runs."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from simkit.experiments.explain.wording import percent
from simkit.experiments.results import Results
from simkit.experiments.terminal.summary import COUNTS, Figure

MAX_ROWS = 1000


def _verdict(meets: float) -> str:
    return "met" if meets else "missed"


_COLUMNS = {
    "meets_slo": Figure("", "SLO", _verdict),
    "completed": Figure("Requests", "done"),
    "rejected": Figure("Requests", "rejected"),
    "cancelled": Figure("Requests", "cancelled"),
    "truncated": Figure("Requests", "cut short"),
    "request_throughput": Figure("Throughput", "req/s"),
    "request_goodput": Figure("Throughput", "good req/s"),
    "output_throughput": Figure("Throughput", "tokens/s"),
    "output_throughput_per_gpu": Figure("Throughput", "per GPU"),
    "median_ttft_ms": Figure("TTFT (ms)", "median"),
    "p99_ttft_ms": Figure("TTFT (ms)", "p99"),
    "median_tpot_ms": Figure("TPOT (ms)", "median"),
    "median_itl_ms": Figure("Token gap (ms)", "median"),
    "p99_max_itl_ms": Figure("Token gap (ms)", "p99 worst"),
    "median_e2el_ms": Figure("E2EL (ms)", "median"),
    "p99_e2el_ms": Figure("E2EL (ms)", "p99"),
    "slot_efficiency": Figure("Efficiency", "slot", percent),
    "padding_efficiency": Figure("Efficiency", "padding", percent),
    "kv_efficiency": Figure("Efficiency", "KV", percent),
    "mean_acceptance_length": Figure("", "tokens a verification"),
    "preemptions": Figure("", "preemptions"),
}
_SAME_AS = {"output_throughput_per_gpu": "output_throughput", "request_goodput": "request_throughput"}


class Cell(NamedTuple):
    text: str
    interval: str
    """The half-width of the 95% confidence interval, if there are repeats."""


def summary_table(
    results: Results, bounded: Iterable[str]
) -> tuple[list[Figure], list[tuple[Mapping[str, Any], list[Cell]]]]:
    """The columns that say something, and each run's summary with its cells."""
    rows = results.rows[:MAX_ROWS]
    every = _COLUMNS | {name: Figure("", name) for name in bounded if name not in _COLUMNS}
    columns = {name: column for name, column in every.items() if _says_something(name, rows)}
    cells = [[_cell(row, name, column) for name, column in columns.items()] for row in rows]
    return list(columns.values()), list(zip(rows, cells, strict=True))


def _says_something(name: str, rows: list[dict[str, Any]]) -> bool:
    values = [row.get(name) for row in rows]
    if name in _SAME_AS and values == [row.get(_SAME_AS[name]) for row in rows]:
        return False
    return any(values) if name in COUNTS else any(value is not None for value in values)


def _cell(row: Mapping[str, Any], name: str, column: Figure) -> Cell:
    value, half = row.get(name), row.get(f"{name}_ci95")
    interval = "" if not half else f"{half:.1%}" if column.text is percent else column.text(half)
    return Cell("\N{EN DASH}" if value is None else column.text(value), interval)
