"""The changes that are worth trying on a run. A policy's own come from the markers on its options."""

import math
from collections.abc import Collection, Iterator, Mapping
from enum import IntEnum
from typing import Any, Literal, NamedTuple, get_args, get_origin

from simkit.core.markers import Role, declared
from simkit.core.pool import Pool
from simkit.core.scenario import Scenario
from simkit.core.specs.dtypes import BYTES
from simkit.experiments.config.entries import option_names
from simkit.experiments.config.facts import roles
from simkit.experiments.config.option_roles import option_roles
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.tree import Tree
from simkit.experiments.explain.remedies import verbs_for
from simkit.experiments.search.layouts import Layout, layouts, unpinning
from simkit.experiments.search.tuning.knobs import Knob
from simkit.experiments.search.tuning.space import Space, kinds_knobs, modes_knobs, routing_knobs, split_knob

_MOST_MEMORY = 0.95
_POOLS_ON_HOST = 4
_WORTH_CACHING = 0.02
"""The least gain in hit rate."""


class Catch(IntEnum):
    """What a change asks besides a restart, from the least."""

    NONE = 0
    RESOURCES = 1
    OUTPUT = 2
    MORE_OUTPUT = 3
    ASSUMPTION = 4


class Change(NamedTuple):
    topic: str
    """Changes on one topic are alternatives."""
    settings: Tree
    """By dotted key of a run's settings."""
    catch: Catch = Catch.NONE
    caveat: str = ""
    is_plausible: bool = True
    """Whether it bears on the run's causes of delay."""

    @property
    def may_change_output(self) -> bool:
        return self.catch in (Catch.OUTPUT, Catch.MORE_OUTPUT)


def on_the_same_gpus(
    run: PlannedRun, figures: Mapping[str, Any], causes: Collection[str]
) -> Iterator[Change]:
    scenario = run.scenario()
    yield from _options(run, scenario, causes)
    yield from _memory(run, scenario.pools[-1], figures)
    yield from _formats(run, scenario.pools[-1])
    yield from _speculation(run, scenario.pools[-1])
    yield from _fleet(run, scenario)


def on_more_gpus(run: PlannedRun) -> Iterator[list[Change]]:
    """Ladders, each from the fewest GPUs."""
    scenario = run.scenario()
    counts = {
        _replicas_key(role): pool.replicas for role, pool in zip(roles(scenario), scenario.pools, strict=True)
    }
    factors = (1.01, 1.15, 1.3, 1.5, 1.75, 2, 2.5, 3, 4, 5, 6, 8, 12, 16)
    for keys in dict.fromkeys([tuple(counts), *((key,) for key in counts)]):
        steps = dict.fromkeys(tuple(math.ceil(counts[key] * factor) for key in keys) for factor in factors)
        yield [Change(" ".join(keys), dict(zip(keys, step, strict=True))) for step in steps]
    present = Layout.of(scenario.pools[0].deployment)
    if len(counts) == 1:
        wider = layouts(scenario.pools[0], scenario.pools[0].deployment.gpu)
        yield [
            Change("wider", each.settings("hardware", present) | unpinning(run))
            for each in wider
            if each.tensor_parallel_size == each.num_gpus > present.num_gpus
            and each.expert_parallel_size == 1
        ]


def _replicas_key(role: str) -> str:
    return ".".join(filter(None, ("fleet", role, "replicas")))


def _options(run: PlannedRun, scenario: Scenario, causes: Collection[str]) -> Iterator[Change]:
    searched = {next(iter(knob.positions[0])): knob for knob in kinds_knobs(scenario, ())}
    for role, pool in zip(roles(scenario), scenario.pools, strict=True):
        kind, section = type(pool.policy), f"fleet.{role}.policy" if role else "policy"
        own_roles, values = option_roles(declared(kind, Role)), pool.policy.model_dump(by_alias=True)
        space = Space([knob for key, knob in searched.items() if key.startswith(f"{section}.")])
        for name, field in zip(option_names(kind), kind.model_fields.values(), strict=True):
            present = values.get(name)
            key, verbs = f"{section}.{name}", verbs_for(causes, own_roles.get(name))
            if key in searched:
                for settings in _turns(run, space, searched[key]):
                    is_plausible = name not in own_roles or _obeys(verbs, present, settings[key])
                    yield Change(key, settings, is_plausible=is_plausible)
            elif name in own_roles:
                for value in _neighbours(present, field.annotation):
                    yield Change(key, {key: value}, is_plausible=_obeys(verbs, present, value))
    own = set(declared(type(scenario.pools[0].policy), Role).values())
    if scenario.pools[0].policy.is_lockstep or (own and not own & {Role.BUDGET, Role.OPTIONAL_BUDGET}):
        caveat = "needs an engine that chunks prompts"
        yield Change("policy", {"policy": {"kind": "chunked_prefill"}}, Catch.RESOURCES, caveat)


def _turns(run: PlannedRun, space: Space, knob: Knob) -> Iterator[Tree]:
    """The knob's other values. One that is refused comes with the least change that mends it."""
    index, present = space.knobs.index(knob), space.settings(space.start)
    for choice in space.line(space.start, index, is_fine=False):
        for mended in (choice, *space.mends(choice, index)):
            settings = {key: value for key, value in space.settings(mended).items() if value != present[key]}
            if run.with_settings(settings).is_valid():
                yield settings
                break


