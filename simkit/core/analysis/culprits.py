"""Who is behind each row, for each kind of delay."""

from functools import cached_property

import numpy as np

from simkit.core.analysis.arrays import Array, running_sum, top_two
from simkit.core.analysis.timeline import Timeline
from simkit.core.analysis.weighing import Ranges
from simkit.core.state import record as log


class Leaders:
    """Per row, the request that leads (place 0) and the one after it (place 1), each with a size."""

    def __init__(self, places: tuple[Array, Array], ids: Array, sizes: Array) -> None:
        self._places = places
        self._ids, self._sizes = np.append(ids, np.int32(-1)), np.append(sizes, np.int32(0))

    def ids(self, place: int = 0) -> Array:
        """-1 where there is none."""
        return self._ids.take(self._places[place])

    def sizes(self, place: int) -> Array:
        return self._sizes.take(self._places[place])


class Culprits:
    def __init__(self, timeline: Timeline, prompt_tokens: Array, padding: Array) -> None:
        self._line, self._prompt_tokens, self._padding = timeline, prompt_tokens, padding

    @cached_property
    def prompt(self) -> Leaders:
        """The largest chunk; of equals, that of the longer prompt."""
        line = self._line
        ids = line.id[line.chunks]
        tokens = line.chunk_tokens - self._padding[ids]
        keys = (tokens.astype(np.int64) << 31) + self._prompt_tokens[ids]
        return self._lead(ids, line.chunk_rows, line.chunk_rows + 1, keys, tokens)

    @cached_property
    def context(self) -> Leaders:
        """The decode with the longest context. Sizes count from the decode clock."""
        line, marks = self._line, self._line.decodes
        offset = line.context[marks] - self._padding[line.id[marks]] - line.clock[line.row[marks]]
        if not line.is_pipelined:
            return self.among(marks, offset)
        spans, places = line.spans, np.full((2, line.size), -1)
        steps_before = running_sum(line.num_steps[spans.rows])[spans.starts]
        places[:, spans.rows] = top_two(
            spans.starts, spans.ends, line.context[marks] - steps_before, len(spans.rows)
        )
        return Leaders((places[0], places[1]), line.id[marks], offset)

    def slowest_rank(self, ranks: Array) -> Array:
        """The culprit of the step of each row's slowest rank. `ranks` has each log's place in its replica."""
        line, in_step = self._line, self.in_step()
        slowest = line.term(log.SLOWEST_RANK) // line.num_steps - 1
        logs = line.log_of(np.arange(line.size))
        their_logs = np.where((slowest < 0) | (slowest == ranks[logs]), -1, logs - ranks[logs] + slowest)
        culprits = np.full(line.size, -1, in_step.dtype)
        for other in np.unique(their_logs[their_logs >= 0]).tolist():
            rows, first = np.flatnonzero(their_logs == other), line.bounds[other]
            starts = line.start[first : line.bounds[other + 1]]
            culprits[rows] = in_step[first + starts.searchsorted(line.start[rows], "right") - 1]
        return culprits

    def in_step(self) -> Array:
        """The owner of a row's largest chunk, or else its longest context."""
        prompts = self.prompt.ids()
        return np.where(prompts >= 0, prompts, self.context.ids())

    def memory(self) -> Leaders:
        """The holder of the most KV."""
        line = self._line
        marks = np.flatnonzero(line.context)
        return self.among(marks, np.maximum(line.final_contexts()[marks], line.reserved[marks]))

    def longest_stay(self, stays: Ranges) -> Leaders:
        ids, starts, ends = stays
        time = self._line.start[ends] - self._line.start[starts]
        return self._lead(ids, starts, ends, time, time)

    def longest_prompt(self) -> Leaders:
        marks = self._line.marks_in(log.LAST_CHUNK, log.DECODE, log.HELD)
        return self.among(marks, self._prompt_tokens[self._line.id[marks]])

    def among(self, marks: Array, sizes: Array) -> Leaders:
        line = self._line
        return self._lead(line.id[marks], line.row[marks], line.end_row[marks], sizes, sizes)

    def _lead(self, ids: Array, starts: Array, ends: Array, keys: Array, sizes: Array) -> Leaders:
        return Leaders(top_two(starts, ends, keys, self._line.size), ids, sizes)
