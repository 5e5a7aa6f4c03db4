"""Splits each request's latency into causes, exactly.

A row's time is split once, as any request that runs during it sees it. A request's share is a difference of
running sums, less what its own steps would have cost alone.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from simkit.core.analysis.arrays import Array, blocks, range_sums, running_sum_of, sum_by
from simkit.core.analysis.prices import Prices
from simkit.core.analysis.row_causes import RowCauses, decodes_alone
from simkit.core.analysis.step_times import StepTimes
from simkit.core.analysis.timeline import Timeline
from simkit.core.analysis.weighing import Ranges
from simkit.core.state import plan
from simkit.core.state import record as log
from simkit.core.state.column import Column
from simkit.core.state.table import RequestTable

RUNNING = (log.CHUNK, log.LAST_CHUNK, log.DECODE, log.SKIPPED)
QUEUE_CAUSES = {
    plan.WINDOW: "queue_window",
    plan.BUSY: "queue_busy",
    plan.SEATS: "queue_seats",
    plan.BUDGET: "queue_budget",
    plan.KV: "queue_kv",
}
_PHASE_CAUSES = {
    log.EVICTED: "preempted",
    log.SLOW_CLIENT: "slow_client",
    log.TOOL_CALL: "tool_call",
    log.QUEUED_DECODE: "queue_decode",
    log.TRANSFER: "transfer",
    log.HELD: "straggler",
    log.KV_LOAD: "kv_load",
}
_ROUNDING_PS = 10_000
_WEIGHED = ("others_prefill", "padding", "other_ranks")
_HALT_CAUSES = {
    log.IDLE: "queue_window",
    log.STALL: "memory_stall",
    log.CLIENT_PAUSE: "slow_client",
    log.TOOL_PAUSE: "tool_call",
}


class Part(NamedTuple):
    """The rows of a pool's replicas, which are alike."""

    rows: slice
    prices: Prices
    num_ranks: int
    num_stages: int

    def holds(self, rows: Array) -> Array:
        return np.asarray((rows >= self.rows.start) & (rows < self.rows.stop))


