"""How many blocks a context takes."""

from dataclasses import dataclass
from math import gcd

from simkit.core.specs.model import Model

NO_WINDOW = 2**30 - 1


@dataclass(frozen=True, slots=True)
class Layout:
    """Without a sliding window, a block holds `block_size` tokens for all layers.

    With one, the layers form equal groups and a block serves one group, as in vLLM's hybrid cache. A context
    takes `short_growth` blocks per `block_size` tokens within the window, and `long_growth` beyond it.
    """

    block_size: int
    window: int = NO_WINDOW
    short_growth: int = 1
    long_growth: int = 1

    @classmethod
    def of(cls, model: Model | None, block_size: int, frees_windows: bool = True) -> "Layout":
        if model is None or model.attention_window is None:
            return cls(block_size)
        if not frees_windows or model.sliding_window is None:
            return cls(block_size, model.attention_window)
        num_full = model.num_kv_layers - model.num_window_layers
        group = gcd(num_full, model.num_window_layers)
        return cls(block_size, model.sliding_window, model.num_kv_layers // group, num_full // group)

    def blocks_for(self, num_tokens: int) -> int:
        if num_tokens <= self.window:
            return -(-num_tokens // self.block_size) * self.short_growth
        count, in_window = -(-num_tokens // self.block_size), -(-self.window // self.block_size)
        return in_window * self.short_growth + (count - in_window) * self.long_growth

    def live_tokens(self, num_tokens: int) -> float:
        """A context's KV, in tokens of all layers."""
        beyond = max(num_tokens - self.window, 0)
        return num_tokens - beyond * (1 - self.long_growth / self.short_growth)

    @property
    def tokens_per_block(self) -> float:
        """One block, in tokens of all layers."""
        return self.block_size / self.short_growth
