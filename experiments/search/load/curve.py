"""One run's figures against its load, simulated point by point as a search asks for them."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any

from simkit.core.scenario import Scenario
from simkit.core.simulation import summarize
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.slo import Miss
from simkit.experiments.execution.jobs import Job, Progress
from simkit.experiments.execution.summary import over_repeats
from simkit.experiments.execution.workers import Workers
from simkit.workloads.traffic.arrivals import ClosedLoop

OVERLOADED = "overloaded"
_ALL_AT_ONCE = 1e9
_INCURABLE = 1e3
"""What an empty figure or a lost request multiplies the excess by, so that curing it counts as progress."""


@dataclass(frozen=True)
class Probe:
    """A run at one load, judged as `simkit run` would judge it."""

    load: float
    figures: Mapping[str, Any]
    misses: tuple[Miss, ...]
    excess: float
    """The worst figure over its bound; infinite under overload."""
    crowding: float
    """How long a request, or a conversation, lasts, as a share of the time over which all of them arrive."""
    num_requests: int = 0
    repeats: int = 1
    strain: float = 0
    """Like `excess`, but it is finite, and feels every bound a little. A search can follow it downhill."""

    @property
    def latencies(self) -> list[float | None]:
        return [value for column, value in self.figures.items() if column.endswith("_ms")]

    @property
    def passes(self) -> bool:
        return not self.misses

    @property
    def is_overloaded(self) -> bool:
        return bool(self.figures[OVERLOADED])

    @property
    def keeps_up(self) -> bool:
        """Whether it serves a steady stream without losing any of it, however late."""
        is_losing = any(miss.column in (OVERLOADED, "rejected", "cancelled") for miss in self.misses)
        return not (is_losing or self.is_burst)

    @property
    def is_burst(self) -> bool:
        """Whether the workload has become a single burst, which a higher load would hardly change."""
        return self.crowding >= 1


class Curve:
    """`on_simulation` is called after each simulation."""

    def __init__(self, run: PlannedRun, repeats: int, on_simulation: Callable[[], None]) -> None:
        self.run, self.repeats, self._on_simulation = run, repeats, on_simulation
        self.is_closed = is_closed_loop(run)
        self._probes: dict[float, Probe] = {}
        self._parts = [Curve(replace(run, repeat=n), 1, on_simulation) for n in range(repeats) if repeats > 1]

    @property
    def seeds(self) -> list["Curve"]:
        """Each repeat's own curve."""
        return self._parts or [self]

    def metered(self, on_simulation: Callable[[], None]) -> "Curve":
        """A copy with the same probes, which counts its further simulations elsewhere."""
        curve = Curve(self.run, self.repeats, on_simulation)
        curve._probes, curve._parts = (
            dict(self._probes),
            [part.metered(on_simulation) for part in self._parts],
        )
        return curve

    def with_repeats(self, repeats: int) -> "Curve":
        """At least as many as this has, whose simulations it keeps."""
        curve = Curve(self.run, repeats, self._on_simulation)
        curve._parts[: self.repeats] = self.seeds
        return curve

    @property
    def probes(self) -> list[Probe]:
        """In order of load."""
        return [self._probes[load] for load in sorted(self._probes)]

    @property
    def best(self) -> Probe | None:
        """The highest load known to pass."""
        return next((probe for probe in reversed(self.probes) if probe.passes), None)

    @property
    def closest(self) -> Probe:
        """The probe that comes nearest to passing."""
        return min(self.probes, key=lambda probe: (probe.excess, len(probe.misses), -probe.load))

    def above(self, probe: Probe) -> Probe | None:
        return next((other for other in self.probes if other.load > probe.load), None)

    def below(self, probe: Probe) -> Probe | None:
        return next((other for other in reversed(self.probes) if other.load < probe.load), None)

    def rounded(self, load: float) -> float:
        """A load that can be printed in full, so that the figure quoted is the very one simulated."""
        return max(round(load), 1) if self.is_closed else float(f"{load:.3g}")

    def raised(self, load: float, factor: float) -> float:
        """A load higher by about this factor; in a closed loop, by at least one client."""
        return max(self.rounded(load * factor), math.floor(load) + 1 if self.is_closed else 0)

    def at(self, load: float) -> Probe:
        if load not in self._probes:
            self._probes[load] = self._probe(load)
        return self._probes[load]

    def add(self, probe: Probe) -> None:
        """Take a probe that another process simulated."""
        self._probes[probe.load] = probe
        for _ in range(self.repeats):
            self._on_simulation()

    def job_for(self, load: float) -> Job[Probe] | None:
        """None if this load has been simulated."""
        return None if load in self._probes else Job(partial(_probe_at, self.repeats, load), self.run)

    def saturated_rate(self) -> float | None:
        """Requests per second when all come at once. None if none completes."""
        run = self.run.with_settings({"warmup_s": 0}).with_load(_ALL_AT_ONCE)
        rate: float | None = self._summarize(run.scenario())["request_throughput"]
        return rate

    def _probe(self, load: float) -> Probe:
        if self._parts:
            parts = [part.at(load) for part in self._parts]
            figures, crowding = over_repeats([p.figures for p in parts]), fmean(p.crowding for p in parts)
        else:
            scenario = self.run.with_load(load).scenario()
            figures = self._summarize(scenario)
            crowding = _crowding(scenario, figures)
        return judged(self.run, load, figures, crowding, self.repeats)

    def _summarize(self, scenario: Scenario) -> dict[str, Any]:
        summary = summarize(scenario)
        self._on_simulation()
        return summary


