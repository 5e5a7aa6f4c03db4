"""Applies a stretch to the books: records it, hands out its tokens, and lets finished requests go."""

from heapq import heappop
from operator import attrgetter

from simkit.core.engine import record as log
from simkit.core.engine.books import Books
from simkit.core.engine.feed import Feed
from simkit.core.engine.pauses import Pause, Pauses
from simkit.core.engine.record import NO_TIME, pack_mark, pack_row
from simkit.core.engine.request import Request
from simkit.core.engine.step import Step
from simkit.core.engine.stretch import Stretch


class Settlement:
    """Under async scheduling a stretch is applied as its last step starts, since the next plan counts on it.
    Those that it finishes keep their seats and blocks in `leaving` until that step has ended.
    """

    __slots__ = (
        "_batch_pauses", "_books", "_feed", "_is_async", "_skipped", "_step", "leaving", "num_cut_batches",
    )  # fmt: skip

    def __init__(self, books: Books, step: Step, feed: Feed, is_async: bool) -> None:
        self.leaving: list[Request] = []
        self.num_cut_batches = 0
        self._feed = feed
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

    def apply(self, stretch: Stretch) -> None:
        books, step = self._books, self._step
        cohort, record = books.cohort, books.record
        if stretch.growth or stretch.num_steps > 1:
            if step._chunks:
                self._apply_repeated_chunks(stretch)
            else:
                books.kv.free -= cohort.later_demand(stretch.num_steps)
        row, ended = record.num_rows, len(self.leaving)
        self._advance(stretch)
        stretch.num_steps = 0

        due = cohort.due
        while due and due[0][0] == cohort.clock:
            request = heappop(due)[2]
            cohort.leave(request)
            self._carry_on(request)
        for request, tokens, context in step._chunks:
            request._granted = 0
            request.backlog += request._padding - tokens
            phase = log.CHUNK if request.backlog else log.LAST_CHUNK
            record.marks += pack_mark(
                request.id, phase, row, context + tokens, request._reserved, tokens, NO_TIME
            )
            if not request.backlog:
                self._end_prompt(request)
            elif request not in books.prefilling:
                books.prefilling.append(request)
        while self._skipped:
            books.decode(self._skipped.pop())

        if self.leaving:
            self.release(ended if self._is_async else None)
        elif step._in_batch:
            self._settle_batch(record.end)

    def release(self, count: int | None = None) -> None:
        """Let go of those whose last step has ended: the first `count` of `leaving`, or all."""
        requests = self.leaving[:count]
        del self.leaving[:count]
        if len(requests) > 1:
            # In batch order, on which the prefix cache's evictions depend.
            requests.sort(key=attrgetter("_seat"))
        for request in requests:
            self._books.dismiss(request)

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

    def _advance(self, stretch: Stretch) -> None:
        """Record the stretch as a row, and move the cohort past it."""
        books, step = self._books, self._step
        record, cohort, kv, num_steps = books.record, books.cohort, books.kv, stretch.num_steps
        decode_seqs = cohort.size if step._with_all else 0
        record.rows += pack_row(
            stretch.first, stretch.growth, cohort.kv_tokens, cohort.window_tokens, kv.free, kv.shared,
            kv.spare, num_steps, decode_seqs, cohort.num_short, cohort.num_finished, books.waiting.size,
            len(books.running), stretch.condition, log.STEP, step._stop,
        )  # fmt: skip
        record.num_rows += 1
        record.end = record.end + stretch.first if num_steps == 1 else stretch.end(num_steps)
        if decode_seqs:
            cohort.clock += num_steps
            cohort.kv_tokens += num_steps * decode_seqs
            if cohort.num_short:
                cohort.window_tokens += num_steps * cohort.num_short
        else:
            step._prefill_steps += num_steps

    def _apply_repeated_chunks(self, stretch: Stretch) -> None:
        """Reduce the stretch to its last step. Each chunk gets a row, since its cost is its owner's alone."""
        books, step, feed = self._books, self._step, self._feed
        record, cohort, kv = books.record, books.cohort, books.kv
        request, tokens, start = step._chunks[0]
        last, growth = start + (stretch.num_steps - 1) * tokens, stretch.growth
        stretch.num_steps, stretch.growth = 1, 0
        for context in range(start + tokens, last + 1, tokens):
            record.marks += pack_mark(
                request.id, log.CHUNK, record.num_rows, context, request._reserved, tokens, NO_TIME
            )
            self._advance(stretch)
            if feed.next_arrival <= record.end:
                feed.take(record.end - stretch.lag * stretch.first)
            stretch.first += growth
            kv.free -= cohort.phases[cohort.clock % cohort.block_size]
            kv.extend(request, context + tokens)
        request.backlog -= last - start
        step._chunks[0] = (request, tokens, last)

    def _end_prompt(self, request: Request) -> None:
        books = self._books
        if request in books.prefilling:
            books.prefilling.remove(request)
        if request._length == request.prompt_tokens:
            books.roster.first_token[request.id] = books.record.end
        request._length += 1
        books.num_yielded += 1
        self._carry_on(request)

    def _carry_on(self, request: Request) -> None:
        """Decide what follows the token that the request has just got."""
        if request._length >= request._final and not request._is_done:
            self._finish(request)
        elif request._pauses is None or request._is_done or not self._pause(request, request._pauses):
            self._books.decode(request)

    def _pause(self, request: Request, pauses: Pauses) -> bool:
        generated, time = request._length - request.prompt_tokens, self._books.record.end
        if generated < pauses.next_check:
            return False
        pause = pauses.due(generated, time, is_streamed=not self._step._is_buffered)
        if pause is not None and self._step._in_batch:
            self._batch_pauses.append((request, pause))
        elif pause is not None:
            self._books.pause(request, pause, time)
        return pause is not None

    def _finish(self, request: Request) -> None:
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
            books.outside.finish(request, books.record.end)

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
        books.halt(kind, longest.duration, log.BUSY)
        while self._batch_pauses:
            books.decode(self._batch_pauses.pop()[0])
