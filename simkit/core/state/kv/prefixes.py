"""Which requests have which leading tokens in common."""

from collections.abc import Hashable, Sequence

from simkit.core.workload import Workload


class Segment:
    """Content first seen in one request. Later requests follow it for a while, then branch off."""

    __slots__ = ("branches", "hash_ids")

    def __init__(self, hash_ids: Sequence[int]) -> None:
        self.hash_ids = hash_ids
        self.branches: dict[tuple[int, int], Segment] = {}


Path = list[tuple[Segment, int]]
"""A request's segments, each with the token at which the request leaves it."""


class Prefixes:
    """A tree over the workload's hash ids, grown as requests arrive and shared by all replicas."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._root = Segment(())
        self.is_empty = workload.hash_ids is None

    def path(self, id: int) -> Path:
        workload = self._workload
        hash_ids = None if workload.hash_ids is None else workload.hash_ids[id]
        if hash_ids is None:
            return []
        hashed = self._hashed_tokens(id)
        count = min(len(hash_ids), -(-hashed // workload.hash_block_size))
        path, segment, depth = [], self._root, 0
        while depth < count:
            key = (depth, hash_ids[depth])
            branch = segment.branches.get(key)
            if branch is None:
                branch = segment.branches[key] = Segment(hash_ids)
                depth = count
            else:
                theirs, common = branch.hash_ids, min(count, len(branch.hash_ids))
                while depth < common and theirs[depth] == hash_ids[depth]:
                    depth += 1
            segment = branch
            path.append((segment, min(depth * workload.hash_block_size, hashed)))
        return path

    def identify(self, id: int, num_tokens: int) -> Hashable:
        """A key for the request's first tokens; None if they reach into what is its own."""
        workload = self._workload
        hash_ids = None if workload.hash_ids is None else workload.hash_ids[id]
        if hash_ids is None or num_tokens > self._hashed_tokens(id):
            return None
        count = -(-num_tokens // workload.hash_block_size)
        return (num_tokens, *hash_ids[:count]) if count <= len(hash_ids) else None

    def _hashed_tokens(self, id: int) -> int:
        workload = self._workload
        return int((workload.prompt_tokens if workload.hashed_tokens is None else workload.hashed_tokens)[id])
