"""A contiguous KV cache: one range per request, first fit, never moved."""

from bisect import bisect_left

from simkit.core.state.kv.layout import Layout
from simkit.core.state.kv.paged import PagedCache
from simkit.core.state.request import RequestState


class ContiguousCache(PagedCache):
    """Its blocks are single tokens. Free space can be there and still be too scattered to use."""

    __slots__ = ("_holes", "_least", "_starts")

    def __init__(self, layout: Layout, num_blocks: int, least_reservation: int) -> None:
        super().__init__(layout, num_blocks)
        self._least = least_reservation
        self._holes = [(0, num_blocks)]  # (start, size), in address order
        self._starts: dict[int, int] = {}

    def reservation(self, request: RequestState) -> int:
        return max(self._least, request.prompt_tokens + request.max_tokens)

    def fits(self, request: RequestState, num_tokens: int, keep_free: int) -> bool:
        size = self.demand(request, num_tokens)
        return size + keep_free <= self.free and any(size <= hole for _, hole in self._holes)

    def room_for(self, num_tokens: int) -> int:
        size = self.layout.blocks_for(max(num_tokens, self._least))
        return sum(hole // size for _, hole in self._holes)

    def admit(self, request: RequestState, num_tokens: int) -> bool:
        size = self.demand(request, num_tokens)
        for index, (start, hole) in enumerate(self._holes):
            if size <= hole:
                self._holes[index : index + 1] = [(start + size, hole - size)] if size < hole else []
                self._starts[request.id] = start
                request.blocks = size
                self._count(-size)
                return True
        return False

    def release(self, request: RequestState, num_tokens: int, known_tokens: int) -> None:
        holes = self._holes
        start = self._starts.pop(request.id)
        end = start + request.blocks
        first = last = bisect_left(holes, (start, 0))
        if last < len(holes) and holes[last][0] == end:
            end += holes[last][1]
            last += 1
        if first and sum(holes[first - 1]) == start:
            first -= 1
            start = holes[first][0]
        holes[first:last] = [(start, end - start)]
        self._count(request.blocks)

    def _count(self, freed: int) -> None:
        self.free += freed
        self.spare = self.free - max((hole for _, hole in self._holes), default=0)
