"""Names the request behind each request's largest delay."""

from collections.abc import Iterator

import numpy as np

from simkit.core.analysis.arrays import Array
from simkit.core.analysis.attribution import QUEUE_CAUSES, Attribution
from simkit.core.analysis.culprits import Culprits, Leaders
from simkit.core.analysis.timeline import Timeline
from simkit.core.analysis.weighing import Delays, Ranges, RowBlame, pick_blockers
from simkit.core.state import plan
from simkit.core.state import record as log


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

    def blockers(self) -> Array:
        """For each request, the main culprit of its largest cause other than its own time; -1 for none."""
        blockers = np.full(self._line.num_requests, -1, np.int64)
        causes = {cause: times for cause, times in self._attribution.causes.items() if cause != "own"}
        largest = np.ones(self._line.num_requests, np.int64)
        for times in causes.values():
            np.maximum(largest, times, out=largest)
        for cause, times in causes.items():
            self._victims = times == largest
            if self._victims.any() and (delays := list(self._delays(cause))):
                pick_blockers(Delays(*map(np.concatenate, zip(*delays, strict=True))), blockers)
            largest[self._victims] = -1
        return blockers

    def _delays(self, cause: str) -> Iterator[Delays]:
        line, culprits, stays = self._line, self._culprits, self._attribution.stays
        if cause == "others_prefill":
            per_token = self._attribution.row_times[cause] / np.maximum(line.prefill_tokens, 1)
            # A chunk that adds nothing to the decodes may still add to another chunk.
            yield from self._weigh(culprits.prompt, stays, per_token + 1e-3, 0)
        elif cause == "others_decode":
            yield from self._weigh(culprits.context, stays, np.diff(line.clock), line.clock[:-1])
        elif cause == "padding":
            yield from self._search(
                culprits.longest_prompt().ids(), self._attribution.row_times[cause], stays
            )
        elif cause in ("slow_client", "tool_call") and self._is_lockstep:
            paused = line.marks_in(log.SLOW_CLIENT if cause == "slow_client" else log.TOOL_CALL)
            yield from self._search(culprits.among(paused, np.zeros_like(paused)).ids(), line.duration, stays)
        elif cause == "straggler":
            yield from self._search(culprits.longest_stay(stays).ids(), line.duration, self._during(log.HELD))
        elif cause in ("preempted", "queue_decode"):
            phase = log.EVICTED if cause == "preempted" else log.QUEUED_DECODE
            yield from self._search(culprits.memory().ids(), line.duration, self._during(phase))
        elif cause == "other_ranks":
            yield from self._search(
                culprits.slowest_rank(self._ranks), self._attribution.row_times[cause], stays
            )
        elif cause == "pipeline":
            yield from self._search(culprits.in_step(), line.duration + line.delay, stays)
        elif cause in ("transfer", "kv_load"):
            phase = log.TRANSFER if cause == "transfer" else log.KV_LOAD
            moving = line.marks_in(phase)
            on_link = culprits.among(moving, -line.start[line.end_row[moving]])  # the next to be through
            yield from self._search(on_link.ids(), line.duration, self._during(phase))
        elif cause in QUEUE_CAUSES.values() and cause != "queue_window":
            yield from self._queue_delays(cause)

    def _queue_delays(self, cause: str) -> Iterator[Delays]:
        line, culprits = self._line, self._culprits
        if cause == "queue_kv":
            leaders = culprits.memory().ids()
        elif cause == "queue_seats" or self._is_lockstep:
            leaders = culprits.longest_stay(self._attribution.stays).ids()
        else:
            leaders = culprits.in_step()
            if not (leaders[line.kind == log.STEP] >= 0).all():  # a step of only wasted decodes
                held = line.marks_in(log.HELD)
                leaders = np.where(leaders >= 0, leaders, culprits.among(held, line.context[held]).ids())
        stop = next(stop for stop, name in QUEUE_CAUSES.items() if name == cause)
        yield from self._search(leaders, line.duration * (line.stop == stop), self._during(log.QUEUED))
        if stop == plan.BUSY:  # the step that ran when it arrived, or when its pause ended
            marks, rows = line.prompted, line.row[line.prompted]
            lead, ids, running = line.time_at(marks) - line.since, line.id[marks], leaders[rows - 1]
            counts = self._victims[ids] & (lead > 0) & (running >= 0) & (running != ids)
            yield Delays(ids[counts], running[counts], lead[counts].astype(np.float64))

    def _during(self, phase: int) -> Ranges:
        marks = self._line.marks_in(phase)
        return Ranges(self._line.id[marks], self._line.row[marks], self._line.end_row[marks])

    def _search(self, culprits: Array, weights: Array, ranges: Ranges) -> Iterator[Delays]:
        return RowBlame(culprits, weights).delays(ranges.where(self._victims[ranges.victims]))

    def _weigh(self, leaders: Leaders, ranges: Ranges, unit: Array, base: Array | int) -> Iterator[Delays]:
        """Weigh leaders by their size. Where the victim itself leads, blame the one after it."""
        by_row = RowBlame(leaders.ids(0), unit * (leaders.sizes(0) + base))
        own, rest = by_row.own(ranges.where(self._victims[ranges.victims]))
        yield from by_row.delays(rest)
        yield from by_row.delays(own)
        del by_row
        yield from self._search(leaders.ids(1), unit * (leaders.sizes(1) + base), own)
