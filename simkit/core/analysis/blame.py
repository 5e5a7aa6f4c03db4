"""Names the request behind each request's largest delay."""

from collections.abc import Callable
from itertools import chain

import numpy as np

from simkit.core.analysis.arrays import Array
from simkit.core.analysis.attribution import QUEUE_CAUSES, Attribution
from simkit.core.analysis.culprits import Culprits, Leaders
from simkit.core.analysis.timeline import Timeline
from simkit.core.analysis.weighing import Delays, Ranges, Suspects, delays, pick_blockers
from simkit.core.state import plan
from simkit.core.state import record as log
from simkit.core.state.column import Column

Weights = Callable[[slice], Array]


class Blame:
    def __init__(
        self,
        timeline: Timeline,
        attribution: Attribution,
        culprits: Culprits,
        is_lockstep: bool,
        ranks: Array,
    ) -> None:
        self._line, self._attribution, self._culprits = timeline, attribution, culprits
        self._is_lockstep, self._ranks = is_lockstep, ranks
        self._victims = np.zeros(0, np.bool_)
        self._blockers = np.full(timeline.num_requests, -1, np.int32)

    def blockers(self) -> Array:
        """For each request, the main culprit of its largest cause other than its own time; -1 for none."""
        causes = {cause: times for cause, times in self._attribution.causes.items() if cause != "own"}
        largest = np.ones(self._line.num_requests, np.int64)
        for times in causes.values():
            np.maximum(largest, times, out=largest)
        for cause, times in causes.items():
            self._victims = times == largest
            if self._victims.any():
                self._blame(cause)
            largest[self._victims] = -1
            self._attribution.row_times.pop(cause, None)  # large
        return self._blockers

    def _blame(self, cause: str) -> None:
        line, culprits, stays = self._line, self._culprits, self._attribution.stays
        row_times, duration = self._attribution.row_times, line.rows.duration
        if cause == "others_prefill":

            def per_token(rows: slice) -> Array:
                # A chunk that adds nothing to the decodes may still add to another chunk.
                return np.asarray(
                    row_times[cause][rows] / np.maximum(line.rows["prefill_tokens"][rows], 1) + 1e-3
                )

            self._weigh(culprits.prompt(), stays, lambda rows, size: per_token(rows) * size)
        elif cause == "others_decode":

            def read(rows: slice, size: Array) -> Array:
                clock = line.clock[rows.start : rows.stop + 1]
                return np.asarray(np.diff(clock) * (size + clock[:-1]))

            self._weigh(culprits.context(), stays, read)
        elif cause == "padding":
            self._search(culprits.longest_prompt(), row_times[cause].__getitem__, stays)
        elif cause in ("slow_client", "tool_call") and self._is_lockstep:
            paused = line.marks_in(log.SLOW_CLIENT if cause == "slow_client" else log.TOOL_CALL)
            self._search(culprits.among(paused, np.zeros_like(paused)), duration, stays)
        elif cause == "straggler":
            self._search(culprits.longest_stay(stays), duration, self._during(log.HELD))
        elif cause in ("preempted", "queue_decode"):
            phase = log.EVICTED if cause == "preempted" else log.QUEUED_DECODE
            self._search(culprits.memory(), duration, self._during(phase))
        elif cause == "other_ranks":
            self._search(culprits.slowest_rank(self._ranks), row_times[cause].__getitem__, stays)
        elif cause == "pipeline":
            self._search(culprits.in_step, lambda rows: duration(rows) + line.rows.delay(rows), stays)
        elif cause in ("transfer", "kv_load"):
            phase = log.TRANSFER if cause == "transfer" else log.KV_LOAD
            moving = line.marks_in(phase)
            on_link = culprits.among(moving, -line.start[line.end_row(moving)])  # the next to be through
            self._search(on_link, duration, self._during(phase))
        elif cause in QUEUE_CAUSES.values() and cause != "queue_window":
            self._blame_queue(cause)

    def _blame_queue(self, cause: str) -> None:
        line, culprits = self._line, self._culprits
        if cause == "queue_kv":
            leaders = culprits.memory()
        elif cause == "queue_seats" or self._is_lockstep:
            leaders = culprits.longest_stay(self._attribution.stays)
        else:
            leaders = culprits.in_step
            if ((leaders[:] < 0) & (line.kind == log.STEP)).any():  # a step of only wasted decodes
                held, known = line.marks_in(log.HELD), leaders[:]
                leaders = Column.of(np.where(known >= 0, known, culprits.among(held, line.context[held])[:]))
        stop = next(stop for stop, name in QUEUE_CAUSES.items() if name == cause)
        suspects = Suspects(leaders, lambda rows: line.rows.duration(rows) * (line.stop[rows] == stop))
        self._pick(
            self._during(log.QUEUED), suspects, more=self._leads(leaders) if stop == plan.BUSY else None
        )

    def _leads(self, leaders: Column) -> Delays:
        """By the step that ran when a request arrived, or when its pause ended."""
        line = self._line
        own = np.flatnonzero(self._victims[line.id[line.prompted[:]]])
        marks = line.prompted[own]
        lead, ids, running = (
            line.time_at(marks) - line.since[own],
            line.id[marks],
            leaders[line.row[marks] - 1],
        )
        return Delays(ids, running, lead.astype(np.float64)).where(
            (lead > 0) & (running >= 0) & (running != ids)
        )

    def _during(self, phase: int) -> Ranges:
        marks = self._line.marks_in(phase)
        return Ranges(self._line.id[marks], self._line.row[marks], self._line.end_row(marks))

    def _search(self, culprits: Column, weights: Weights, ranges: Ranges) -> None:
        self._pick(ranges, Suspects(culprits, weights))

    def _weigh(self, leaders: Leaders, ranges: Ranges, weigh: Callable[[slice, Array], Array]) -> None:
        """Weigh leaders by their size. Where the victim itself leads, blame the one after it."""

        def suspects(place: int) -> Suspects:
            return Suspects(leaders.ids[place], lambda rows: weigh(rows, leaders.sizes[place][rows]))

        self._pick(ranges, suspects(0), suspects(1))

    def _pick(
        self, ranges: Ranges, first: Suspects, second: Suspects | None = None, more: Delays | None = None
    ) -> None:
        count, ranges = len(self._victims), ranges.where(self._victims[ranges.victims])
        is_spread = (np.bincount(ranges.victims, minlength=count) > 1) | (more is not None)
        found = chain(delays(ranges, count, first, second), [] if more is None else [more])
        pick_blockers(found, is_spread, self._blockers)
