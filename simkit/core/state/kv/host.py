"""Host memory that keeps prefixes after the GPU has lost them."""

from collections.abc import Sequence

from simkit.core.state.blocks import Holding, Path
from simkit.core.state.kv.runs import LabelledCache


class HostCache(LabelledCache):
    """Whatever a request releases is written through, at no cost. The least recently used goes first."""

    __slots__ = ()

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
