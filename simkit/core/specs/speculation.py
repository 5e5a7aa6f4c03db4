"""Speculative decoding: who drafts, how many tokens, and how often they are accepted."""

from dataclasses import dataclass
from typing import Literal

from simkit.core.specs.model import Model

Method = Literal["ngram", "eagle", "mtp", "draft_model"]


@dataclass(frozen=True)
class Speculation:
    method: Method
    accepted_shares: tuple[float, ...]
    """For each draft in turn, the share of verifications that accept it."""
    drafter: Model | None = None
    """None if drafting runs no model, or the experiment names none."""
    notes: tuple[str, ...] = ()

    @property
    def num_drafts(self) -> int:
        return len(self.accepted_shares)

    @property
    def lookahead_tokens(self) -> int:
        """KV that every grant holds beyond its own tokens, for the drafter to write."""
        return 0 if self.method == "ngram" else self.num_drafts

    @property
    def reads_next_token(self) -> bool:
        """Whether the drafter's KV of a token depends on the token after it."""
        return self.method in ("eagle", "mtp")
