"""`simkit explain`."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from simkit.core.errors import InputError, suggest

if TYPE_CHECKING:
    from simkit.experiments.results import Results

_MAX_SUGGESTED = 12


def explain(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that `simkit run` wrote.")],
    run: Annotated[str | None, typer.Option(metavar="LABEL", help="One run. Default: each policy.")] = None,
    request: Annotated[int | None, typer.Option(metavar="ID", help="Tell this request's story.")] = None,
    no_advice: Annotated[bool, typer.Option("--no-advice", help="Simulate no changes to a run.")] = False,
) -> None:
    """Say why requests were slow, because of whom, and which changes would meet the SLO."""
    from simkit.experiments.explain.comparison import compare
    from simkit.experiments.explain.findings import UNTRIED, find
    from simkit.experiments.explain.selection import select_runs
    from simkit.experiments.explain.story import tell
    from simkit.experiments.results import load
    from simkit.experiments.search.advice.stored import Stored

    results = load(folder)
    labels, note = select_runs(results) if run is None else ([_known(run, results)], "")
    sections = [("All runs", list(compare(results)))] if run is None and request is None else []
    stored = Stored(results, folder, labels if request is None and not no_advice else [])
    for label in labels:
        own = results.runs[label]
        findings = find(own, results.experiment) if request is None else tell(own, request)
        findings = [each for each in findings if each.topic != UNTRIED or label not in stored.labels]
        kind = own.summary["kind"]
        sections.append((label if own.summary["policy"] == kind else f"{label} ({kind})", findings))
    notes = [f"Showing {note} Choose another with --run."] if note else []
    if results.repeats > 1:
        notes.append(f"Single runs are explained from the first of {results.repeats} repeats.")
    if results.failures and run is None:
        notes.append(f"Runs that failed are left out: {len(results.failures):,}.")
    typer.echo(
        "\n\n".join([*(_section(title, findings) for title, findings in sections if findings), *notes])
    )
    if lines := list(stored.lines()):
        typer.echo("\n" + "\n".join(lines))


def _known(label: str, results: "Results") -> str:
    if label in results.runs:
        return label
    if label in results.failures:
        raise InputError(f"{label!r} failed, and has no results. Run the experiment again.", ("--run",))
    own = [name for name, run in results.runs.items() if run.summary["policy"] == label]
    candidates = own or list(results.runs)
    if len(candidates) > _MAX_SUGGESTED:
        mend = f"Choose one from summary.csv, such as {candidates[0]!r}."
    else:
        mend = suggest(label, candidates)
    raise InputError(f"no run has the label {label!r}. {mend}", ("--run",))


def _section(title: str, findings: Sequence[tuple[str, str]]) -> str:
    """Topics in a column of their own, each named once, beside wrapped sentences."""
    from simkit.experiments.terminal.layout import bold, pairs

    neighbours = pairwise([("", ""), *findings])
    rows = [("" if topic == previous else topic, text) for (previous, _), (topic, text) in neighbours]
    return "\n".join([bold(title), *pairs(rows, indent=2)])
