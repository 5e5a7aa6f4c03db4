"""One turn of SGLang's event loop: take results, then plan a prefill step, or failing that a decode step."""

from typing import Final

from simkit.core.schedule.step import Step
from simkit.core.state.request import Request
from simkit.policies.engines.sglang_scheduler.prefill import RETRACT_STEPS, PrefillAdder
from simkit.policies.engines.sglang_scheduler.queue import WaitingQueue
from simkit.policies.engines.sglang_scheduler.ratio import NewTokenRatio
from simkit.policies.engines.sglang_scheduler.running import RunningList
from simkit.policies.engines.sglang_scheduler.settings import Settings
from simkit.policies.parts import UNLIMITED

_BURST: Final = 128
"""With this many seats to spare and no queue, the next plan is taken to preempt nobody for priority."""


class Scheduler:
    __slots__ = (
        "_adder", "_back", "_front", "_gone", "_has_prefilled", "_is_reordered", "_num_seated", "_ratio",
        "_running", "_settings", "queue",
    )  # fmt: skip

    def __init__(self, settings: Settings) -> None:
        self.queue = WaitingQueue(settings)
        self._settings, self._ratio = settings, NewTokenRatio(settings.conservativeness)
        self._running = RunningList(settings)
        self._adder = PrefillAdder(settings, self.queue, self._running)
        self._gone: list[int] = []
        self._has_prefilled = False  # in the last plan
        self._is_reordered = False  # since the tree was last told the order
        self._num_seated = 0  # after the last plan
        self._front = self._back = 0  # places in the running list

    def on_arrival(self, request: Request, step: Step) -> None:
        settings = self._settings
        if not settings.page:
            self._start(step)
        if settings.recv_interval > 1:
            self.queue.unseen.add(request)
        if settings.urgency:
            self._adder.note_queued(request)

    def on_leave(self, request: Request) -> None:
        self._gone.append(request.id)
        self._running.leave(request)
        if not request.is_running:
            self.queue.forget(request)
        if self._settings.urgency or self._settings.max_queued:
            self._adder.forget(request)

    def plan(self, step: Step) -> None:
        settings, adder, running = self._settings, self._adder, self._running
        if not settings.page:
            self._start(step)
        if settings.max_queued and adder.num_joined:
            adder.shed(step, settings.max_queued)
        repeats = self.queue.poll(step, self._has_prefilled) if settings.recv_interval > 1 else UNLIMITED
        if self._has_prefilled or self._gone or running.in_flight:
            self._take_results(step)
        if self._is_reordered:
            self._pass_order(step)
        if len(step.running) < self._num_seated or settings.urgency or not step.running:
            adder.closed = None
        if (step.prefilling or step.waiting.head is not None) and self._try_prefill(step):
            repeats = 1
        if self._has_prefilled:
            self._finish_prefill(step)
        else:
            self._decode(step)
        self._num_seated = len(step.running)
        self._promise(step, 1 if settings.max_queued and adder.num_joined else repeats)

    def _start(self, step: Step) -> None:
        self._settings.measure(step)
        self._pass_order(step)

    def _take_results(self, step: Step) -> None:
        adder, running, tree = self._adder, self._running, step.tree
        completed, running.in_flight = running.in_flight, {}
        if self._has_prefilled:
            if step.is_overlapped:
                running.in_flight = {r: length for r, length in adder.completed.items() if r.is_running}
            else:
                completed |= adder.completed
            if adder.chunked or running.has_decoded or self._num_seated == len(adder.completed):
                adder.closed = None  # a row did not join the running list, or that was empty
            adder.completed, self._has_prefilled = {}, False
        for request in completed:
            if request.is_running:
                running.join(request, step.decode_index)
        if tree is not None and (completed or self._gone):
            tree.publish(completed)
        if adder.chunked:
            if tree is not None:
                tree.publish(adder.chunked)
            adder.chunked = {}
        while self._gone:
            running.places.pop(self._gone.pop(), None)

    def _try_prefill(self, step: Step) -> bool:
        """True if the queue was looked at and stays open, so that the next turn might admit."""
        settings, adder = self._settings, self._adder
        if not step.prefilling:
            if len(step.waiting) == len(self.queue.unseen):
                step.stop("window")
                return False
            if not (adder.closed or settings.urgency) and len(step.running) >= settings.max_running:
                adder.closed = "seats"
            if adder.closed:
                step.stop(adder.closed)
                return False
        if not step.running and step.was_idle:
            self._ratio.set(self._ratio.start, step.decode_index)
        adder.fill(step, self._ratio.at(step.decode_index))
        self._has_prefilled = step.num_chunks > 0
        return not adder.closed or settings.urgency != 0

    def _finish_prefill(self, step: Step) -> None:
        """In a mixed step the decodes follow the prompts, if they all fit."""
        running, completed = self._running, self._adder.completed
        running.has_decoded = self._settings.is_mixed and step.num_decoding > 0 and self._decode_all(step)
        if running.has_decoded:
            self._ratio.skip_step()
            place = self._front = self._front - len(completed)
        else:
            place = self._back
            self._back += len(completed)
        for request in completed:
            running.places[request.id] = place
            place += 1

    def _decode(self, step: Step) -> None:
        if not self._decode_all(step):
            step.stop("kv")
            if step.is_overlapped and step.num_decoding < len(step.running) - len(step.prefilling):
                self._running.has_decoded = False
                return  # a request is about to end, and its memory may be enough
            self._retract(step)
        self._running.has_decoded = step.num_decoding > 0

    def _decode_all(self, step: Step) -> bool:
        if step.tree is not None and self._settings.page > 1:
            step.tree.evict(step.num_decoding)  # a page each, whoever needs one
        return step.decode_all()

    def _retract(self, step: Step) -> None:
        """Those with the least output go first, and of these the longest prompts."""
        running, limit = self._running, self._settings.limit
        generated = {request: running.generated(step, request) for request in running.in_order(step)}
        survivors = sorted(generated, key=lambda request: (-generated[request], request.prompt_tokens))
        while not self._decode_all(step):
            self._adder.retract(step, survivors.pop(), len(survivors))
        expected = sum(generated[request] + RETRACT_STEPS for request in survivors)
        ratio = min(expected / (sum(map(limit, survivors)) + 1), 1.0)
        self._ratio.set(ratio, step.decode_index + (step.num_decoding > 0))
        self._adder.closed = None
        running.places = {request.id: self._back + place for place, request in enumerate(survivors)}
        self._back += len(survivors)
        self._is_reordered = True
        if not step.is_overlapped:  # else the running step's results come first, in the old order
            self._pass_order(step)

    def _pass_order(self, step: Step) -> None:
        self._is_reordered = False
        if step.tree is not None:
            step.tree.set_order(self._running.places)

    def _promise(self, step: Step, repeats: int) -> None:
        """Withhold the tokens of a step that a retraction could follow. Let any other be leapt."""
        settings, tree, keep_free = self._settings, step.tree, 0
        if settings.is_overlapped:
            keep_free = self._num_seated * settings.page_blocks
            is_contested = settings.urgency and (
                step.waiting.head is not None or self._num_seated + _BURST > settings.max_running
            )
            if is_contested or step.free_blocks < keep_free:
                step.withhold()
        if tree is not None and settings.page > 1:
            keep_free = max(keep_free, tree.spare_blocks + step.num_decoding)
        # A prompt that enters the tree may free its copy of another's pages.
        if tree is None or tree.is_private or not self._running.in_flight:
            step.allow_repeat(repeats, keep_free)
