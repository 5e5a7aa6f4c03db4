"""The settings that are searched for one run: the user's ranges, or else its kind's; and a fleet's split."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from simkit.core.errors import InputError, Key
from simkit.core.markers import Range, Role, Search, declared
from simkit.core.options import Options
from simkit.core.scenario import Scenario
from simkit.core.specs.speculative_settings import SpeculativeSettings
from simkit.experiments.config.experiment import Experiment
from simkit.experiments.config.facts import roles
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.resolved import settled
from simkit.experiments.config.settings import ENTRY_KEYS
from simkit.experiments.config.sweep import read_axes
from simkit.experiments.config.tree import ABSENT, dotted, get, is_within, show
from simkit.experiments.config.tune import TuneSettings
from simkit.experiments.search.tuning.knobs import Knob, Values, is_on_off, spread
from simkit.policies import ROUTERS

Choice = tuple[int, ...]
"""A position for each knob."""

_ROLES = ("prefill", "decode")
_COARSE_SPLITS = 8


@dataclass(frozen=True)
class Space:
    knobs: Sequence[Knob]

    @property
    def start(self) -> Choice:
        return tuple(knob.start for knob in self.knobs)

    @property
    def opening(self) -> Choice:
        return tuple(0 if knob.is_switch else knob.start for knob in self.knobs)

    def settings(self, choice: Choice) -> dict[str, Any]:
        positions = (knob.positions[position] for knob, position in zip(self.knobs, choice, strict=True))
        return {key: value for position in positions for key, value in position.items()}

    def line(self, choice: Choice, index: int, is_fine: bool) -> list[Choice]:
        """The choices that differ from this one in a single knob."""
        knob = self.knobs[index]
        positions = knob.near(choice[index]) if is_fine else knob.coarse
        return [_moved(choice, index, position) for position in positions if position != choice[index]]

    def mends(self, choice: Choice, kept: int) -> list[Choice]:
        """The coarse changes to every knob but one, smallest first."""
        moves = [
            (abs(position - choice[index]) / len(knob.positions), _moved(choice, index, position))
            for index, knob in enumerate(self.knobs)
            for position in knob.coarse
            if index != kept
        ]
        return [moved for _, moved in sorted(moves)]

    def grid(self) -> Iterator[Choice]:
        return product(*(knob.coarse for knob in self.knobs))


def build_spaces(experiment: Experiment, settings: TuneSettings) -> dict[str, Space]:
    """By label. Raises `InputError` for a range that cannot work, before anything is simulated."""
    spaces = {}
    with experiment.source.locating():
        for run, own, swept in own_ranges(experiment, settings):
            scenario, knobs = run.scenario(), check_ranges(run, own, settings)
            if not any("policy" in key for key in own.values()):
                knobs += kinds_knobs(scenario, swept)
            knobs += modes_knobs(run, [*swept, *own.values()])
            sizes = [("fleet", role, key) for role in _ROLES for key in ("replicas", "hardware")]
            is_set = any(overlaps(key, [*swept, *own.values()]) for key in sizes)
            if settings.split and len(scenario.pools) == 2 and not is_set:
                knobs.insert(0, split_knob(scenario))
            spaces[run.label] = Space(knobs)
    return spaces


def own_ranges(
    experiment: Experiment, settings: TuneSettings
) -> Iterator[tuple[PlannedRun, dict[str, Key], list[Key]]]:
    """Each run, with the key that each of the user's ranges sets in it, and the keys that are swept."""
    ranges = _targets(experiment, settings)
    for run in experiment.runs:
        swept = [in_run(axis.targets[run.policy]) for axis in experiment.axes if run.policy in axis.targets]
        own = {name: targets[run.policy] for name, targets in ranges.items() if run.policy in targets}
        _check_distinct(own, swept)
        yield run, own, swept


def check_ranges(run: PlannedRun, own: Mapping[str, Key], settings: TuneSettings) -> list[Knob]:
    """The knobs for these of the user's ranges, if the run can take them."""
    scenario = run.scenario()
    knobs = [users_knob(run, scenario, key, settings.ranges[name]) for name, key in own.items()]
    _check_values(run, Space(knobs), {name: settings.ranges[name] for name in own})
    return knobs


def _targets(experiment: Experiment, settings: TuneSettings) -> dict[str, dict[str, Key]]:
    """For each range, the key that it sets in the runs of each policy."""
    source = experiment.source
    for name in settings.ranges:
        root, *_ = parts = name.split(".")
        is_kind = parts[-1] == "kind" and root in ("policy", "policies") and "kv_cache" not in parts
        if root in ("workload", "slo", "seed", "disturbances", "warmup_s", "leap") or is_kind:
            message = (
                f"only options of a policy and {', '.join(ENTRY_KEYS)} are tuned. Move this under sweep."
            )
            raise InputError(message, ("tune", "ranges", name))
    sweep = {name: spread(values) for name, values in settings.ranges.items()}
    try:
        axes = read_axes(source.settings | {"sweep": sweep}, source.base_dir)
    except InputError as error:
        raise InputError(error.message, ("tune", "ranges", *error.key[1:])) from None
    return {axis.name: {policy: in_run(key) for policy, key in axis.targets.items()} for axis in axes}