def _neighbours(present: Any, annotation: Any) -> list[Any]:
    """For an option that has a role, and no values to search."""
    if isinstance(present, bool):
        return [not present]
    if get_origin(annotation) is Literal:
        return [value for value in get_args(annotation) if value != present]
    if isinstance(present, int | float) and present:
        return list(dict.fromkeys(type(present)(present * factor) for factor in (0.25, 0.5, 2, 4, 16)))
    return []


def _obeys(verbs: Collection[str], present: Any, value: Any) -> bool:
    if not (present and value) or isinstance(present, bool | str) or not {"raise", "lower"} >= set(verbs):
        return bool(verbs)
    return ("raise" if value > present else "lower") in verbs


def _memory(run: PlannedRun, pool: Pool, figures: Mapping[str, Any]) -> Iterator[Change]:
    def key(name: str) -> str:
        """An engine's own option for a key of kv_cache overrules it."""
        options = (option for option, each in getattr(pool.policy, "kv_names", {}).items() if each == name)
        return f"policy.{next(options, name)}" if name in pool.policy.kv_options() else f"kv_cache.{name}"

    kv = pool.kv_cache
    if kv.kind == "contiguous":
        yield Change("paging", {"kv_cache.kind": "paged", "kv_cache.reserve": "max_tokens"})
    if pool.memory and kv.gpu_memory_utilization < _MOST_MEMORY:
        caveat = "leaves less memory for spikes"
        yield Change("memory", {key("gpu_memory_utilization"): _MOST_MEMORY}, Catch.RESOURCES, caveat)
    if (figures["max_prefix_hit_rate"] or 0) < (figures["prefix_hit_rate"] or 0) + _WORTH_CACHING:
        return
    if not kv.enable_prefix_caching:
        yield Change("caching", {key("enable_prefix_caching"): True})
    elif pool.kv_cache_gib:
        least = max(_POOLS_ON_HOST * pool.kv_cache_gib * pool.deployment.num_gpus, 2 * kv.offload_gib)
        gib = 2 ** math.ceil(math.log2(least))
        caveat = f"needs {gib:,} GiB of host memory for each replica"
        yield Change("offload", {"kv_cache.offload_gib": gib}, Catch.RESOURCES, caveat)


def _formats(run: PlannedRun, pool: Pool) -> Iterator[Change]:
    if (model := pool.deployment.model) is None:
        return
    caveat, derived = "may change the model's output", unpinning(run)
    if BYTES[model.kv_cache_dtype] > 1:
        # A pool that was given in tokens keeps its bytes.
        same_bytes = derived | {"kv_cache.memory_bytes": pool.kv_bytes} if derived else {}
        yield Change("cache type", {"model.kv_cache_dtype": "fp8", **same_bytes}, Catch.OUTPUT, caveat)
    for dtype, catch in (("fp8", Catch.OUTPUT), ("int4", Catch.MORE_OUTPUT)):
        if BYTES[model.dtype] > 1.2 * BYTES[dtype]:
            yield Change(f"{dtype} weights", {"model.dtype": dtype, **derived}, catch, caveat)


def _speculation(run: PlannedRun, pool: Pool) -> Iterator[Change]:
    if pool.deployment.speculation is not None:
        yield Change("speculation", {"speculative": None})
        yield from (Change("speculation", each) for knob in modes_knobs(run, ()) for each in _others(knob))
    elif pool.cost_model.needs_hardware:  # Under any other, drafts would be free.
        caveat = "needs an EAGLE drafter for this model, and assumes that 70% of drafts are accepted"
        for drafts in (1, 3):
            settings = {"method": "eagle", "num_speculative_tokens": drafts, "acceptance_rate": 0.7}
            yield Change("speculation", {"speculative": settings}, Catch.ASSUMPTION, caveat)


def _fleet(run: PlannedRun, scenario: Scenario) -> Iterator[Change]:
    if any(pool.replicas * pool.deployment.data_parallel_size > 1 for pool in scenario.pools):
        for knob in routing_knobs(run, scenario):
            yield from (Change(next(iter(each)), each) for each in _others(knob))
    if len(scenario.pools) == 2:
        yield from (Change("split", each) for each in _others(split_knob(scenario)))
        if link := scenario.kv_transfer_gb_per_s:
            yield Change(
                "link", {"fleet.kv_transfer_gb_per_s": 4 * link}, Catch.RESOURCES, "needs a faster link"
            )
        return
    [pool] = scenario.pools
    present, *others = layouts(pool, pool.deployment.gpu)
    for layout in (each for each in others if pool.num_gpus % each.num_gpus == 0):
        replicas = (
            {"fleet.replicas": pool.num_gpus // layout.num_gpus}
            if layout.num_gpus != present.num_gpus
            else {}
        )
        yield Change("layout", layout.settings("hardware", present) | replicas | unpinning(run))


def _others(knob: Knob) -> Iterator[Tree]:
    return (dict(knob.positions[position]) for position in knob.coarse if position != knob.start)