def probe_together(wanted: Iterable[tuple[Curve, float]], cores: int) -> None:
    """Simulate these loads ahead of need, if several cores would be quicker. It changes no answer."""
    jobs = [(curve, job) for curve, load in dict.fromkeys(wanted) if (job := curve.job_for(load))]
    listed = [job for _, job in jobs]
    if (count := min(cores, Workers(jobs=None).count(listed))) > 1:
        for index, outcome in Workers(count).run(listed):
            if isinstance(outcome, Probe):  # A failure comes again when the load is asked for.
                jobs[index][0].add(outcome)


def _probe_at(repeats: int, load: float, run: PlannedRun, progress: Progress) -> Probe:
    return Curve(run, repeats, lambda: None).at(load)


def judged(run: PlannedRun, load: float, figures: Mapping[str, Any], crowding: float, repeats: int) -> Probe:
    slo = run.slo
    misses = [*slo.misses(figures), *[Miss(OVERLOADED, OVERLOADED)] * bool(figures[OVERLOADED])]
    known = {column: ratio for column, ratio in slo.ratios(figures).items() if ratio < math.inf}
    penalty = _INCURABLE ** sum(miss.column not in (*known, OVERLOADED) for miss in misses)
    excess = max(known.values(), default=1) * penalty
    strain = (sum(min(ratio, 1e9) ** 8 for ratio in known.values()) ** (1 / 8) if known else 1) * penalty
    if figures[OVERLOADED]:
        excess, strain = math.inf, 1 + 2 * strain
    return Probe(load, figures, tuple(misses), excess, crowding, run.num_requests, repeats, strain)


def is_closed_loop(run: PlannedRun) -> bool:
    return isinstance(run.workload_settings().arrivals, ClosedLoop)


def _crowding(scenario: Scenario, figures: Mapping[str, Any]) -> float:
    workload = scenario.workload
    # A conversation's later turns are timed by the replies, and not by the load.
    starts = workload.arrival_s if workload.follows is None else workload.arrival_s[workload.follows < 0]
    if workload.concurrency is not None:
        return workload.concurrency / len(starts)
    span_s = float(starts[-1] - starts[0]) - scenario.warmup_s
    if not (span_s > 0 and figures["completed"]):
        return math.inf
    thought_s = 0 if workload.think_s is None else workload.think_s.sum()
    return float((figures["mean_e2el_ms"] / 1e3 * len(workload) + thought_s) / len(starts) / span_s)
