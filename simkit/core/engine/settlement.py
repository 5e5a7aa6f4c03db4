"""Applies a stretch to the books: records it, hands out its tokens, and lets finished requests go."""

from heapq import heappop
from operator import attrgetter

from simkit.core.engine import record as log
from simkit.core.engine.books import Books
from simkit.core.engine.pauses import Pause
from simkit.core.engine.record import NO_TIME, pack_mark, pack_row
from simkit.core.engine.request import Request
from simkit.core.engine.step import Step
from simkit.core.engine.stretch import Stretch


class Settlement:
    """Under async scheduling a stretch is applied as its last step starts, since the next plan counts on it.
    Those that it finishes keep their seats and blocks in `leaving` until that step has ended.
    """

    __slots__ = (
        "_batch_pauses", "_books", "_is_async", "_skipped", "_step", "leaving", "num_cut_batches",
        "num_yielded",
    )  # fmt: skip

    def __init__(self, books: Books, step: Step, is_async: bool) -> None:
        self.leaving: list[Request] = []
        self.num_cut_batches = 0
        self.num_yielded = 0  # prompts completed
        self._books, self._step, self._is_async = books, step, is_async
        self._skipped: list[Request] = []
        self._batch_pauses: list[tuple[Request, Pause]] = []

    def close_picks(self) -> None:
        """Make the cohort the decodes that were granted one by one. The others sit this step out."""
        books, step = self._books, self._step
        for request in step.decoding:
            if request._granted:
                request._granted = 0
            else:
                books.cohort.leave(request)
                books.hold(request, log.HELD if request._is_done else log.SKIPPED)
                self._skipped.append(request)
        step._with_all, step._repeats = True, 0 if self._skipped else step._repeats

    def apply(self, stretch: Stretch, condition: int) -> None:
        books, step = self._books, self._step
        cohort, record = books.cohort, books.record
        if step._chunks and (stretch.num_steps > 1 or stretch.growth):
            self._apply_repeated_chunks(stretch, condition)
        num_steps, row = stretch.num_steps, record.num_rows
        if num_steps > 1:
            books.kv.free -= cohort.later_demand(num_steps)
        self._advance(stretch, condition)
        end, stretch.num_steps = record.end, 0

        ending = None
        if self.leaving:
            ending, self.leaving = self.leaving, []
        due = cohort.due
        while due and due[0][0] == cohort.clock:
            request = heappop(due)[2]
            cohort.leave(request)
            self._carry_on(request, end)
        for request, tokens, context in step._chunks:
            request._granted = 0
            backlog = request.backlog = request.backlog + request._padding - tokens
            phase = log.CHUNK if backlog else log.LAST_CHUNK
            record.marks += pack_mark(
                request.id, phase, row, context + tokens, request._reserved, tokens, NO_TIME
            )
            if not backlog:
                self._end_prompt(request, end)
            elif request not in books.prefilling:
                books.prefilling.append(request)
        while self._skipped:
            books.decode(self._skipped.pop())

        if step._in_batch:
            self._settle_batch(end)
        elif ending:
            self._dismiss(ending)
        elif self.leaving and not self._is_async:
            self.release()

    def release(self) -> None:
        """The step in flight has ended."""
        self._dismiss(self.leaving)
        self.leaving = []

    def cancel(self, request: Request) -> None:
        books = self._books
        if request._is_done:
            return
        books.roster.generated[request.id] = request.generated_tokens
        if not self._step._in_batch or not request.is_running:
            books.dismiss(request)
            return
        books.cohort.leave(request)
        request._is_done = True
        books.decode(request)
        self._settle_batch(books.record.end)

    def _advance(self, stretch: Stretch, condition: int) -> None:
        """Record the stretch as a row, and move the cohort past it."""
        books, step = self._books, self._step
        record, cohort, kv = books.record, books.cohort, books.kv
        num_steps, waiting = stretch.num_steps, books.waiting.size
        decode_seqs = cohort.size if step._with_all else 0
        record.rows += pack_row(
            stretch.first, stretch.growth, cohort.kv_tokens, cohort.window_tokens, kv.num_blocks - kv.free,
            kv.shared, kv.spare, num_steps, decode_seqs, cohort.num_short, cohort.num_finished, waiting,
            len(books.running), condition, log.STEP, (step._stop or log.BUSY) if waiting else 0,
        )  # fmt: skip
        record.num_rows += 1
        record.end = record.end + stretch.first if num_steps == 1 else stretch.end(num_steps)
        step.index += num_steps
        if decode_seqs:
            cohort.advance(num_steps)
            books.num_tokens += decode_seqs * num_steps

    def _apply_repeated_chunks(self, stretch: Stretch, condition: int) -> None:
        """Reduce the stretch to its last step. Each chunk gets a row, since its cost is its owner's alone."""
        books, step = self._books, self._step
        record, cohort, kv = books.record, books.cohort, books.kv
        request, tokens, context = step._chunks[0]
        num_steps, growth = stretch.num_steps, stretch.growth
        stretch.num_steps, stretch.growth = 1, 0
        for _ in range(num_steps - 1):
            context += tokens
            record.marks += pack_mark(
                request.id, log.CHUNK, record.num_rows, context, request._reserved, tokens, NO_TIME
            )
            self._advance(stretch, condition)
            stretch.first += growth
            kv.free -= cohort.phases[cohort.clock % cohort.block_size]
            kv.extend(request, context + tokens)
        request.backlog -= (num_steps - 1) * tokens
        step._chunks[0] = (request, tokens, context)

    def _end_prompt(self, request: Request, time: int) -> None:
        books = self._books
        if request in books.prefilling:
            books.prefilling.remove(request)
        if request._length == request.prompt_tokens:
            books.roster.first_token[request.id] = time
        request._length += 1
        books.num_tokens += 1
        self.num_yielded += 1
        self._carry_on(request, time)

    def _carry_on(self, request: Request, time: int) -> None:
        """Decide what follows the token that the request has just got."""
        if request._length >= request._final and not request._is_done:
            self._finish(request, time)
            return
        pauses, generated = request._pauses, request._length - request.prompt_tokens
        if pauses is not None and generated >= pauses.next_check and not request._is_done:
            pause = pauses.due(generated, time, is_streamed=not self._step._is_buffered)
            if pause is not None and not self._step._in_batch:
                self._books.pause(request, pause, time)
                return
            if pause is not None:
                self._batch_pauses.append((request, pause))
                return
        self._books.decode(request)

    def _finish(self, request: Request, time: int) -> None:
        books, step = self._books, self._step
        request._is_done, request.backlog = True, 0
        generated = books.roster.generated[request.id] = request._length - request.prompt_tokens
        if step._in_batch:
            books.decode(request)
        else:
            self.leaving.append(request)
            if self._is_async and generated < request.max_tokens:
                books.decode(request)  # an end of sequence cannot be foreseen, and wastes a decode
            elif self._is_async:
                books.hold(request, log.HELD)
        if not step._is_buffered:
            books.outside.finish(request, time)

    def _dismiss(self, requests: list[Request]) -> None:
        if len(requests) > 1:
            requests.sort(
                key=attrgetter("_seat")
            )  # batch order, on which the prefix cache's evictions depend
        for request in requests:
            self._books.dismiss(request)

    def _settle_batch(self, time: int) -> None:
        books, step = self._books, self._step
        if step._chunks:
            step._chunks, step._batch_stop = [], log.KV if step._stop == log.KV else log.BUSY
            self.num_cut_batches += step._stop == log.KV
        if self._batch_pauses:
            self._pause_batch()
        if books.cohort.num_finished < len(books.running):
            return
        for request in list(books.running):
            if step._is_buffered:
                books.roster.is_buffered[request.id] = True
                books.outside.finish(request, time)
            books.dismiss(request)
        step._in_batch = step._is_buffered = False

    def _pause_batch(self) -> None:
        """In lockstep, everyone waits for the longest pause."""
        books = self._books
        for request, pause in self._batch_pauses:
            books.hold(request, pause.phase)
        longest = max((pause for _, pause in self._batch_pauses), key=attrgetter("duration"))
        kind = log.TOOL_PAUSE if longest.phase == log.TOOL_CALL else log.CLIENT_PAUSE
        books.record.pause(kind, longest.duration, log.BUSY, books.kv.shared, books.kv.spare)
        while self._batch_pauses:
            books.decode(self._batch_pauses.pop()[0])
