"""A paged KV cache that reuses prefixes, by vLLM's rules.

Full blocks are labelled with their content when the step that fills them is planned. Empty blocks are used
before a cached one is lost; cached ones go in order of release, tails first. Equal blocks are not merged,
and a lookup takes the one labelled first. It keeps runs of blocks, never single blocks.
"""

from heapq import heappop, heappush

from simkit.core.state.blocks import BlockRun, Holding
from simkit.core.state.kv.layout import NO_WINDOW, Layout
from simkit.core.state.kv.paged import PagedCache
from simkit.core.state.kv.prefixes import Prefixes
from simkit.core.state.request import RequestState

_Hit = tuple[BlockRun, int, int]


class PrefixCache(PagedCache):
    """`spare` counts the cached blocks that nobody holds. Growth only lowers `free`; where that leaves more
    cached than free, the evictions are owed, and settled before anyone can tell.
    """

    __slots__ = ("_evictable", "_num_pushes", "_num_releases", "_prefixes", "_runs")

    def __init__(self, layout: Layout, num_blocks: int, prefixes: Prefixes) -> None:
        super().__init__(layout, num_blocks)
        self._prefixes = prefixes
        self._runs: dict[object, list[BlockRun]] = {}  # by segment, in order of labelling
        self._evictable: list[tuple[int, int, int, BlockRun]] = []
        self._num_releases = self._num_pushes = 0

    def cached_tokens(self, request: RequestState, pending_blocks: int = 0) -> int:
        hits = self._look_up(request, pending_blocks)
        return hits[-1][2] * self.layout.block_size if hits else 0

    def demand(self, request: RequestState, num_tokens: int) -> int:
        blocks = super().demand(request, num_tokens)
        for run, start, end in self._look_up(request):
            if run.holders:
                blocks -= end - start
        return blocks

    def admit(self, request: RequestState, num_tokens: int) -> bool:
        if not super().admit(request, num_tokens):
            return False
        if request.holding is None:
            return True
        # Look up as before the allocation: the hits are taken first, so it cannot evict them.
        hits = self._look_up(request, -request.blocks)
        request.blocks = super().demand(request, num_tokens)
        request.holding.runs = [(self._take(*hit), hit[2]) for hit in hits]
        self._label(request.holding, num_tokens, with_own=False)
        return True

    def extend(self, request: RequestState, num_tokens: int) -> bool:
        if not PagedCache.extend(self, request, num_tokens):
            return False
        if request.holding is not None:
            self._label(request.holding, num_tokens, with_own=False)
        return True

    def release(self, request: RequestState, num_tokens: int, known_tokens: int) -> None:
        self._settle()
        holding = self._holding(request)
        self._label(holding, known_tokens, with_own=True)
        labelled = holding.runs[-1][1] if holding.runs else 0
        self.free += super().demand(request, num_tokens) - labelled
        self._num_releases += 1
        for run, end in holding.runs:
            self._drop(run)
            while run.end < end and run.tail is not None:
                run = run.tail
                self._drop(run)
        holding.runs = []

    def _holding(self, request: RequestState) -> Holding:
        if request.holding is None:
            size = self.layout.block_size
            shared = [(segment, end // size) for segment, end in self._prefixes.path(request.id)]
            # What follows its hashed tokens is the request's own: it can hit that after an eviction.
            request.holding = Holding([*shared, (request.id, NO_WINDOW)])
        return request.holding

    def _look_up(self, request: RequestState, pending_blocks: int = 0) -> list[_Hit]:
        hits: list[_Hit] = []
        if request.backlog < request.settled_length or (request.holding is None and self._prefixes.is_empty):
            return hits
        self._settle(pending_blocks)
        # The last token is always computed, since it must yield the next.
        limit = (request.settled_length - 1) // self.layout.block_size
        position = 0
        for segment, stop in self._holding(request).path:
            stop = min(stop, limit)
            while position < stop:
                end = stop
                for run in self._runs.get(segment, ()):
                    if run.start <= position < run.end:
                        break
                    if position < run.start < end:
                        end = run.start
                else:
                    return hits
                end = min(end, run.end)
                hits.append((run, position, end))
                position = end
        return hits

    def _take(self, run: BlockRun, start: int, end: int) -> BlockRun:
        while run.end <= start and run.tail is not None:
            run = run.tail
        if run.start < start:
            run = self._split(run, start)
        if end < run.end:
            self._split(run, end)
        if run.holders:
            self.shared += end - start
        else:
            self.spare -= end - start
        run.holders += 1
        return run

    def _split(self, run: BlockRun, position: int) -> BlockRun:
        tail = BlockRun(run.segment, position, run.end, run.holders, run.released)
        tail.tail, run.tail, run.end = run.tail, tail, position
        peers = self._runs[run.segment]
        peers.insert(peers.index(run) + 1, tail)
        if not tail.holders:
            self._queue(tail)
        return tail

    def _label(self, holding: Holding, num_tokens: int, with_own: bool) -> None:
        """Label the full blocks up to here. The request's own segment can wait until it is released."""
        held = holding.runs
        position = held[-1][1] if held else 0
        limit = num_tokens // self.layout.block_size
        for segment, stop in holding.path if with_own else holding.path[:-1]:
            stop = min(stop, limit)
            if position >= stop:
                continue
            peers = self._runs.setdefault(segment, [])
            last = held[-1][0] if held else None
            if (
                last is not None
                and peers
                and last is peers[-1]
                and last.holders == 1
                and last.end == position
            ):
                last.end = stop
                held[-1] = (last, stop)
            else:
                peers.append(BlockRun(segment, position, stop, 1))
                held.append((peers[-1], stop))
            position = stop

    def _drop(self, run: BlockRun) -> None:
        run.holders -= 1
        if run.holders:
            self.shared -= run.end - run.start
        else:
            self.free += run.end - run.start
            self.spare += run.end - run.start
            run.released = self._num_releases
            self._queue(run)

    def _queue(self, run: BlockRun) -> None:
        self._num_pushes += 1
        heappush(self._evictable, (run.released, -run.start, self._num_pushes, run))

    def _settle(self, pending_blocks: int = 0) -> None:
        while (owed := self.spare - self.free + pending_blocks) > 0:
            released, _, _, run = self._evictable[0]
            if not run.holders and run.released == released:
                evicted = min(owed, run.end - run.start)
                run.end -= evicted
                self.spare -= evicted
                if run.start < run.end:
                    return
                peers = self._runs[run.segment]
                peers.remove(run)
                if not peers:
                    del self._runs[run.segment]
            heappop(self._evictable)
