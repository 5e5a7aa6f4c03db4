"""A paged KV cache that reuses prefixes, by vLLM's rules.

Full blocks are labelled with their content when the step that fills them is planned. A recurrent state is
saved at the last full block of each chunk and of the reply, and where a prompt forks from one that is cached.
"""

from collections.abc import Hashable

from simkit.core.state.blocks import Holding
from simkit.core.state.kv.host import HostCache
from simkit.core.state.kv.layout import NO_WINDOW, Layout
from simkit.core.state.kv.paged import PagedCache
from simkit.core.state.kv.prefixes import Prefixes
from simkit.core.state.kv.runs import Hit, LabelledCache
from simkit.core.state.request import RequestState


class PrefixCache(LabelledCache):
    """`peek` is how many tokens past a block count towards its content: EAGLE's drafter reads one."""

    __slots__ = ("_peek", "_prefixes", "host")

    def __init__(
        self,
        layout: Layout,
        num_blocks: int,
        prefixes: Prefixes,
        peek: int = 0,
        host: HostCache | None = None,
    ) -> None:
        super().__init__(layout, num_blocks)
        self._prefixes, self._peek, self.host = prefixes, peek, host

    def prefix(self, request: RequestState, num_tokens: int) -> Hashable:
        return self._prefixes.identify(request.id, num_tokens)

    def cached_tokens(self, request: RequestState, pending_blocks: int = 0) -> int:
        hits = self._usable(self._look_up(request, pending_blocks))
        return hits[-1][2] * self.layout.block_size if hits else 0

    def offloaded_tokens(self, request: RequestState) -> int:
        if self.host is None:
            return 0
        return self.host.hit(self._holding(request).path, self._limit(request)) * self.layout.block_size

    def demand(self, request: RequestState, num_tokens: int) -> int:
        blocks = PagedCache.demand(self, request, num_tokens)
        for run, start, end in self._usable(self._look_up(request)):
            blocks -= (end - start) * self._held_part(self._holding(request), run)
        return blocks

    def admit(self, request: RequestState, num_tokens: int) -> bool:
        if not PagedCache.admit(self, request, num_tokens):
            return False
        if (holding := request.holding) is not None:
            # Look up as before the allocation: the hits are taken first, so it cannot evict them.
            hits = self._look_up(request, -request.blocks)
            request.blocks = PagedCache.demand(self, request, num_tokens)
            holding.fork = hits[-1][2] if hits else 0
            self._take(holding, self._usable(hits))
            self._publish(holding, num_tokens, with_own=False)
        return True

    def extend(self, request: RequestState, num_tokens: int) -> bool:
        if not PagedCache.extend(self, request, num_tokens):
            return False
        if request.holding is not None:
            self._publish(request.holding, num_tokens, with_own=False)
        return True

    def release(self, request: RequestState, num_tokens: int, known_tokens: int) -> None:
        self._settle()
        holding = self._holding(request)
        self._publish(holding, known_tokens, with_own=True)
        labelled = holding.runs[-1][1] if holding.runs else 0
        self.free += PagedCache.demand(self, request, num_tokens) - labelled * self._growth(holding)
        self._drop(holding)
        if self.host is not None:
            self.host.store(holding.path, labelled, holding.checkpoints)

    def _holding(self, request: RequestState) -> Holding:
        if request.holding is None:
            size = self.layout.block_size
            shared = [
                (segment, (end - self._peek) // size) for segment, end in self._prefixes.path(request.id)
            ]
            # What follows its hashed tokens is the request's own: it can hit that after an eviction.
            path = [*shared, (request.id, NO_WINDOW)]
            request.holding = Holding(path, request.final_length <= self.layout.window)
        return request.holding

    def _look_up(self, request: RequestState, pending_blocks: int = 0) -> list[Hit]:
        if request.backlog < request.settled_length or (request.holding is None and self._prefixes.is_empty):
            return []
        self._settle(pending_blocks)
        return self._find(self._holding(request).path, self._limit(request))

    def _limit(self, request: RequestState) -> int:
        """The last token is always computed, since it must yield the next."""
        return (request.settled_length - 1) // self.layout.block_size

    def _publish(self, holding: Holding, num_tokens: int, with_own: bool) -> None:
        """The request's own segment can wait until it is released."""
        limit = num_tokens // self.layout.block_size
        self._label(holding, holding.path if with_own else holding.path[:-1], limit)
        if self.layout.state_blocks:
            self._settle()
            for position in (min(holding.fork, limit), limit):
                self._save_state(holding, position)
                holding.checkpoints.append(position)
