"""A paged KV cache that reuses prefixes, by SGLang's rules.

Pages enter the tree only after they are computed, and a request then frees its copies of what the tree had.
A finished request leaves its tokens in the tree. An evicted one loses all that had not entered it.
"""

from collections.abc import Hashable, Iterable, Mapping
from typing import Final

from simkit.core.state.kv.layout import Layout
from simkit.core.state.kv.paged import PagedCache
from simkit.core.state.kv.prefixes import Prefixes
from simkit.core.state.kv.tree import Content, Node, RadixTree
from simkit.core.state.request import RequestState

_ENDLESS: Final = 2**30


class _Holder:
    """What a request holds of the tree: the path to one node."""

    __slots__ = ("content", "has_left", "node", "preemptions")

    def __init__(self, content: Content, node: Node) -> None:
        self.content, self.node, self.preemptions = content, node, 0
        self.has_left = False


class RadixCache(PagedCache):
    """`free` counts the tree's unlocked pages too, and `spare` only those. A block is a page."""

    __slots__ = ("_finished", "_holders", "_page", "_prefixes", "_tree", "is_private", "order")

    def __init__(self, layout: Layout, num_blocks: int, prefixes: Prefixes) -> None:
        super().__init__(layout, num_blocks)
        self.is_private = prefixes.is_empty
        """Whether a request can only ever hit its own tokens."""
        self.order: Mapping[int, int] = {}
        """Places in the batch, by id. A step's results enter the tree in that order."""
        self._prefixes, self._page = prefixes, layout.block_size
        self._tree = RadixTree()
        self._holders: dict[int, _Holder] = {}
        self._finished: list[tuple[RequestState, int]] = []  # yet to enter the tree, with their tokens

    def prefix(self, request: RequestState, num_tokens: int) -> Hashable:
        return self._prefixes.identify(request.id, num_tokens)

    def cached_tokens(self, request: RequestState, pending_blocks: int = 0) -> int:
        return self._find(request)[1] * self._page if self._may_hit(request) else 0

    def demand(self, request: RequestState, num_tokens: int) -> int:
        blocks = PagedCache.demand(self, request, num_tokens)
        if self._may_hit(request):
            node, matched = self._find(request)
            while not node.locks:
                node = node.parent
            blocks -= min(node.end, matched)
        return blocks

    def allocate(self, blocks: int) -> bool:
        """SGLang evicts before it tests, so a refusal empties the tree of all that is unlocked."""
        if blocks > self.free - self.spare:
            self.evict(blocks)
        if blocks > self.free:
            return False
        self.free -= blocks
        return True

    def admit(self, request: RequestState, num_tokens: int) -> bool:
        """Evicts nothing yet: a step's later prompts can still hit all that its first one could."""
        if self.demand(request, num_tokens) > self.free:
            return False
        holder = self._holder(request)
        holder.preemptions = request.preemptions
        if self._may_hit(request):
            self._hold(holder, self._tree.use(holder.content, (request.settled_length - 1) // self._page))
        request.blocks = PagedCache.demand(self, request, num_tokens)
        self.free -= request.blocks - holder.node.end
        return True

    def release(self, request: RequestState, num_tokens: int, known_tokens: int) -> None:
        holder = self._holders[request.id]
        self.free += PagedCache.demand(self, request, num_tokens) - holder.node.end
        self._hold(holder, self._tree.root)
        if request.is_done and request.preemptions == holder.preemptions:
            holder.has_left = True
            self._finished.append((request, min(num_tokens, request.final_length)))
        else:
            del self._holders[request.id]
        if self.free == self.num_blocks:  # no plan may follow
            self.publish([])

    def match(self, request: RequestState, num_tokens: int) -> int:
        """How many of a waiting request's first tokens the tree has. They count as used."""
        if not self._may_hit(request):
            return 0
        return self._tree.use(self._holder(request).content, num_tokens // self._page).end * self._page

    def publish(self, computed: list[tuple[RequestState, int]]) -> None:
        """These running requests' first tokens enter the tree, and so do those of the finished."""
        if self._finished:
            computed, self._finished = computed + self._finished, []
        if len(computed) > 1:
            computed.sort(key=lambda entry: self.order.get(entry[0].id, 0))
        for request, num_tokens in computed:
            holder, pages = self._holders[request.id], num_tokens // self._page
            node = self._insert(request, holder.content, pages)
            if holder.has_left:
                del self._holders[request.id]
                self._tree.offer(node)
            else:
                self.free += pages - holder.node.end
                self._hold(holder, node)

    def evict(self, blocks: int) -> None:
        """Evict until this many blocks are empty, or nothing more can go."""
        if (wanted := blocks - self.free + self.spare) > 0:
            self.spare -= self._tree.evict(wanted)

    def held_by_earlier(self, requests: Iterable[RequestState]) -> list[int]:
        """For each, the tokens on its path that one before it holds too. A waiting request's is its hit."""
        seen, counts = {self._tree.root}, []
        for request in requests:
            node = self._holders[request.id].node if request.is_running else self._hit(request)
            while node not in seen:
                seen.add(node)
                node = node.parent
            counts.append(node.end * self._page)
        return counts

    def _insert(self, request: RequestState, content: Content, pages: int) -> Node:
        tree, prompt_pages = self._tree, request.prompt_tokens // self._page
        node = tree.use(content, pages)
        known = node.end
        if known < pages:
            self.spare += pages - known
            node = tree.add(node, content, pages)
        if known != prompt_pages < pages:
            tree.use(content, prompt_pages)  # the output becomes a node of its own
        return node

    def _hold(self, holder: _Holder, node: Node) -> None:
        old, locked = holder.node, 0
        if node.end:
            locked += self._tree.lock(node)
        if old.end:
            locked -= self._tree.unlock(old)
        holder.node = node
        self.free -= locked
        self.spare -= locked
        self.shared += node.end - old.end - locked

    def _holder(self, request: RequestState) -> _Holder:
        holder = self._holders.get(request.id)
        if holder is None:
            content: Content = []
            for segment, end in () if self.is_private else self._prefixes.path(request.id):
                if end // self._page > (content[-1][1] if content else 0):
                    content.append((segment, end // self._page))
            content.append((request.id, _ENDLESS))
            holder = self._holders[request.id] = _Holder(content, self._tree.root)
        return holder

    def _may_hit(self, request: RequestState) -> bool:
        if self._finished:
            self.publish([])
        if self.is_private and request.id not in self._tree.root.children:
            return False
        return request.backlog == request.settled_length

    def _find(self, request: RequestState) -> tuple[Node, int]:
        # The last token is always computed, since it must yield the next.
        return self._tree.find(self._holder(request).content, (request.settled_length - 1) // self._page)

    def _hit(self, request: RequestState) -> Node:
        return self._find(request)[0] if self._may_hit(request) else self._tree.root
