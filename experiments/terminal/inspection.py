"""What `simkit inspect` prints."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from simkit.core.errors import InputError
from simkit.core.scenario import Scenario
from simkit.experiments.config.experiment import plan
from simkit.experiments.config.facts import roles
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.yaml_text import format_yaml, read_yaml
from simkit.experiments.explain.wording import printable
from simkit.experiments.recipes import recipes
from simkit.experiments.terminal.layout import bold, pairs, wrap
from simkit.experiments.terminal.memory import Line, layer_lines, memory_lines
from simkit.experiments.terminal.setup import setup_lines
from simkit.experiments.terminal.summary import naming, note_lines
from simkit.workloads.describe import describe, describe_trace

_MAX_SECTIONS = 8
_MAX_ROWS_SHOWN = 20
_MAX_UNNAMED_EXPERIMENT_BYTES = 1 << 16

Lines = tuple[Line, ...]


def inspection_lines(subject: str, overrides: list[str]) -> Iterator[str]:
    if _is_experiment(subject):
        return _experiment_lines(subject, overrides)
    if overrides:
        return _trace_lines(subject, *_described_with(subject, overrides))
    try:
        return _trace_lines(subject, *describe_trace(subject))
    except InputError as error:
        raise InputError(error.message, () if error.key == ("trace",) else error.key, error.place) from None


def _is_experiment(subject: str) -> bool:
    path = Path(os.path.expanduser(subject))
    if path.suffix.lower() in (".yaml", ".yml") or os.path.isfile(path / "experiment.yaml"):
        return True
    if not os.path.isfile(path):
        return subject in recipes()
    with suppress(InputError):
        is_small = path.stat().st_size <= _MAX_UNNAMED_EXPERIMENT_BYTES
        return is_small and isinstance(settings := read_yaml(path).value, dict) and "policies" in settings
    return False


def _described_with(trace: str, overrides: list[str]) -> tuple[list[tuple[str, str]], tuple[str, ...]]:
    """A trace read with options, such as `time_unit=ms`. They are the keys of `workload`."""
    experiment = {"cost_model": {"kind": "linear", "step_ms": 1}, "policies": {"any": "continuous"}}
    changes = [f"workload.{item.removeprefix('workload.')}" for item in overrides]
    workload = plan(experiment | {"workload": {"trace": trace}}, changes).runs[0].scenario().workload
    return describe(workload), workload.notes


def _trace_lines(name: str, lines: list[tuple[str, str]], notes: tuple[str, ...]) -> Iterator[str]:
    yield bold(name)
    yield from pairs(lines, indent=2)
    yield from note_lines({name: notes})


class _PoolText(NamedTuple):
    name: str
    layers: Lines
    memory: Lines
    notes: tuple[str, ...]


def _pool_texts(label: str, scenario: Scenario) -> Iterator[_PoolText]:
    for role, pool in zip(roles(scenario), scenario.pools, strict=True):
        name = f"{label} ({role})" if role else label
        yield _PoolText(name, tuple(layer_lines(pool)), tuple(memory_lines(pool)), tuple(pool.notes()))


def _experiment_lines(subject: str, overrides: list[str]) -> Iterator[str]:
    texts: dict[str, list[_PoolText]] = {}
    experiment = plan(
        subject, overrides, lambda label, own: texts.update({label: [*_pool_texts(label, own)]})
    )
    runs = experiment.runs
    pools = [pool for run in runs for pool in texts[run.label]]
    yield from setup_lines(experiment)
    yield from _sections("Workload", _workloads(runs), len(runs))
    yield from _sections("Layers, on each GPU", _grouped((p.layers, p.name) for p in pools), len(runs))
    yield from _sections("Memory of each replica", _grouped((p.memory, p.name) for p in pools), len(runs))
    yield from note_lines({run.label: _notes(run, texts[run.label]) for run in runs})
    settings = dict(experiment.resolved)
    if len(rows := (settings.get("workload") or {}).get("requests") or ()) > _MAX_ROWS_SHOWN:
        settings["workload"] = settings["workload"] | {"requests": f"({len(rows):,} rows)"}
    yield "\n" + bold("Resolved settings")
    yield from (f"  {printable(line)}" for line in format_yaml(settings).splitlines())


def _notes(run: PlannedRun, pools: list[_PoolText]) -> list[str]:
    return list(dict.fromkeys([*run.notes, *(note for pool in pools for note in pool.notes)]))


def _workloads(runs: list[PlannedRun]) -> dict[Lines, list[str]]:
    alike: dict[str, list[PlannedRun]] = {}
    for run in runs:
        alike.setdefault(repr([run.settings["workload"], run.settings.get("seed")]), []).append(run)
    sections: dict[Lines, list[str]] = {}
    for group in alike.values():
        lines = tuple(describe(group[0].scenario().workload)) if len(sections) < _MAX_SECTIONS else ()
        sections.setdefault(lines, []).extend(run.label for run in group)
    return sections


def _grouped(described: Iterable[tuple[Lines, str]]) -> dict[Lines, list[str]]:
    sections: dict[Lines, list[str]] = {}
    for lines, name in described:
        if lines:
            sections.setdefault(lines, []).append(name)
    return sections


def _sections(title: str, sections: dict[Lines, list[str]], num_runs: int) -> Iterator[str]:
    for lines, labels in list(sections.items())[:_MAX_SECTIONS]:
        is_shared = len(sections) == 1 and len(labels) >= num_runs
        yield "\n" + bold(title)
        yield from pairs([*([] if is_shared else [("in", naming(labels))]), *lines], indent=2)
    if rest := [label for labels in list(sections.values())[_MAX_SECTIONS:] for label in labels]:
        yield wrap(f"Not shown: {naming(rest)}. To see one, fix its swept values with --set.", "  ")
