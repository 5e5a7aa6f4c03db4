"""The answer for one run: the load, the bound that gave way, and what to know before quoting it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Self

from simkit.core.analysis.overload import OVERLOADED_NOTE, TOO_SHORT_NOTE
from simkit.core.run import Run
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.explain.wording import listing
from simkit.experiments.search.load.curve import OVERLOADED, Curve, Probe
from simkit.experiments.search.load.length import ROUGH, needed

TOO_SHORT = "workload too short"
EXPECTED_PROBES = 15
_NEARLY_IDLE = 0.1
_LENGTHEN = "Raise workload.num_requests or --budget, or play a trace again with workload.repeat."


@dataclass(frozen=True)
class Capacity:
    run: PlannedRun
    """With the workload that was searched, which may be longer than the experiment's."""
    is_closed: bool
    probes: list[Probe]
    """In order of load."""
    best: Probe | None
    """The highest load that passes. None if there is none, or if the workload is too short to tell."""
    witness: Probe
    """The probe that shows the limit: the next above the best, or else the one that came closest."""
    is_too_short: bool = False
    notes: tuple[str, ...] = ()
    num_simulations: int = 0
    ci95: float | None = None
    """Half the load's 95% confidence interval."""
    edges: tuple[float, ...] = ()
    """Each seed's own highest load."""
    is_settled: bool = False
    is_random: bool = True
    """False if all seeds give the same run, as a trace does. `ci95` then says nothing of chance."""

    @classmethod
    def of(cls, curve: Curve) -> Self:
        """Read off a curve that has been scanned or settled."""
        best = curve.best
        if best is None:
            return cls(curve.run, curve.is_closed, curve.probes, None, curve.closest)
        above = curve.above(best) or best
        # If a request lasts half the workload, the engine is still filling up, which looks like overload.
        only_fills = best.crowding > 0.5 and [miss.column for miss in above.misses] == [OVERLOADED]
        if best.is_burst or only_fills:
            return cls(curve.run, curve.is_closed, curve.probes, None, best, is_too_short=True)
        return cls(curve.run, curve.is_closed, curve.probes, best, above)

    @property
    def load(self) -> float | None:
        return None if self.best is None else self.best.load

    @property
    def load_text(self) -> str:
        return "unknown" if self.is_too_short else "none" if self.load is None else f"{self.load:,.6g}"

    @property
    def interval_text(self) -> str:
        return self.load_text + (f" \N{PLUS-MINUS SIGN} {self.ci95:,g}" if self.ci95 else "")

    @property
    def limited_by(self) -> str:
        return TOO_SHORT if self.is_too_short else " + ".join(miss.column for miss in self.witness.misses)

    @property
    def reason(self) -> str:
        place = self.show(self.witness.load)
        if self.is_too_short:
            return f"no limit found: {place} passes only because the workload is then one burst. {_LENGTHEN}"
        misses = listing([miss.reason for miss in self.witness.misses])
        if self.best is not None:
            return f"at {place}: {misses}"
        span = f"{self.probes[0].load:.6g} to {self.show(self.probes[-1].load)}"
        return f"no load passes, from {span}. The closest is {place}: {misses}"

    def needs(self, goal: float) -> int:
        """The length of workload at which a request lasts only this share of it."""
        has_limit = self.best is not None or self.is_too_short
        return needed(self.run, min((self.best or self.witness).crowding, 1) if has_limit else 0, goal)

    def show(self, load: float) -> str:
        return f"concurrency {load:,.0f}" if self.is_closed else f"{load:,.6g} req/s"

    def with_notes(self) -> Self:
        """With the search's own notes, and those of a full run at the load found."""
        run = self.run
        full = run.with_load((self.best or self.witness).load).simulate()
        of_run = [note for note in full.notes if note not in (OVERLOADED_NOTE, TOO_SHORT_NOTE)]
        notes = [*self.notes, *self._notes(), *self._notes_if_idle(run, full), *of_run, *run.notes]
        return replace(self, notes=tuple(dict.fromkeys(notes)))

    def _notes_if_idle(self, run: PlannedRun, full: Run) -> Iterator[str]:
        """A load far below what the engine can compute looks like a mistake, unless it is explained."""
        if self.best is None or self.is_closed:
            return
        # Far past its limit, a short workload can be over before it shows as overload.
        higher = (probe for probe in self.probes if probe.load >= self.best.load)
        steady = takewhile(lambda probe: probe.keeps_up, higher)
        most = max((probe.load for probe in steady if probe.crowding <= ROUGH), default=0)
        if most * _NEARLY_IDLE < self.best.load:
            return
        text = (
            f"It keeps up with {self.show(most)}, but {self.limited_by} gives way while it is nearly idle, "
            "as soon as a few requests overlap. More GPUs would be a costly cure."
        )
        if "itl" in self.limited_by:
            from simkit.experiments.explain.findings import explain_gaps  # It needs pandas.

            text += f" {explain_gaps(full, run.scenario().pools[-1].policy)}"
        yield text.strip()

    def _notes(self) -> Iterator[str]:
        figures = self.witness.figures
        if figures["completed"] and any(figures[miss.column] is None for miss in self.witness.misses):
            yield (
                "A bound on an empty figure cannot be met. Replies that arrive whole have no gaps between "
                "tokens: for a lockstep policy, set stream: true, or bound p99_e2el_ms instead."
            )
        if self.best is None:
            return
        if lower := [probe for probe in self.probes if probe.load < self.best.load and not probe.passes]:
            yield f"A lower load can miss too: at {self.show(lower[-1].load)}, {lower[-1].misses[0].reason}."
