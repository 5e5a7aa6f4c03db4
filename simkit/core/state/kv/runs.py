"""Blocks that are labelled with their content, kept as runs, never singly.

Empty blocks are used before a cached one is lost. Cached ones go in order of release, tails first. Equal
blocks are not merged, and a lookup takes the one labelled first.
"""

from heapq import heappop, heappush
from typing import Final

from simkit.core.state.blocks import BlockRun, Holding, Path
from simkit.core.state.kv.layout import NO_WINDOW, Layout
from simkit.core.state.kv.paged import PagedCache

Hit = tuple[BlockRun, int, int]

_WINDOWS_FIRST: Final = -NO_WINDOW
"""Sorts before every run of the same release."""


class LabelledCache(PagedCache):
    """`spare` counts the cached blocks that nobody holds. Growth only lowers `free`; where that leaves more
    cached than free, the evictions are owed, and settled before anyone can tell.

    A cached prefix takes room in every layer, since a hit may end anywhere in it. A long context freed its
    windowed layers' blocks as it went, so those are lost before any of the others.
    """

    __slots__ = ("_evictable", "_num_pushes", "_num_releases", "_runs", "_window_growth")

    def __init__(self, layout: Layout, num_blocks: int) -> None:
        super().__init__(layout, num_blocks)
        self._window_growth = layout.short_growth - layout.long_growth
        self._runs: dict[object, list[BlockRun]] = {}  # by segment, in order of labelling
        self._evictable: list[tuple[int, int, int, BlockRun]] = []
        self._num_releases = self._num_pushes = 0

    def _find(self, path: Path, limit: int) -> list[Hit]:
        """The leading blocks that are there, up to `limit`."""
        hits: list[Hit] = []
        position = 0
        for segment, stop in path:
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

    def _usable(self, hits: list[Hit]) -> list[Hit]:
        """A model with a recurrent state can go on only from where one was saved."""
        if not self.layout.state_blocks:
            return hits
        for index in reversed(range(len(hits))):
            run, start, end = hits[index]
            if saved := [position for position in run.checkpoints if start < position <= end]:
                return [*hits[:index], (run, start, saved[-1])]
        return []

    def _held_part(self, holding: Holding, run: BlockRun) -> int:
        """Of each of the run's blocks, what this holder would share with others."""
        has_windows = holding.holds_windows and run.window_holders > 0
        return (self.layout.long_growth if run.holders else 0) + has_windows * self._window_growth

    def _take(self, holding: Holding, hits: list[Hit]) -> None:
        for run, start, end in hits:
            while run.end <= start and run.tail is not None:
                run = run.tail
            if run.start < start:
                run = self._split(run, start)
            if end < run.end:
                self._split(run, end)
            if not run.holders:
                self.spare -= self._cached_size(run)
            self.shared += (end - start) * self._held_part(holding, run)
            self._hold(holding, run)

    def _label(self, holding: Holding, path: Path, limit: int) -> None:
        """Label the blocks up to `limit` that the holder has computed."""
        held = holding.runs
        position = held[-1][1] if held else 0
        for segment, stop in path:
            stop = min(stop, limit)
            if position >= stop:
                continue
            peers = self._runs.setdefault(segment, [])
            if (
                held
                and peers
                and (last := held[-1][0]) is peers[-1]
                and last.holders == 1
                and last.end == position
            ):
                last.end = stop
                held[-1] = (last, stop)
            else:
                peers.append(BlockRun(segment, position, stop))
                self._hold(holding, peers[-1])
            position = stop

    def _save_state(self, holding: Holding, position: int) -> None:
        """On the run that a lookup would find."""
        hits = self._find(holding.path, position)
        if hits and hits[-1][2] == position and position not in (run := hits[-1][0]).checkpoints:
            run.checkpoints = tuple(sorted((*run.checkpoints, position)))
            self.spare += 0 if run.holders else self.layout.state_blocks

    def _drop(self, holding: Holding) -> None:
        """Let go of all the holder's runs."""
        self._num_releases += 1
        for run, end in holding.runs:
            self._let_go(holding, run)
            while run.end < end and run.tail is not None:
                run = run.tail
                self._let_go(holding, run)
        holding.runs = []

    def _settle(self, pending_blocks: int = 0) -> None:
        while (owed := self.spare - self.free + pending_blocks) > 0:
            released, order, _, run = self._evictable[0]
            if run.holders or run.released != released or run.start == run.end:
                heappop(self._evictable)
            elif order == _WINDOWS_FIRST:
                heappop(self._evictable)
                self.spare -= (run.end - run.start) * (run.growth - self.layout.long_growth)
                run.growth = self.layout.long_growth
            elif run.checkpoints and run.checkpoints[-1] == run.end:
                run.checkpoints = run.checkpoints[:-1]
                self.spare -= self.layout.state_blocks
            else:
                self._trim(run, -(-owed // run.growth))

    def _trim(self, run: BlockRun, count: int) -> None:
        count = min(count, run.end - (run.checkpoints[-1] if run.checkpoints else run.start))
        run.end -= count
        self.spare -= count * run.growth
        if run.start == run.end:
            peers = self._runs[run.segment]
            peers.remove(run)
            if not peers:
                del self._runs[run.segment]

    def _hold(self, holding: Holding, run: BlockRun) -> None:
        run.holders += 1
        run.window_holders += holding.holds_windows
        holding.runs.append((run, run.end))

    def _let_go(self, holding: Holding, run: BlockRun) -> None:
        run.holders -= 1
        run.window_holders -= holding.holds_windows
        count, still_held = run.end - run.start, self._held_part(holding, run)
        self.shared -= count * still_held
        self.free += count * (self._growth(holding) - still_held)
        if not run.holders:
            run.growth = self.layout.short_growth
            run.loses_windows_first = 0 < self._growth(holding) < run.growth
            self.spare += self._cached_size(run)
            run.released = self._num_releases
            self._queue(run)

    def _growth(self, holding: Holding) -> int:
        """What a labelled block is to this holder. The windowed layers of a long context are its own."""
        return self.layout.short_growth if holding.holds_windows else self.layout.long_growth

    def _cached_size(self, run: BlockRun) -> int:
        return (run.end - run.start) * run.growth + len(run.checkpoints) * self.layout.state_blocks

    def _split(self, run: BlockRun, position: int) -> BlockRun:
        tail = BlockRun(run.segment, position, run.end)
        tail.holders, tail.window_holders, tail.released = run.holders, run.window_holders, run.released
        tail.growth, tail.loses_windows_first = run.growth, run.loses_windows_first
        tail.tail, run.tail, run.end = run.tail, tail, position
        if run.checkpoints:
            tail.checkpoints = tuple(saved for saved in run.checkpoints if saved > position)
            run.checkpoints = tuple(saved for saved in run.checkpoints if saved <= position)
        peers = self._runs[run.segment]
        peers.insert(peers.index(run) + 1, tail)
        if not tail.holders:
            self._queue(tail)
        return tail

    def _queue(self, run: BlockRun) -> None:
        self._num_pushes += 1
        heappush(self._evictable, (run.released, -run.start, self._num_pushes, run))
        if run.loses_windows_first:
            heappush(self._evictable, (run.released, _WINDOWS_FIRST, self._num_pushes, run))
