"""Who is behind each row, for each kind of delay."""

from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from simkit.core.analysis.arrays import Array, blocks, parts, top_two
from simkit.core.analysis.rows import Rows
from simkit.core.analysis.timeline import Timeline
from simkit.core.analysis.weighing import Ranges
from simkit.core.state import record as log
from simkit.core.state.column import Column

Found = tuple[tuple[Array, Array], Array, Array]
"""For some rows, the places of their two leaders among the candidates, whose ids and sizes follow."""


class Leaders:
    """Per row, the request that leads (place 0) and the one after it (place 1), or -1. Each has a size."""

    def __init__(self, found: Iterable[Found]) -> None:
        self.ids, self.sizes = (Column(np.int32), Column(np.int32)), (Column(np.int64), Column(np.int64))
        for places, ids, sizes in found:
            ids, sizes = np.append(ids, np.int32(-1)), np.append(sizes, np.int32(0))
            for place, chosen in enumerate(places):
                self.ids[place].extend(ids.take(chosen))
                self.sizes[place].extend(sizes.take(chosen))


class Culprits:
    def __init__(self, timeline: Timeline, prompt_tokens: Array, padding: Array) -> None:
        self._line, self._prompt_tokens, self._padding = timeline, prompt_tokens, padding
        # Leaders are large, so only what `in_step` needs of them is kept.
        self._first_prompts: Column | None = None
        self._first_contexts: Column | None = None

    def prompt(self) -> Leaders:
        """The largest chunk; of equals, that of the longer prompt."""
        leaders = Leaders(map(self._largest_chunks, self._line.row_blocks()))
        self._first_prompts = leaders.ids[0]
        return leaders

    def context(self) -> Leaders:
        """The decode with the longest context. Sizes count from the decode clock."""
        leaders = Leaders(self._longest_contexts())
        self._first_contexts = leaders.ids[0]
        return leaders

    def _longest_contexts(self) -> Iterable[Found]:
        line, marks = self._line, self._line.decodes[:]
        ids, starts = line.id[marks], line.row[marks]
        offset = line.context[marks] - self._padding[ids] - line.clock[starts]
        if not line.is_pipelined:
            return self._longest(Ranges(ids, starts, line.end_row(marks)), offset)
        spans, places = line.spans, np.full((2, line.size), -1, np.int32)
        keys = line.context[marks] - spans.steps_before[spans.starts[:]]
        places[:, spans.rows[:]] = top_two(spans.starts[:], spans.ends[:], keys, len(spans.rows))
        return [((places[0], places[1]), ids, offset)]

    @cached_property
    def in_step(self) -> Column:
        """The owner of a row's largest chunk, or else its longest context."""
        prompts = self._first_prompts or self.prompt().ids[0]
        contexts, culprits = self._first_contexts or self.context().ids[0], Column(np.int32)
        for rows in blocks(0, self._line.size, 8):
            culprits.extend(np.where(prompts[rows] >= 0, prompts[rows], contexts[rows]))
        return culprits

    def slowest_rank(self, ranks: Array) -> Column:
        """The culprit of the step of each row's slowest rank. `ranks` has each log's place in its replica."""
        line, culprits = self._line, Column(np.int32)
        for rows in parts(line.size):
            slowest = line.rows.term(rows, log.SLOWEST_RANK) // line.rows["num_steps"][rows] - 1
            logs, times = line.log_of(np.arange(rows.start, rows.stop)), line.start[rows]
            their_logs = np.where((slowest < 0) | (slowest == ranks[logs]), -1, logs - ranks[logs] + slowest)
            found = np.full(len(logs), -1, np.int32)
            for other in np.unique(their_logs[their_logs >= 0]).tolist():
                which, first = np.flatnonzero(their_logs == other), line.bounds[other]
                starts = line.start[first : line.bounds[other + 1]]
                found[which] = self.in_step[first + starts.searchsorted(times[which], "right") - 1]
            culprits.extend(found)
        return culprits

    def memory(self) -> Column:
        """The holder of the most KV."""
        line = self._line
        marks = np.flatnonzero(line.context[:]).astype(np.int32)
        return self.among(marks, np.maximum(line.final_contexts(marks), line.reserved[marks]))

    def longest_stay(self, stays: Ranges) -> Column:
        return self._first(stays, self._line.start[stays.ends] - self._line.start[stays.starts])

    def longest_prompt(self) -> Column:
        marks = self._line.marks_in(log.LAST_CHUNK, log.DECODE, log.HELD)
        return self.among(marks, self._prompt_tokens[self._line.id[marks]])

    def among(self, marks: Array, sizes: Array) -> Column:
        line = self._line
        return self._first(Ranges(line.id[marks], line.row[marks], line.end_row(marks)), sizes)

    def _first(self, ranges: Ranges, sizes: Array) -> Column:
        found = self._longest(ranges, sizes)
        return Column(np.int32, (np.append(ids, np.int32(-1)).take(places[0]) for places, ids, _ in found))

    def _longest(self, ranges: Ranges, sizes: Array) -> Iterator[Found]:
        """Of the ranges that hold a row, the two of the largest size."""
        for rows in parts(self._line.size):
            near = np.flatnonzero((ranges.starts < rows.stop) & (ranges.ends > rows.start))
            ids, *edges = ranges.where(near)
            starts, ends = (np.clip(edge, rows.start, rows.stop) - rows.start for edge in edges)
            yield top_two(starts, ends, sizes[near], rows.stop - rows.start), ids, sizes[near]

    def _largest_chunks(self, rows: Rows) -> Found:
        ids, at = rows.chunk_ids, rows.chunk_rows
        tokens = rows.chunk_tokens - self._padding[ids]
        keys, leaders = (tokens << 31) + self._prompt_tokens[ids], []
        for _ in range(2):
            largest, leader = np.zeros(rows.size, np.int64), np.full(rows.size, -1)
            np.maximum.at(largest, at, keys)
            best = np.flatnonzero((keys == largest[at]) & (keys > 0))[
                ::-1
            ]  # of equals, the first is written last
            leader[at[best]] = best
            keys[leader[leader >= 0]] = 0
            leaders.append(leader)
        return (leaders[0], leaders[1]), ids, tokens
