"""What a worker does for `plan`: find the cheapest fleet of one GPU type for one run."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from simkit.core.errors import InputError
from simkit.core.specs.loading import GPUS
from simkit.experiments.config.facts import roles
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.tree import Tree
from simkit.experiments.execution.jobs import Progress
from simkit.experiments.explain.wording import count, listing
from simkit.experiments.search.layouts import Layout, can_launch, layouts, unpinning
from simkit.experiments.search.load.budget import Budget
from simkit.experiments.search.load.curve import Probe
from simkit.experiments.search.load.length import STEADY
from simkit.experiments.search.load.tally import Tally
from simkit.experiments.search.plan.bench import Bench
from simkit.experiments.search.plan.shape import Counts, Limits, Shape
from simkit.experiments.search.plan.sizer import Fit, Sizer
from simkit.experiments.search.tuning.tasks import can_scale, scaled

SLOWER = 1.1
_EXPECTED_PROBES = 170


@dataclass(frozen=True)
class Order:
    gpu: str | None
    """None for the run's own."""
    load: float
    limits: Limits
    repeats: int
    budget_s: float


@dataclass(frozen=True)
class Fleet:
    settings: Tree
    """Its changes to the run."""
    layouts: tuple[Layout, ...]
    counts: Counts
    run: PlannedRun
    probe: Probe

    @property
    def gpus(self) -> int:
        return int(self.probe.figures["gpus"])

    def describe(self) -> str:
        """As in "5 x TP 2", or "2 x TP 1 prefill + 1 x TP 4 decode"."""
        names = (" prefill", " decode") if len(self.counts) == 2 else ("",)
        pools = zip(self.counts, self.layouts, names, strict=True)
        return " + ".join(f"{replicas} x {layout.describe()}{name}" for replicas, layout, name in pools)


@dataclass(frozen=True)
class Offer:
    """The best that one GPU type can do for one run."""

    fleet: Fleet | None
    slower: Fleet | None
    """With the same layout, if every step took 10% longer."""
    is_slower_tried: bool
    reason: str | None
    """Why there is no fleet."""
    trials: list[tuple[Tree, Probe]]
    notes: tuple[str, ...]
    num_simulations: int


def find_offer(order: Order, run: PlannedRun, progress: Progress) -> Offer:
    tally = Tally(progress, run.num_requests, _EXPECTED_PROBES)
    bench = Bench(run, order.load, order.repeats, Budget(order.budget_s, tally.add))
    shapes = Shapes(run, order)
    best: Fit | None = None
    for shape in shapes:
        if sizes := shape.sizes(math.inf if best is None else best.gpus):
            starts = [shape.space.start, shape.space.opening]
            starts += [] if best is None else [shape.nearest(best.shape, best.choice)]
            best = Sizer(shape, bench).smallest(sizes, dict.fromkeys(starts), best is not None) or best
            shapes.best = best.shape.layouts if best else shapes.best
    trials = list(bench.trials)
    if best is None:
        return Offer(None, None, False, _why_none(trials, shapes.refusal), trials, (), tally.count)
    is_tried = can_scale(best.confirmation.run.scenario())
    slower = _slower(best, order, bench) if is_tried else None
    notes = tuple(_notes(run, best))
    return Offer(_fleet(best), _fleet(slower) if slower else None, is_tried, None, trials, notes, tally.count)


class Shapes:
    """The shapes that a run can take on one GPU type."""

    def __init__(self, run: PlannedRun, order: Order) -> None:
        self._run, self._order, scenario = run, order, run.scenario()
        self._pools = scenario.pools
        self._sections = [("fleet", role, "hardware") if role else ("hardware",) for role in roles(scenario)]
        self._unpinning = unpinning(run)
        self.best: tuple[Layout, ...] | None = None
        """The caller keeps this up to date."""
        self.refusal: InputError | None = None
        """Why the last shape that cannot run does not."""

    def __iter__(self) -> Iterator[Shape]:
        seen = set()
        for wanted in self._candidates():
            if wanted not in seen and (shape := self._shape(wanted)):
                yield shape
            seen.add(wanted)

    def _candidates(self) -> Iterator[tuple[Layout, ...]]:
        """Separate pools first share a layout. Then one changes at a time, from the best so far."""
        options = [self._layouts(index) for index in range(len(self._pools))]
        first = tuple(own[0] for own in options)
        yield first
        yield from ((each,) * len(options) for each in options[0] if each in options[-1])
        for index, own in enumerate(options):
            for layout in own:
                base = self.best or first
                yield (*base[:index], layout, *base[index + 1 :])

    def _layouts(self, index: int) -> list[Layout]:
        pool, lists = self._pools[index], self._order.limits.lists
        found = layouts(pool, GPUS.get(self._order.gpu or "", pool.deployment.gpu))
        given = {
            name: values
            for name in Layout._fields
            if (values := lists.get((*self._sections[index], name)) or lists.get(("hardware", name)))
        }
        # Sizes that the user lists are the whole search: the others stay as they are written.
        return (
            [found[0]._replace(**dict(zip(given, each, strict=True))) for each in product(*given.values())]
            if given
            else found
        )

    def _shape(self, wanted: tuple[Layout, ...]) -> Shape | None:
        changes: Tree = {}
        for pool, section, layout in zip(self._pools, map(".".join, self._sections), wanted, strict=True):
            if self._order.gpu not in (None, pool.deployment.gpu and pool.deployment.gpu.name):
                changes[f"{section}.gpu"] = self._order.gpu
            changes |= layout.settings(section, Layout.of(pool.deployment))
        try:
            shape = Shape(self._run, changes | (self._unpinning if changes else {}), self._order.limits)
        except InputError as error:
            self.refusal = error
            return None
        is_listed = any(key[-1] in Layout._fields for key in self._order.limits.lists)
        return shape if is_listed or can_launch(self._run, shape.run) else None


def _slower(best: Fit, order: Order, bench: Bench) -> Fit | None:
    shape = Shape(scaled(SLOWER, best.shape.run), {}, order.limits)
    sizes = [best.size, *(size for size in shape.sizes(math.inf) if size > best.size)]
    return Sizer(shape, bench).regrown(sizes, best.choice)


def _fleet(fit: Fit) -> Fleet:
    return Fleet(fit.settings, fit.shape.layouts, fit.counts, fit.confirmation.run, fit.confirmation.probe)


def _why_none(trials: list[tuple[Tree, Probe]], refusal: InputError | None) -> str:
    if not trials:
        return f"it cannot run: {refusal}"
    probe = min((probe for _, probe in trials), key=lambda probe: (probe.passes, probe.strain))
    misses = listing([miss.reason for miss in probe.misses])
    return f"no fleet that was tried meets the SLO. The nearest has {misses}."


def _notes(run: PlannedRun, best: Fit) -> Iterator[str]:
    probe, slo = best.confirmation.probe, run.slo
    for column, bound in slo.bounds.items():
        if abs(probe.figures[column] - bound) < (probe.figures.get(f"{column}_ci95") or 0):
            yield f"{column} meets its bound by less than its interval, so some runs will miss it."
    if probe.crowding > 3 * STEADY:
        yield (
            f"{count(probe.num_requests, 'request')} are too few for this fleet to reach a steady state, so "
            "it may need more GPUs. Raise --budget or workload.num_requests, or a trace's workload.repeat."
        )
    if None in best.settings.values():
        yield "The KV pool was derived for this hardware, in place of the size that the experiment gives."
    for pool in best.confirmation.run.scenario().pools:
        yield from pool.notes()
    yield from run.notes
