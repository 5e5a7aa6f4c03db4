"""Fills the report's template. Pictures and styles are inside the page, and it has no scripts."""

import base64
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from simkit.core.version import SIGNATURE, VERSION
from simkit.experiments.config.yaml_text import format_yaml
from simkit.experiments.explain.findings import Finding
from simkit.experiments.explain.wording import count, listing, printable
from simkit.experiments.plots.catalog import PLOTS, Picture
from simkit.experiments.plots.view import View
from simkit.experiments.report.question import question
from simkit.experiments.report.table import summary_table
from simkit.experiments.results import Results

_MAX_SETTINGS_CHARS = 30_000
_MAX_LIST = 200
_MAX_NOTES = 50


def render_page(
    view: View,
    comparison: Sequence[Finding],
    findings: Mapping[str, Sequence[Finding]],
    pictures: Mapping[str, Picture],
    failures: Sequence[str],
    unfit: Sequence[str],
) -> str:
    results = view.results
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"printable": printable, "base64": lambda data: base64.b64encode(data).decode()}
    columns, rows = summary_table(results, view.slo.bounds)
    settings = format_yaml(_abridged(results.experiment))
    return environment.get_template("report.html").render(
        view=view,
        results=results,
        version=VERSION,
        signature=SIGNATURE,
        extent=_extent(results),
        failures=[*(f"run {label} failed: {why}" for label, why in results.failures.items()), *failures],
        comparison=comparison,
        findings={label: _by_topic(own) for label, own in findings.items()},
        columns=columns,
        groups=[(group, len(list(same))) for group, same in groupby(column.group for column in columns)],
        rows=rows,
        question=list(question(view)),
        pictures=list(pictures.items()),
        unfit=unfit,
        others=[name for name in PLOTS if name not in pictures and not name.startswith("sweep-")],
        notes=_notes(results),
        settings=settings[:_MAX_SETTINGS_CHARS],
        is_cut=len(settings) > _MAX_SETTINGS_CHARS,
    )


def _extent(results: Results) -> str:
    text = count(len(results.runs), "simulated run")
    if results.repeats > 1:
        text += f", each the mean of {results.repeats} repeats"
    for name, inner in (("model", "name"), ("hardware", "gpu")):
        setting = results.experiment.get(name)
        setting = setting.get(inner) if isinstance(setting, Mapping) else setting
        is_shared = not any(name in entry for entry in results.experiment.get("policies", {}).values())
        if isinstance(setting, str) and is_shared and not any(name in key for key in results.swept):
            text += f" \N{MIDDLE DOT} {setting}"
    costs = sorted({str(run.summary["cost_model"]) for run in results.runs.values()})
    return f"{text} \N{MIDDLE DOT} step times from {listing(costs)}" if costs else text


def _by_topic(findings: Sequence[Finding]) -> list[tuple[str, list[str]]]:
    topics = groupby(findings, lambda finding: finding.topic)
    return [(topic, [finding.text for finding in same]) for topic, same in topics]


def _notes(results: Results) -> list[tuple[str, str]]:
    """Each note once, after the runs that it is about. Those of the most runs come first."""
    runs_of = defaultdict(list)
    for label, run in results.runs.items():
        for note in run.notes:
            runs_of[note].append(label)
    notes = []
    for note, labels in sorted(runs_of.items(), key=lambda entry: -len(entry[1])):
        named = labels if len(labels) <= 4 else [*labels[:3], f"{len(labels) - 3:,} more"]
        notes.append(("" if len(labels) == len(results.runs) else listing(named), note))
    if len(notes) > _MAX_NOTES:
        notes[_MAX_NOTES:] = [("", f"{len(notes) - _MAX_NOTES:,} more notes are in manifest.json.")]
    return notes


def _abridged(settings: object) -> object:
    """Without the bulk of an inline trace, which would crowd out the settings after it."""
    if isinstance(settings, Mapping):
        return {name: _abridged(value) for name, value in settings.items()}
    if isinstance(settings, list) and len(settings) > _MAX_LIST:
        return [*map(_abridged, settings[:5]), f"... and {len(settings) - 5:,} more, in experiment.yaml"]
    return settings
