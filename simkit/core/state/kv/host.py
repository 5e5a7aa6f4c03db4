"""Host memory that keeps prefixes after the GPU has lost them."""

from collections.abc import Sequence

from simkit.core.clock import to_ps
from simkit.core.state.blocks import Holding, Path
from simkit.core.state.kv.layout import Layout
from simkit.core.state.kv.runs import LabelledCache


class HostCache(LabelledCache):
    """Whatever a request releases is written through, at no cost. The least recently used goes first."""

    __slots__ = ("_link_free_at", "_token_s")

    def __init__(self, layout: Layout, num_blocks: int, token_s: float) -> None:
        super().__init__(layout, num_blocks)
        self._token_s, self._link_free_at = token_s, 0

    def load(self, now: int, found_tokens: int, num_tokens: int) -> int:
        """When the rest of a prefix will be on the GPU. Loads take the link in turn."""
        tokens = self.layout.live_tokens(num_tokens - found_tokens)
        self._link_free_at = max(self._link_free_at, now) + to_ps(tokens * self._token_s)
        return self._link_free_at

    def hit(self, path: Path, limit: int) -> int:
        """How many leading blocks could be loaded."""
        hits = self._usable(self._find(path, limit))
        return hits[-1][2] if hits else 0

    def store(self, path: Path, limit: int, checkpoints: Sequence[int]) -> None:
        holding = Holding(path, holds_windows=True)
        self._take(holding, self._find(path, limit))
        self._label(holding, path, limit)
        for position in checkpoints:
            self._save_state(holding, position)
        self._drop(holding)
        self.free = self.num_blocks  # nobody holds anything here
        self._settle()
