"""The radix tree, as a policy sees it."""

from collections.abc import Iterable, Mapping

from simkit.core.state.kv.radix import RadixCache
from simkit.core.state.request import Request, state_of


class RadixView:
    """The policy says when tokens enter the tree and what counts as a use, since both decide later hits."""

    __slots__ = ("_cache", "is_private")

    is_private: bool
    """Whether the workload has no shared prefixes, so that a request can only hit its own tokens."""

    def __init__(self, cache: RadixCache) -> None:
        self._cache, self.is_private = cache, cache.is_private

    @property
    def spare_blocks(self) -> int:
        """Of the free blocks, those that are cached."""
        return self._cache.spare

    def match(self, request: Request, num_tokens: int) -> int:
        """How many of a waiting request's first tokens the tree has. They count as just used."""
        return self._cache.match(state_of(request), num_tokens)

    def publish(self, computed: Mapping[Request, int]) -> None:
        """Enter this many of each running request's tokens, and all of those that have finished since."""
        entries = []
        for request, num_tokens in computed.items():
            if request.is_running:
                entries.append((state_of(request), min(num_tokens, request.computed_tokens)))
        self._cache.publish(entries)

    def set_order(self, places: Mapping[int, int]) -> None:
        """Requests that enter together do so in this order, by id."""
        self._cache.order = places

    def evict(self, blocks: int) -> None:
        """Evict whole leaves, least recently used first, until this many blocks are empty."""
        self._cache.evict(blocks)

    def held_by_earlier(self, requests: Iterable[Request]) -> list[int]:
        """For each, its tokens in the tree that one before it holds too."""
        return self._cache.held_by_earlier(map(state_of, requests))
