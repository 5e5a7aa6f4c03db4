"""How many blocks a context takes."""

from dataclasses import dataclass
from math import gcd
from typing import Final

from simkit.core.specs.cache import CacheShape

NO_WINDOW: Final = 2**30 - 1


@dataclass(frozen=True, slots=True)
class Layout:
    """If all layers keep every token, a block holds `block_size` tokens for all of them.

    Otherwise a block serves one group of layers, as in vLLM's hybrid cache. Each `block_size` tokens then
    take `short_growth` blocks within the window, and `long_growth` beyond it. A state takes `state_blocks`.
    """

    block_size: int
    window: int = NO_WINDOW
    short_growth: int = 1
    long_growth: int = 1
    state_blocks: int = 0
    state_tokens: float = 0.0
    """The state without padding, in tokens of all layers."""

    @classmethod
    def of(cls, shape: CacheShape, window: int | None, block_size: int) -> "Layout":
        """`block_size` is the shape's, or 1."""
        unit = gcd(shape.full_bytes, shape.window_bytes, shape.state_bytes)
        return cls(
            block_size,
            window or NO_WINDOW,
            shape.block_bytes // unit,
            shape.full_bytes // unit,
            shape.state_bytes // unit * (shape.block_size // block_size),
            shape.state_copy_bytes * shape.block_size / shape.block_bytes,
        )

    def blocks_for(self, num_tokens: int) -> int:
        if num_tokens <= self.window:
            return -(-num_tokens // self.block_size) * self.short_growth + self.state_blocks
        count, in_window = -(-num_tokens // self.block_size), -(-self.window // self.block_size)
        return in_window * self.short_growth + (count - in_window) * self.long_growth + self.state_blocks

    def longest_within(self, blocks: int) -> int:
        """The longest context that this many blocks hold."""
        if (beyond := blocks - self.blocks_for(self.window)) < 0:
            return max(blocks - self.state_blocks, 0) // self.short_growth * self.block_size
        if not self.long_growth:
            return NO_WINDOW
        return min(
            (-(-self.window // self.block_size) + beyond // self.long_growth) * self.block_size, NO_WINDOW
        )

    def live_tokens(self, num_tokens: int) -> float:
        """A context's KV and state, in tokens of all layers: what a copy moves."""
        beyond = max(num_tokens - self.window, 0)
        return num_tokens - beyond * (1 - self.long_growth / self.short_growth) + self.state_tokens

    @property
    def tokens_per_block(self) -> float:
        """One block, in tokens of all layers."""
        return self.block_size / self.short_growth
