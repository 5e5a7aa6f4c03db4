"""A paged KV cache. Blocks are alike, so it is enough to count them."""

from collections.abc import Hashable
from typing import Final

from simkit.core.state.kv.layout import Layout
from simkit.core.state.request import RequestState

BOUNDLESS_POOL: Final = 2**60


class PagedCache:
    """Token counts here are a request's whole context. A request holds at least its reservation."""

    __slots__ = ("free", "layout", "num_blocks", "shared", "spare")

    def __init__(self, layout: Layout, num_blocks: int) -> None:
        self.layout = layout
        self.num_blocks = self.free = num_blocks
        self.shared = 0  # holds on a block beyond its first
        self.spare = 0  # free blocks that are cached, or stranded between ranges

    def reservation(self, request: RequestState) -> int:
        """Tokens that this cache sets aside for the request at admission, whatever the policy."""
        return 0

    def prefix(self, request: RequestState, num_tokens: int) -> Hashable:
        """What identifies the request's first tokens, if others can reuse them. Else None."""
        return None

    def cached_tokens(self, request: RequestState, pending_blocks: int = 0) -> int:
        """Leading tokens that a waiting request would find, once `pending_blocks` more are taken."""
        return 0

    def offloaded_tokens(self, request: RequestState) -> int:
        """Leading tokens that host memory has."""
        return 0

    def demand(self, request: RequestState, num_tokens: int) -> int:
        """Free blocks that admitting the request with this context would take."""
        least = request.held_ahead or request.reserved
        return self.layout.blocks_for(num_tokens if num_tokens > least else least)

    def fits(self, request: RequestState, num_tokens: int, keep_free: int) -> bool:
        return self.demand(request, num_tokens) + keep_free <= self.free

    def room_for(self, num_tokens: int) -> int:
        """How many reservations of this size fit."""
        return self.free // self.layout.blocks_for(num_tokens)

    def allocate(self, blocks: int) -> bool:
        """Take blocks for decodes, whose cohort knows who holds them. False, with none taken, if short."""
        if blocks > self.free:
            return False
        self.free -= blocks
        return True

    def admit(self, request: RequestState, num_tokens: int) -> bool:
        blocks = self.demand(request, num_tokens)
        if blocks > self.free:
            return False
        self.free -= blocks
        request.blocks = blocks
        return True

    def extend(self, request: RequestState, num_tokens: int) -> bool:
        """Grow a request whose prompt is being computed."""
        more = self.layout.blocks_for(request.held_ahead or num_tokens) - request.blocks
        if more > 0:
            if more > self.free:
                return False
            self.free -= more
            request.blocks += more
        return True

    def release(self, request: RequestState, num_tokens: int, known_tokens: int) -> None:
        """Free the request's blocks. Its first `known_tokens` tokens may stay cached."""
        self.free += self.demand(request, num_tokens)
