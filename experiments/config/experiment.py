"""Checks a whole experiment, every run of it, before any is simulated."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from simkit.core.deployment import Deployment
from simkit.core.errors import InputError
from simkit.core.scenario import Scenario
from simkit.experiments.config.facts import Facts, facts
from simkit.experiments.config.inputs import Input, find_files
from simkit.experiments.config.memory import check_memory
from simkit.experiments.config.option_roles import roles_to_store
from simkit.experiments.config.overrides import Overrides, apply_overrides
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.resolved import resolve, settled
from simkit.experiments.config.scenario import under
from simkit.experiments.config.servers.expansion import expand_servers
from simkit.experiments.config.settings import ENTRY_KEYS, ExperimentSettings
from simkit.experiments.config.source import ExperimentLike, Source, read_source
from simkit.experiments.config.sweep import Axis, check_effect, grid, origin, read_axes
from simkit.experiments.config.tree import Tree, show


@dataclass(frozen=True)
class Experiment:
    name: str
    repeats: int
    runs: list[PlannedRun]
    """Each policy in turn, at each point of the sweep."""
    axes: list[Axis]
    resolved: Tree
    """The settings with defaults filled in. They give the same runs from any folder."""
    facts: Mapping[str, Facts]
    """By label."""
    source: Source

    @property
    def swept(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes)

    @property
    def inputs(self) -> Mapping[str, str]:
        return {str(file.path): file.sha256 for run in self.runs for file in run.inputs.values()}

    def locate(self, error: InputError, run: PlannedRun) -> InputError:
        """An error that a run raised, with the place where the user wrote the setting at fault."""
        return _locate(error, run, self.source, self.axes)


def plan(
    experiment: ExperimentLike,
    overrides: Overrides = (),
    visit: Callable[[str, Scenario], None] = lambda label, scenario: None,
) -> Experiment:
    """Read and check an experiment. Raises `InputError`, with the place, for the first fault.

    `visit` sees each run's scenario, which is slow to build again and too large to keep.
    """
    source, server_notes = expand_servers(apply_overrides(read_source(experiment), overrides))
    with source.locating():
        settings = ExperimentSettings.parse(source.settings)
        axes = read_axes(source.settings, source.base_dir)
        drafts = list(grid(source.settings, axes, settings.repeats, source.base_dir))
    read = cache(Input.read)
    runs, defaults, about = {}, {}, {}
    roles: Tree = {}
    # Runs that share a workload are checked together, so that it is built once.
    for draft in sorted(drafts, key=lambda run: [repr(run.swept.get(name)) for name in _workload_axes(axes)]):
        try:
            notes, is_twin = server_notes.get(draft.policy, ()), draft.policy in server_notes
            runs[draft.label], scenario = _check(replace(draft, notes=notes, is_twin=is_twin), read)
            check_effect(draft, axes, scenario)
        except InputError as error:
            located = _locate(error, draft, source, axes)
            if len(drafts) > 1 and (draft.swept or located.key[:1] in [(key,) for key in ENTRY_KEYS]):
                located = type(error)(
                    f"{located.message} (In run {draft.label}.)", located.key, located.place
                )
            raise located from error.__cause__
        defaults[draft.label], about[draft.label] = settled(draft, scenario), facts(scenario)
        visit(draft.label, scenario)
        if own := roles_to_store(scenario):
            roles[draft.policy] = roles.get(draft.policy, {}) | own
    name = settings.name or source.name
    ordered = [runs[draft.label] for draft in drafts]
    resolved = resolve(name, source, axes, ordered, defaults) | ({"option_roles": roles} if roles else {})
    about = {run.label: about[run.label] for run in ordered}
    return Experiment(name, settings.repeats, ordered, axes, resolved, about, source)


def _check(draft: PlannedRun, read: Callable[[Path], Input]) -> tuple[PlannedRun, Scenario]:
    scenario = draft.scenario()
    check_memory(scenario)
    inputs = {}
    for key, path in find_files(draft.settings, draft.workload_settings(), draft.folder):
        with under(*key):
            inputs[key] = read(path)
    notes = (
        *draft.notes,
        *scenario.workload.notes,
        *_model_notes(scenario.pools[0].deployment),
        *_kv_notes(draft, scenario),
    )
    return replace(draft, inputs=inputs, num_requests=len(scenario.workload), notes=notes), scenario


def _model_notes(deployment: Deployment) -> Iterator[str]:
    if model := deployment.model:
        yield from model.notes
        if (deployment.max_model_len or 0) > model.max_model_len:
            yield f"max_model_len is over the model's own {model.max_model_len:,}, which engines may refuse."


def _kv_notes(run: PlannedRun, scenario: Scenario) -> Iterator[str]:
    given = run.settings.get("kv_cache") or {}
    for pool in scenario.pools:
        for key, value in pool.policy.kv_options().items():
            if given.get(key) not in (None, value):
                yield f"The policy's own options set kv_cache.{key} to {show(value)}, not {show(given[key])}."


def _workload_axes(axes: list[Axis]) -> list[str]:
    return [axis.name for axis in axes if axis.name.partition(".")[0] in ("workload", "seed")]


def _locate(error: InputError, run: PlannedRun, source: Source, axes: list[Axis]) -> InputError:
    if error.place and not error.key:
        return error
    key = origin(error.key or ("policy",), run.policy, source.settings, axes)
    return source.locate(type(error)(error.message, key, error.place))