class Attribution:
    """Give it every block of rows in order, and then `finish` it.

    `causes` then has picoseconds per request, for the causes that occur. `row_times` has some of them per
    row, by which their culprits are weighed.
    """

    def __init__(self, line: Timeline, table: RequestTable, parts: Sequence[Part]) -> None:
        self._line, self._table, self._parts = line, table, parts
        self.causes: dict[str, Array] = {}
        self.row_times: dict[str, Column] = defaultdict(lambda: Column(np.int64))
        self._in_chunks: dict[str, Array] = {}
        self._lone_host, self._lone_drafts = Column(np.int64), Column(np.int64)
        self._is_alone = Column(np.int8)
        self.stays = self._stays()
        """Each unbroken stretch of running: the request, its first row, and its end."""

    def add(self, times: StepTimes, part: Part) -> None:
        rows, has_ranks = times.rows, any(part.num_ranks > 1 for part in self._parts)
        causes = RowCauses(times, self._line.phase[rows.chunks] == log.LAST_CHUNK, has_ranks)
        for cause, per_row in causes.split.items():
            self.row_times[cause].extend(per_row)
            if part.num_stages > 1:  # where a request sees only its own batches
                self._add(self._in_chunks, cause, rows.chunk_ids, causes.felt(per_row[rows.chunk_rows]))
        for cause, per_chunk in causes.own_chunks(np.asarray(self._table.prompt_tokens)):
            self._add(self._in_chunks, cause, rows.chunk_ids, per_chunk)
        self._lone_host.extend(causes.lone_host())
        if rows.has(log.DRAFTS):
            is_alone = (rows.decode_seqs == 1) & (rows.num_chunks == 0)
            self._is_alone.extend(is_alone)
            self._lone_drafts.extend(np.where(is_alone, causes.split["others_decode"], causes.lone_drafts()))

    def finish(self) -> None:
        """Of equal causes, blame goes to the one that is booked first here."""
        self._book_running()
        for cause in (*self.row_times, "preempted", "own"):
            self._book_chunks(cause)
        self._book_own_decodes()
        if self._line.is_pipelined:
            self._book_pipeline()
        self.row_times = {cause: times for cause, times in self.row_times.items() if cause in _WEIGHED}
        del self._lone_host, self._lone_drafts, self._is_alone
        self._book_waiting()

    def _book(self, cause: str, ids: Array, times: Array) -> None:
        if times.any():
            self._book_chunks(cause)
            self._add(self.causes, cause, ids, times)

    def _book_chunks(self, cause: str) -> None:
        if cause in self._in_chunks:
            self.causes[cause] = self._in_chunks.pop(cause)

    def _add(self, causes: dict[str, Array], cause: str, ids: Array, times: Array) -> None:
        if times.any():
            if cause not in causes:
                causes[cause] = np.zeros(self._line.num_requests, np.int64)
            np.add.at(causes[cause], ids, times)

    def _stays(self) -> Ranges:
        line, stays = self._line, []
        for block, _, _ in line.mark_blocks:
            marks = line.marks_in(*RUNNING, among=block)
            is_first = np.diff(marks, prepend=-2) > 1
            firsts, lasts = marks[is_first], marks[np.roll(is_first, -1)]
            stays.append((line.id[firsts], line.row[firsts], line.end_row(lasts)))
        return Ranges(*map(np.concatenate, zip(*stays, strict=True)))

    def _is_staged(self, rows: Array) -> Array:
        is_staged = np.zeros(len(rows), np.bool_)
        for part in self._parts:
            if part.num_stages > 1:
                is_staged |= part.holds(rows)
        return is_staged

    def _book_running(self) -> None:
        line, stays = self._line, self.stays
        ids, starts, ends = stays.where(~self._is_staged(stays.starts)) if line.is_pipelined else stays
        for cause, per_row in self.row_times.items():
            sums = running_sum_of((per_row[block] for block in blocks(0, line.size)), line.size)
            self._book(cause, ids, range_sums(sums, starts, ends))
            del sums
            if line.is_pipelined:
                marks = line.decodes[:]
                self._book(
                    cause, line.id[marks], line.spans.total(per_row) * self._is_staged(line.row[marks])
                )
                self._book_chunks(cause)
        for kind, cause in _HALT_CAUSES.items():
            if (line.kind == kind).any():
                self._book(cause, ids, line.time_in(kind, starts, ends))
        if (line.kind == log.SWAP).any():
            # A swap holds up every running request. It is another's doing to those never evicted.
            swapping, was_evicted = (
                line.time_in(log.SWAP, starts, ends),
                np.asarray(self._table.preemptions)[ids] > 0,
            )
            self._book("preempted", ids, swapping * was_evicted)
            self._book("others_decode", ids, swapping * ~was_evicted)

    def _book_pipeline(self) -> None:
        """The time in which a request ran, and no stage worked on it. A halt in that time keeps its cause."""
        line, (ids, starts, ends) = self._line, self.stays.where(self._is_staged(self.stays.starts))
        waited = np.zeros(line.num_requests, np.int64) - sum(self.causes.values())
        for block, _, _ in line.mark_blocks:
            marks = line.marks_in(*RUNNING, among=block)
            np.add.at(waited, line.id[marks], line.length_of(marks))
        for kind, cause in ((log.STALL, "memory_stall"), (log.SWAP, "preempted"), (log.IDLE, "queue_window")):
            halted = np.clip(waited, 0, sum_by(ids, line.time_in(kind, starts, ends), line.num_requests))
            self._book(cause, np.arange(line.num_requests), halted)
            waited -= halted
        self._book("pipeline", np.arange(line.num_requests), waited * (waited > _ROUNDING_PS))
        for times in self.causes.values():
            times[(times < 0) & (times > -_ROUNDING_PS)] = 0

    def _book_own_decodes(self) -> None:
        line, spans = self._line, self._line.spans
        own = spans.total(self._lone_host)
        for block in blocks(0, len(own)):
            marks, steps = line.decodes[block], spans.steps[block]
            context = line.context[marks].astype(np.int64) - np.asarray(self._table.padding)[line.id[marks]]
            # Under speculation, contexts grow by more than a token a step.
            context += (line.span_tokens[block] - steps) * (steps - 1) // np.maximum(2 * steps, 1)
            for part in self._parts:
                own[block] += decodes_alone(part.prices, context, steps) * part.holds(line.row[marks])
        if line.has(log.DRAFTS):
            own = own * (1 - spans.total(self._is_alone) / np.maximum(spans.steps[:], 1))
            own = np.rint(own + spans.total(self._lone_drafts)).astype(np.int64)
        own, ids = np.minimum(own, spans.total(self.row_times["others_decode"])), line.id[line.decodes[:]]
        self._book("own", ids, own)
        self._book("others_decode", ids, -own)

    def _book_waiting(self) -> None:
        line = self._line
        queued = line.marks_in(log.QUEUED)
        ids, starts, ends = line.id[queued], line.row[queued], line.end_row(queued)
        for stop, cause in QUEUE_CAUSES.items():
            if (line.stop == stop).any():
                waits = (
                    line.rows.duration(rows) * (line.stop[rows] == stop) for rows in blocks(0, line.size)
                )
                sums = running_sum_of(waits, line.size)
                self._book(cause, ids, range_sums(sums, starts, ends))
                del sums
        for phase, cause in _PHASE_CAUSES.items():
            if len(marks := line.marks_in(phase)):
                if phase == log.HELD:  # a streamed request has ended by then
                    marks = marks[np.asarray(self._table.is_buffered)[line.id[marks]]]
                self._book(cause, line.id[marks], line.length_of(marks))
        self._book_leads()
        self._book("front_end", np.arange(line.num_requests), np.asarray(self._table.front_end))

    def _book_leads(self) -> None:
        """From an arrival, or the end of a pause, to the first step planned after it."""
        line, marks = self._line, self._line.prompted[:]
        lead, phase = line.time_at(marks) - line.since[:], line.phase[marks]
        is_arrival = (phase == log.QUEUED) & (line.phase[marks - 1] != log.KV_LOAD)
        is_handoff = phase == log.QUEUED_DECODE
        self._book("queue_busy", line.id[marks[is_arrival]], lead[is_arrival])
        self._book("queue_decode", line.id[marks[is_handoff]], lead[is_handoff])

        is_resumed = ~(is_arrival | is_handoff)
        paused = marks[is_resumed] - 1
        lead = np.minimum(lead[is_resumed], line.length_of(paused))
        for pause in np.unique(line.phase[paused]).tolist():
            which = line.phase[paused] == pause
            ids = line.id[paused[which]]
            self._book(_PHASE_CAUSES[pause], ids, -lead[which])
            self._book("queue_decode" if pause == log.TRANSFER else "queue_busy", ids, lead[which])
