"""Splits each request's latency into causes, exactly.

A row's time is split once, as any request that runs during it sees it. A request's share is a difference of
running sums, less what its own steps would have cost alone.
"""

import numpy as np

from simkit.core.analysis.arrays import Array, blocks, running_sum, series_sum, sum_by
from simkit.core.analysis.step_times import StepTimes
from simkit.core.analysis.weighing import Ranges
from simkit.core.state import plan
from simkit.core.state import record as log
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
_ROW_CAUSES = {
    log.IDLE: "queue_window",
    log.STALL: "memory_stall",
    log.CLIENT_PAUSE: "slow_client",
    log.TOOL_PAUSE: "tool_call",
    log.OTHER_RANKS: "other_ranks",
}


class Attribution:
    """`causes` has picoseconds per request, for the causes that occur. `row_times` has two of them per row,
    by which their culprits are weighed.
    """

    def __init__(self, times: StepTimes, table: RequestTable, is_staged: Array) -> None:
        """`is_staged` says which rows are a pipeline's."""
        self._is_staged, self._later_stages = is_staged, times.timeline.term(log.LATER_STAGES)
        self._times, self._line, self._prices, self._table = times, times.timeline, times.prices, table
        self.causes: dict[str, Array] = {}
        self.stays = self._stays()
        """Each unbroken stretch of running: the request, its first row, and its end."""
        prompts_alone = self._prompts_alone()
        self.row_times = self._split_rows(prompts_alone)
        self._book_running()
        for block in blocks(0, len(self._line.chunks)):
            self._book_own_chunks(block, prompts_alone)
        del prompts_alone
        self._book_own_decodes()
        if self._line.is_pipelined:
            self._book_pipeline()
        del self._times  # large, and no longer needed
        self.row_times = {cause: times for cause, times in self.row_times.items() if cause in _WEIGHED}
        self._book_waiting()

    def _book(self, cause: str, ids: Array, times: Array) -> None:
        if times.any():
            if cause not in self.causes:
                self.causes[cause] = np.zeros(self._line.num_requests, np.int64)
            np.add.at(self.causes[cause], ids, times)

    def _stays(self) -> Ranges:
        line = self._line
        marks = line.marks_in(*RUNNING)
        is_first = np.diff(marks, prepend=-2) > 1
        return Ranges(
            line.id[marks[is_first]], line.row[marks[is_first]], line.end_row[marks[np.roll(is_first, -1)]]
        )

    def _with_host(self, gpu: Array, num_seqs: Array | int, rows: Array) -> Array:
        return np.asarray(gpu + np.minimum(self._times.host[rows], self._prices.term("host", num_seqs, rows)))

    def _prompts_alone(self) -> Array:
        """What each row's chunks would take without its decodes and its padding."""
        times, line, prices, rows = self._times, self._line, self._prices, self._times.mixed
        attention, tokens = times.prefill_attention, line.prefill_tokens
        is_whole = line.decode_seqs[rows] == 0
        if times.chunk_padding.any():
            unpadded = line.chunk_tokens - times.chunk_padding
            per_chunk = prices.chunk_attention(unpadded, line.chunk_context, line.chunk_rows)
            attention, tokens = sum_by(line.chunk_rows, per_chunk, line.size), tokens - times.padding_tokens
            is_whole &= times.padding_tokens[rows] == 0
        num_chunks, work = line.num_chunks[rows], times.work[rows]
        gpu = prices.term("mixed_tokens", tokens[rows], rows) + prices.term(
            "mixed_sequences", num_chunks, rows
        )
        alone = np.zeros(line.size, np.int64)
        alone[rows] = np.where(
            is_whole, work, np.minimum(self._with_host(gpu + attention[rows], num_chunks, rows), work)
        )
        return alone

    def _split_rows(self, prompts_alone: Array) -> dict[str, Array]:
        times, line, prices, rows = self._times, self._line, self._prices, self._times.mixed
        decode_seqs = line.decode_seqs[rows]
        gpu = prices.term("tokens", decode_seqs, rows) + prices.term("sequences", decode_seqs, rows)
        decodes_alone = self._with_host(gpu + times.decoding("decode", rows), decode_seqs, rows)
        if line.has(log.DRAFTS):
            decodes_alone += (
                times.verifying[rows]
                + times.drafting[rows] * decode_seqs // (decode_seqs + line.num_chunks[rows])
            ) * (decode_seqs > 0)
        decode = times.work.copy()
        decode[rows] = np.minimum(decodes_alone, decode[rows])
        split = {"others_prefill": times.work - decode, "others_decode": decode, **times.faults}
        if times.chunk_padding.any():
            in_prompts = np.where(times.padding_tokens > 0, times.work - prompts_alone, 0)
            split["padding"] = in_prompts + times.decode_padding
            split["others_prefill"] -= in_prompts
            split["others_decode"] -= times.decode_padding
        if line.has(log.RANK_WAIT):
            split["other_ranks"] = times.other_ranks
        for kind, cause in _ROW_CAUSES.items():
            if (is_kind := (line.kind == kind) & ~self._is_staged).any():
                split[cause] = split.get(cause, 0) + line.duration * is_kind
        return split

    def _book_running(self) -> None:
        line, (ids, starts, ends) = self._line, self.stays.where(~self._is_staged[self.stays.starts])
        for cause, per_row in self.row_times.items():
            sums = running_sum(per_row)
            self._book(cause, ids, sums[ends] - sums[starts])
            if line.is_pipelined:  # where a request sees only its own batches
                spans, chunks = self._is_staged[line.row[line.decodes]], self._is_staged[line.chunk_rows]
                self._book(cause, line.id[line.decodes], line.spans.total(per_row) * spans)
                self._book(
                    cause, line.id[line.chunks], self._felt(line.chunks, per_row[line.chunk_rows]) * chunks
                )
        if (is_swap := line.kind == log.SWAP).any():
            # A swap holds up every running request. It is another's doing to those never evicted.
            sums = running_sum(line.duration * is_swap)
            swapping, was_evicted = sums[ends] - sums[starts], np.asarray(self._table.preemptions)[ids] > 0
            self._book("preempted", ids, swapping * was_evicted)
            self._book("others_decode", ids, swapping * ~was_evicted)

    def _book_own_chunks(self, block: slice, prompts_alone: Array) -> None:
        """In a row with its own chunk, a request sees the prompts first, and the decodes added to them."""
        times, line, prices = self._times, self._line, self._prices
        marks, rows, redone = line.chunks[block], line.chunk_rows[block], times.redone_tokens[block]
        ids, context = line.id[marks], (line.context[marks] - line.chunk_tokens[block]).astype(np.int64)
        tokens, prompts = line.chunk_tokens[block] - times.chunk_padding[block], prompts_alone[rows]
        gpu = prices.term("mixed_tokens", tokens, rows) + prices.term("mixed_sequences", 1, rows)
        alone = self._with_host(gpu + prices.chunk_attention(tokens, context, rows), 1, rows)
        alone = np.where(line.num_chunks[rows] == 1, prompts, np.minimum(alone, prompts))
        moved = prompts - self.row_times["others_prefill"][rows]
        self._book("others_prefill", ids, self._felt(marks, moved - alone))
        self._book("others_decode", ids, self._felt(marks, -moved))

        own = alone
        if redone.any():
            own = np.rint(alone * (1 - redone / tokens)).astype(np.int64)
            # Recomputing ends with a new token, in place of the decode that it would have taken.
            again = np.flatnonzero(context + tokens > np.asarray(self._table.prompt_tokens)[ids])
            decode = self._decodes_alone(rows[again], (context + tokens)[again], np.ones_like(again))
            is_last = line.phase[marks[again]] == log.LAST_CHUNK
            own[again] = np.minimum(self._with_host(decode, 1, rows[again]), alone[again]) * is_last
            self._book("preempted", ids, self._felt(marks, alone - own))
        self._book("own", ids, self._felt(marks, own))

    def _felt(self, chunks: Array, times: Array) -> Array:
        """A prompt's next chunk follows as soon as the first stage is free. Only its last waits for all."""
        line = self._line
        if not line.is_pipelined:
            return times
        rows = line.row[chunks]
        share = line.duration[rows] / np.maximum(line.duration[rows] + self._later_stages[rows], 1)
        return np.where(line.phase[chunks] == log.CHUNK, np.rint(times * share).astype(np.int64), times)

    def _book_pipeline(self) -> None:
        """The time in which a request ran, and no stage worked on it. A halt in that time keeps its cause."""
        line, (ids, starts, ends) = self._line, self.stays.where(self._is_staged[self.stays.starts])
        marks = line.marks_in(*RUNNING)
        waited = sum_by(line.id[marks], line.length_of(marks), line.num_requests) - sum(self.causes.values())
        for kind, cause in ((log.STALL, "memory_stall"), (log.SWAP, "preempted"), (log.IDLE, "queue_window")):
            sums = running_sum(line.duration * (line.kind == kind))
            halted = np.clip(waited, 0, sum_by(ids, sums[ends] - sums[starts], line.num_requests))
            self._book(cause, np.arange(line.num_requests), halted)
            waited -= halted
        self._book("pipeline", np.arange(line.num_requests), waited * (waited > _ROUNDING_PS))
        for times in self.causes.values():
            times[(times < 0) & (times > -_ROUNDING_PS)] = 0

    def _book_own_decodes(self) -> None:
        line, marks = self._line, self._line.decodes
        ids, rows = line.id[marks], np.arange(line.size, dtype=np.int32)
        context = line.context[marks].astype(np.int64) - np.asarray(self._table.padding)[ids]
        host = np.minimum(self._times.host, self._prices.term("host", 1, rows) * np.diff(line.clock))
        steps = line.span_steps
        # Under speculation, contexts grow by more than a token a step.
        context += (line.span_tokens - steps) * (steps - 1) // np.maximum(2 * steps, 1)
        own = self._decodes_alone(line.row[marks], context, steps) + line.spans.total(host)
        shared = self.row_times["others_decode"]
        if line.has(log.DRAFTS):
            is_alone = (line.decode_seqs == 1) & (line.num_chunks == 0)
            own = own * (1 - line.spans.total(is_alone) / np.maximum(steps, 1))
            own += line.spans.total(self._drafts_alone() * ~is_alone + shared * is_alone)
            own = np.rint(own).astype(np.int64)
        own = np.minimum(own, line.spans.total(shared))
        self._book("own", ids, own)
        self._book("others_decode", ids, -own)

    def _drafts_alone(self) -> Array:
        """What drafts would add to each row for a lone decode: no more than they add for all."""
        times, line = self._times, self._line
        rows, drafts = np.arange(line.size), -(-line.term(log.DRAFTS) // np.maximum(line.decode_seqs, 1))
        return np.asarray(
            np.minimum(self._prices.term("lone_drafts", drafts, rows), times.verifying + times.drafting)
        )

    def _decodes_alone(self, rows: Array, context: Array, steps: Array) -> Array:
        prices = self._prices
        short = np.clip(prices.window - context, 0, steps)
        in_window = series_sum(context, 1, short) + (steps - short) * prices.window
        fixed = prices.term("tokens", 1, rows) + prices.term("sequences", 1, rows)
        return np.asarray(
            steps * fixed
            + prices.attention("decode", 1, rows, steps, series_sum(context, 1, steps), in_window)
        )

    def _book_waiting(self) -> None:
        line = self._line
        queued = line.marks_in(log.QUEUED)
        for stop, cause in QUEUE_CAUSES.items():
            if (is_stop := line.stop == stop).any():
                self._book(cause, line.id[queued], line.over(running_sum(line.duration * is_stop), queued))
        present = np.bincount(line.phase, minlength=log.GONE)
        for phase, cause in _PHASE_CAUSES.items():
            if present[phase]:
                marks = line.marks_in(phase)
                if phase == log.HELD:  # a streamed request has ended by then
                    marks = marks[np.asarray(self._table.is_buffered)[line.id[marks]]]
                self._book(cause, line.id[marks], line.length_of(marks))
        self._book_leads()
        self._book("front_end", np.arange(line.num_requests), np.asarray(self._table.front_end))

    def _book_leads(self) -> None:
        """From an arrival, or the end of a pause, to the first step planned after it."""
        line, marks = self._line, self._line.prompted
        lead, phase = line.time_at(marks) - line.since, line.phase[marks]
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
