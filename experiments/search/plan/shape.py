"""A kind of fleet: a GPU, and each pool's layout. Its size and its flags are still to be chosen."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod
from typing import Any

from simkit.core.errors import Key
from simkit.experiments.config.facts import roles
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.settings import MAX_REPLICAS
from simkit.experiments.config.tree import ABSENT, Tree, dotted, get
from simkit.experiments.search.layouts import Layout
from simkit.experiments.search.load.scan import PRECISION
from simkit.experiments.search.tuning.knobs import Knob, Values
from simkit.experiments.search.tuning.space import (
    Choice,
    Space,
    kinds_knobs,
    modes_knobs,
    overlaps,
    routing_knobs,
    users_knob,
)

Counts = tuple[int, ...]
"""The replicas of each pool."""

_SHARE = "prefill share"
_SHARES = 32
_SMALL_GRID = 40


@dataclass(frozen=True)
class Limits:
    """What the user has said of the search, by key of a run's settings."""

    ranges: Mapping[Key, Values]
    held: Sequence[Key]
    """Swept, and so fixed for this run."""
    lists: Mapping[Key, Sequence[Any]]
    """The values allowed for the keys that make a shape and a size: ranges, and swept values."""
    may_split: bool = True


def is_of_shape(key: Key) -> bool:
    return key[-1] in ("gpu", "replicas", *Layout._fields)


def replicas_key(role: str) -> Key:
    return ("fleet", role, "replicas") if role else ("fleet", "replicas")


class Shape:
    """`changes` give the run this hardware. A size is a number of GPUs."""

    def __init__(self, run: PlannedRun, changes: Tree, limits: Limits) -> None:
        self.changes, self.run, self._limits = changes, run.with_settings(changes), limits
        self._scenario = scenario = self.run.scenario()
        self.layouts = tuple(Layout.of(pool.deployment) for pool in scenario.pools)
        self._keys = [replicas_key(role) for role in roles(scenario)]
        self.is_lockstep = scenario.pools[0].policy.is_lockstep

    @cached_property
    def space(self) -> Space:
        limits, scenario = self._limits, self._scenario
        own = {key: values for key, values in limits.ranges.items() if not is_of_shape(key)}
        knobs = [users_knob(self.run, scenario, key, values) for key, values in own.items()]
        if not self.is_users_grid:
            knobs += kinds_knobs(scenario, limits.held)
        knobs += modes_knobs(self.run, [*limits.held, *own])
        for knob in routing_knobs(self.run, scenario):
            key = tuple(next(iter(knob.positions[0])).split("."))
            if get(self.run.settings, key) is ABSENT and not overlaps(key, list(own)):
                knobs.append(knob)
        if len(scenario.pools) == 2:
            share = scenario.pools[0].num_gpus / sum(pool.num_gpus for pool in scenario.pools)
            shares = [step / _SHARES for step in range(1, _SHARES)] if limits.may_split else [share]
            knobs.insert(0, Knob.of(_SHARE, shares, share, keeps_present=False))
        return Space(knobs)

    @property
    def is_users_grid(self) -> bool:
        return any("policy" in key for key in self._limits.ranges)

    @cached_property
    def turns_on_routing(self) -> bool:
        """With prefixes to reuse, the router decides how much work there is."""
        return self._scenario.workload.hash_ids is not None

    @cached_property
    def leading(self) -> list[int]:
        """The knobs that can change a figure severalfold: of a policy's own, only the first."""
        firsts: dict[str, int] = {}
        for index, key in enumerate(self._knob_keys):
            if index in self._users or key[0] != "fleet" or len(key) > 2 or self.turns_on_routing:
                is_option = "policy" in key and index not in self._users and not self.is_lockstep
                firsts.setdefault(dotted(key[:-1] if is_option else key), index)
        return list(firsts.values())

    @cached_property
    def is_small(self) -> bool:
        """Whether the user has named so few settings that all can be tried."""
        return (
            self.is_users_grid and prod(len(self.space.knobs[n].coarse) for n in self._users) <= _SMALL_GRID
        )

    def users_grid(self, choice: Choice) -> Iterator[Choice]:
        """Every combination of the user's ranges, with the other knobs as they are."""
        knobs = enumerate(self.space.knobs)
        return product(*(knob.coarse if index in self._users else [choice[index]] for index, knob in knobs))

    def sizes(self, fewer_than: float) -> list[int]:
        """In rising order. Large fleets go up in steps of 2%, which is as well as they can be told apart."""
        each = [layout.num_gpus for layout in self.layouts]
        if all(key in self._limits.lists for key in self._keys) or len(each) == 1:
            totals: Iterator[int] | range = (self.gpus(counts) for counts in product(*self._allowed))
        else:
            least = self.gpus(tuple(allowed[0] for allowed in self._allowed))
            totals = range(least, MAX_REPLICAS * min(each) + 1, min(each))
        allowed = sorted({total for total in totals if total < fewer_than})
        sizes = allowed[:1]
        for total in allowed[1:]:
            if total >= sizes[-1] * PRECISION or total == allowed[-1]:
                sizes.append(total)
        return sizes

    def gpus(self, counts: Counts) -> int:
        return sum(count * layout.num_gpus for count, layout in zip(counts, self.layouts, strict=True))

    def counts(self, size: int, choice: Choice) -> Counts:
        """The most replicas that this many GPUs hold, split as nearly as may be by the choice's share."""
        each = [layout.num_gpus for layout in self.layouts]
        if len(each) == 1:
            return (size // each[0],)
        wanted = self.space.settings(choice)[_SHARE] * size / each[0]
        for prefill in sorted(self._allowed[0][:size], key=lambda count: abs(count - wanted)):
            room = (size - prefill * each[0]) // each[1]
            if room >= self._allowed[1][0]:
                return prefill, self._allowed[1][bisect_right(self._allowed[1], room) - 1]
        raise AssertionError("no split has this size; please report this")

    def settings(self, counts: Counts, choice: Choice) -> Tree:
        """Besides the hardware, and without the options that stay as they are."""
        present = self.space.settings(self.space.start)
        flags = {
            key: value
            for key, value in self.space.settings(choice).items()
            if value != present[key] or tuple(key.split(".")) in self._limits.ranges
        }
        flags.pop(_SHARE, None)
        if max(counts) == 1:
            flags.pop("fleet.router", None)
        return dict(zip(map(dotted, self._keys), counts, strict=True)) | flags

    def nearest(self, other: "Shape", choice: Choice) -> Choice:
        """The choice that makes the changes which this one makes to another shape."""
        present, wanted = (other.space.settings(each) for each in (other.space.start, choice))
        changed = {key: value for key, value in wanted.items() if value != present[key]}
        return tuple(
            next((n for n, each in enumerate(knob.positions) if each.items() <= changed.items()), knob.start)
            for knob in self.space.knobs
        )

    @cached_property
    def _knob_keys(self) -> list[Key]:
        return [tuple(next(iter(knob.positions[0])).split(".")) for knob in self.space.knobs]

    @cached_property
    def _users(self) -> list[int]:
        return [index for index, key in enumerate(self._knob_keys) if key in self._limits.ranges]

    @cached_property
    def _allowed(self) -> list[Sequence[int]]:
        return [sorted(self._limits.lists.get(key) or range(1, MAX_REPLICAS + 1)) for key in self._keys]