def in_run(key: Key) -> Key:
    """A key of the experiment, as a key of one run's settings."""
    if key[0] != "policies":
        return key
    return key[2:] if key[2:] and key[2] in ENTRY_KEYS else ("policy", *key[2:])


def overlaps(key: Key, others: Sequence[Key]) -> bool:
    return any(is_within(key, other) or is_within(other, key) for other in others)


def _check_distinct(own: Mapping[str, Key], swept: Sequence[Key]) -> None:
    for name, key in own.items():
        if key in swept:
            raise InputError("sweep sets this too. Remove one of the two.", ("tune", "ranges", name))


def users_knob(run: PlannedRun, scenario: Scenario, key: Key, values: Values) -> Knob:
    present = settled(run, scenario).get(key, get(run.settings, key))
    return Knob.of(dotted(key), values, present, keeps_present=False)


def kinds_knobs(scenario: Scenario, swept: Sequence[Key]) -> Iterator[Knob]:
    """Separate pools do different work, so each has its own."""
    for role, pool in zip(roles(scenario), scenario.pools, strict=True):
        section = ("fleet", role, "policy") if role else ("policy",)
        for option, values in _declared_ranges(type(pool.policy)):
            if (*section, option) not in swept and ("policy", option) not in swept:
                present = pool.policy.model_dump(by_alias=True).get(option, ABSENT)
                yield Knob.of(dotted((*section, option)), values, present, keeps_present=True)


def modes_knobs(run: PlannedRun, taken: Sequence[Key]) -> Iterator[Knob]:
    """A run that speculates has its drafts to choose. No search adds a drafter: it has to exist."""
    for option, values in _declared_ranges(SpeculativeSettings) if run.settings.get("speculative") else ():
        # A mean length holds only for the number of drafts that it was measured with.
        if not (
            overlaps(key := ("speculative", option), taken) or run.settings[key[0]].get("acceptance_length")
        ):
            yield Knob.of(dotted(key), values, get(run.settings, key), keeps_present=True)


def routing_knobs(run: PlannedRun, scenario: Scenario) -> Iterator[Knob]:
    """Routing by cache or by session is tried only where the requests have prefixes or sessions."""
    workload = scenario.workload
    useless = ["random", *["prefix_aware"] * (workload.hash_ids is None)]
    given = get(run.settings, ("fleet", "router", "kind"))
    routers = [name for name in ROUTERS.built_in if name not in useless]
    yield Knob.of("fleet.router", routers, routers[0] if given is ABSENT else given, keeps_present=True)
    if workload.session_id is not None:
        yield Knob.of("fleet.session_affinity", [False, True], scenario.session_affinity, keeps_present=True)


def _declared_ranges(kind: type[Options]) -> list[tuple[str, Values]]:
    """In the order of the search: budgets and timeouts, which decide most bounds, first; switches last."""
    leading = {name for name, role in declared(kind, Role).items() if role in (Role.BUDGET, Role.TIMEOUT)}
    ranges = [(name, search.values) for name, search in declared(kind, Search).items()]
    return sorted(ranges, key=lambda each: (is_on_off(each[1]), each[0] not in leading))


def split_knob(scenario: Scenario) -> Knob:
    """Every way to share out the fleet's GPUs."""
    gpus = sum(pool.num_gpus for pool in scenario.pools)
    per_prefill, per_decode = (pool.deployment.num_gpus for pool in scenario.pools)
    positions = [
        {
            "fleet.prefill.replicas": prefill,
            "fleet.decode.replicas": (gpus - prefill * per_prefill) // per_decode,
        }
        for prefill in range(1, (gpus - per_decode) // per_prefill + 1)
    ]
    stride = -(-len(positions) // _COARSE_SPLITS)
    return Knob(positions, range(stride // 2, len(positions), stride), scenario.pools[0].replicas - 1)


def _check_values(run: PlannedRun, space: Space, ranges: Mapping[str, list[Any] | Range]) -> None:
    """A value may clash with some of the others, but one that works with none of those tried is a mistake."""
    ends = [(0,) * len(space.knobs), tuple(len(knob.positions) - 1 for knob in space.knobs)]
    backgrounds = [{}, *map(space.settings, [space.start, *ends])]
    for (name, given), knob in zip(ranges.items(), space.knobs, strict=True):
        faults = [fault for position in knob.positions if (fault := _fault(run, position, backgrounds))]
        if faults and (isinstance(given, list) or len(faults) == len(knob.positions)):
            raise InputError(faults[0], ("tune", "ranges", name))


def _fault(run: PlannedRun, position: Mapping[str, Any], backgrounds: list[dict[str, Any]]) -> str | None:
    errors = []
    for background in backgrounds:
        try:
            run.with_settings({**background, **position}).scenario()
            return None
        except InputError as error:
            errors.append(error)
    return f"{run.label} cannot take {show(*position.values())}: {errors[0]}"


def _moved(choice: Choice, index: int, position: int) -> Choice:
    return (*choice[:index], position, *choice[index + 1 :])
