"""The requests of a run, as columns. Every policy faces the same ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]


@dataclass(frozen=True)
class Workload:
    """One entry per request in each column. A request's id is its position."""

    arrival_s: Floats
    """Sorted and not negative. Only nominal for a request that must wait for another to end."""
    prompt_tokens: Ints
    output_tokens: Ints
    max_tokens: Ints
    """The limit that the client sends. The engine cuts it to the context, and the output to it."""
    max_tokens_rule: Literal["given", "exact", "context", "longest"] = "given"

    priority: Ints | None = None
    """Smaller goes first."""
    deadline_ms: Floats | None = None
    """The latency budget, counted from arrival; NaN for none."""
    timeout_s: Floats | None = None
    """The client gives up this long after sending; NaN for never."""
    session_id: Ints | None = None
    """Equal for requests of one session; -1 for none."""
    class_index: Ints | None = None
    class_names: tuple[str, ...] = ()
    extra: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    """The user's own columns, as Python objects; None for an empty cell."""

    hash_ids: Sequence[Sequence[int] | None] | None = None
    """One id per `hash_block_size` tokens. Requests share a prefix as far as their ids agree."""
    hash_block_size: int = 0
    hashed_tokens: Ints | None = None
    """Leading tokens that `hash_ids` name. Default: the prompt. More makes the reply reusable too."""

    accepted: Sequence[Sequence[int] | None] | None = None
    """Under speculation, the drafts accepted at each verification, in place of draws. A list repeats."""

    concurrency: int | None = None
    """A closed loop: this many clients send the requests in id order, each when its last one ends."""
    max_concurrency: int | None = None
    """In an open loop, the most requests in flight. The rest are sent later, in the order they fell due."""
    class_max_concurrency: Mapping[int, int] = field(default_factory=dict)
    """The same for single classes, by index."""
    follows: Ints | None = None
    """The earlier request whose end this one waits for, or -1. In a closed loop, it takes its client."""
    think_s: Floats | None = None
    """The pause before sending a request that waited for another to end."""

    notes: tuple[str, ...] = ()
    """Sentences for the user: rows skipped, defaults taken, credit."""

    def __len__(self) -> int:
        return len(self.arrival_s)

    @property
    def is_capped(self) -> bool:
        return bool(self.max_concurrency or self.class_max_concurrency)

    def class_of(self, id: int) -> str | None:
        return None if self.class_index is None else self.class_names[self.class_index[id]]

    def extra_of(self, id: int) -> dict[str, Any]:
        return {name: column[id] for name, column in self.extra.items()}
