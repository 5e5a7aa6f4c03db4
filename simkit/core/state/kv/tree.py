"""SGLang's radix tree, in pages: nodes that split where sequences part, and leaves that are evicted whole."""

from heapq import heappop, heappush, heapreplace

Content = list[tuple[object, int]]
"""A sequence's segments, each with the page at which it leaves them. The last one never ends."""


class Node:
    """Pages `start` to `end` of its content. The root is its own parent."""

    __slots__ = ("children", "content", "end", "is_queued", "locks", "parent", "start", "time")

    def __init__(self, parent: "Node | None", content: Content, end: int, time: int) -> None:
        self.parent: Node = parent or self
        self.content = content
        self.start: int = 0 if parent is None else parent.end
        self.end: int = end
        self.time = time  # of its last use
        self.children: dict[object, Node] = {}  # by the segment of their first page
        self.locks = 0  # requests that end here, and children that are locked
        self.is_queued = False


class RadixTree:
    __slots__ = ("_clock", "_leaves", "root")

    def __init__(self) -> None:
        self.root = Node(None, [], 0, 0)
        self.root.locks = 1
        self._clock = 0
        self._leaves: list[tuple[int, Node]] = []  # a heap; entries are checked when they reach its top

    def find(self, content: Content, limit: int) -> tuple[Node, int]:
        """The last node on the content's path and the pages matched, which may end inside that node."""
        node, index = self.root, 0
        while node.end < limit:
            while content[index][1] <= node.end:
                index += 1
            child = node.children.get(content[index][0])
            if child is None:
                break
            matched = limit if child.content is content else _common(child.content, content, index, limit)
            if matched < child.end:
                return child, matched
            node = child
        return node, node.end

    def use(self, content: Content, limit: int) -> Node:
        """As `find`, but the path counts as used. A node that matches in part is split, and both parts do."""
        node, matched = self.find(content, limit)
        if matched < node.end:
            node.time = self._clock = self._clock + 1
            node = self._split(node, matched)
        above = node
        while above.end:
            above.time = self._clock = self._clock + 1
            above = above.parent
        return node

    def add(self, parent: Node, content: Content, end: int) -> Node:
        self._clock += 1
        node = parent.children[_segment_at(content, parent.end)] = Node(parent, content, end, self._clock)
        return node

    def lock(self, node: Node) -> int:
        """Keep the node's path from eviction. Returns the pages that were not locked before."""
        end = node.end
        while not node.locks:
            node.locks = 1
            node = node.parent
        node.locks += 1
        return end - node.end

    def unlock(self, node: Node) -> int:
        """Returns the pages that are no longer locked."""
        end = node.end
        node.locks -= 1
        self.offer(node)
        while not node.locks:
            node = node.parent
            node.locks -= 1
        return end - node.end

    def offer(self, node: Node) -> None:
        """Let the node be evicted, if it is a leaf that nobody locks."""
        if not (node.locks or node.children or node.is_queued):
            node.is_queued = True
            heappush(self._leaves, (node.time, node))

    def evict(self, wanted: int) -> int:
        """Drop leaves, least recently used first, until this many pages are gone. Returns how many are."""
        leaves, evicted = self._leaves, 0
        while evicted < wanted and leaves:
            time, node = leaves[0]
            if time != node.time:
                heapreplace(leaves, (node.time, node))
                continue
            heappop(leaves)
            node.is_queued = False
            if not (node.locks or node.children):
                del node.parent.children[_segment_at(node.content, node.start)]
                evicted += node.end - node.start
                self.offer(node.parent)
        return evicted

    def _split(self, node: Node, position: int) -> Node:
        top = self.add(node.parent, node.content, position)
        top.children[_segment_at(node.content, position)] = node
        top.locks = min(node.locks, 1)
        node.parent, node.start = top, position
        return top


def _segment_at(content: Content, page: int) -> object:
    for segment, end in content:
        if page < end:
            return segment
    raise AssertionError("a sequence's last segment never ends")


def _common(one: Content, other: Content, index: int, limit: int) -> int:
    """The leading pages that two sequences share, up to `limit`. Their segments agree up to this index."""
    while True:
        end, other_end = one[index][1], other[index][1]
        if end != other_end or end >= limit:
            return min(end, other_end, limit)
        index += 1
        if one[index][0] != other[index][0]:
            return end
