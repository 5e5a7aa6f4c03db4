"""Names the request behind each request's largest delay."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from simkit.core.analysis.arrays import Array, range_max, running_sum
from simkit.core.analysis.attribution import QUEUE_CAUSES, Attribution
from simkit.core.analysis.culprits import Culprits, Leaders
from simkit.core.analysis.timeline import Timeline
from simkit.core.engine import record as log

_Ranges = tuple[Array, Array, Array]
"""Requests, each with a first row and an end."""


class _Charge(NamedTuple):
    victims: Array
    culprits: Array
    weights: Array


class _Spells:
    """Rows with a culprit and a weight. A spell is a run of them with one culprit, weightless rows apart."""

    def __init__(self, culprits: Array, weights: Array) -> None:
        counts = (culprits >= 0) & (weights > 0)
        self._before = running_sum(counts).astype(np.int32)
        culprits = culprits[counts]
        self._sums = running_sum(weights[counts].astype(np.float64))
        is_first = np.diff(culprits, prepend=-1) != 0
        self._spell_of = np.cumsum(is_first, dtype=np.int32) - 1
        self._edges = np.append(np.flatnonzero(is_first), len(culprits))
        self._culprits = culprits[is_first]
        self._order = np.argsort(np.diff(self._sums[self._edges]), kind="stable")
        self._ranks = np.empty(len(self._order), np.int32)
        self._ranks[self._order] = np.arange(len(self._order))
        self._rows = np.flatnonzero(counts).astype(np.int32)

    def charges(self, ranges: _Ranges, own: list[_Ranges]) -> Iterator[_Charge]:
        """Each range's heaviest spell and its two ends. A victim's own spells are put in `own` instead."""
        victims, starts, ends = ranges[0], self._before[ranges[1]], self._before[ranges[2]]
        while (is_open := starts < ends).any():
            victims, starts, ends = victims[is_open], starts[is_open], ends[is_open]
            first, last = self._spell_of[starts], self._spell_of[ends - 1]
            rank = range_max(self._ranks, first + 1, last)
            heaviest = self._order[rank]
            for spell, exists in ((first, first >= 0), (last, last > first), (heaviest, rank >= 0)):
                low, high = np.maximum(self._edges[spell], starts), np.minimum(self._edges[spell + 1], ends)
                is_own = exists & (self._culprits[spell] == victims)
                other = exists & ~is_own
                yield _Charge(
                    victims[other],
                    self._culprits[spell[other]],
                    self._sums[high[other]] - self._sums[low[other]],
                )
                own.append((victims[is_own], self._rows[low[is_own]], self._rows[high[is_own] - 1] + 1))
            # Where the heaviest was the victim's own, look again on both sides of it.
            first, last, heaviest = first[is_own], last[is_own], heaviest[is_own]
            victims = np.tile(victims[is_own], 2)
            starts = self._edges[np.concatenate([first, heaviest]) + 1]
            ends = self._edges[np.concatenate([heaviest, last])]


class Blame:
    def __init__(
        self, timeline: Timeline, attribution: Attribution, culprits: Culprits, is_lockstep: bool
    ) -> None:
        self._line, self._attribution, self._culprits = timeline, attribution, culprits
        self._is_lockstep = is_lockstep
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
            if self._victims.any() and (charges := list(self._charges(cause))):
                _convict(_Charge(*map(np.concatenate, zip(*charges, strict=True))), blockers)
            largest[self._victims] = -1
        return blockers

    def _charges(self, cause: str) -> Iterator[_Charge]:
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
        elif cause in QUEUE_CAUSES.values() and cause != "queue_window":
            yield from self._queue_charges(cause)

    def _queue_charges(self, cause: str) -> Iterator[_Charge]:
        line, culprits = self._line, self._culprits
        if cause == "queue_kv":
            leaders = culprits.memory().ids()
        elif cause == "queue_seats" or self._is_lockstep:
            leaders = culprits.longest_stay(self._attribution.stays).ids()
        else:
            leaders = culprits.in_step()
        stop = next(stop for stop, name in QUEUE_CAUSES.items() if name == cause)
        yield from self._search(leaders, line.duration * (line.stop == stop), self._during(log.QUEUED))
        if stop == log.BUSY:  # the step that ran when it arrived, or when its pause ended
            marks, rows = line.prompted, line.row[line.prompted]
            lead, ids, running = line.start[rows] - line.since, line.id[marks], leaders[rows - 1]
            counts = self._victims[ids] & (lead > 0) & (running >= 0) & (running != ids)
            yield _Charge(ids[counts], running[counts], lead[counts].astype(np.float64))

    def _during(self, phase: int) -> _Ranges:
        marks = self._line.marks_in(phase)
        return self._line.id[marks], self._line.row[marks], self._line.end_row[marks]

    def _search(
        self, culprits: Array, weights: Array, ranges: _Ranges, own: list[_Ranges] | None = None
    ) -> Iterator[_Charge]:
        ids, starts, ends = ranges
        wanted = self._victims[ids]
        if wanted.any():
            ranges = ids[wanted], starts[wanted], ends[wanted]
            yield from _Spells(culprits, weights).charges(ranges, [] if own is None else own)

    def _weigh(self, leaders: Leaders, ranges: _Ranges, unit: Array, base: Array | int) -> Iterator[_Charge]:
        """Weigh leaders by their size. Where the victim itself leads, charge the one after it."""
        own: list[_Ranges] = []
        yield from self._search(leaders.ids(), unit * (leaders.sizes(0) + base), ranges, own)
        if own:
            ids, starts, ends = map(np.concatenate, zip(*own, strict=True))
            yield from self._search(leaders.ids(1), unit * (leaders.sizes(1) + base), (ids, starts, ends))


def _convict(charge: _Charge, blockers: Array) -> None:
    pairs, which = np.unique((charge.victims.astype(np.int64) << 32) + charge.culprits, return_inverse=True)
    victims, totals = pairs >> 32, np.bincount(which, charge.weights)
    heaviest = np.zeros(len(blockers))
    np.maximum.at(heaviest, victims, totals)
    guilty = pairs[totals == heaviest[victims]][::-1]  # of equals, the lowest id is written last
    blockers[guilty >> 32] = guilty & 0xFFFFFFFF
