"""A step's sequences, as the index tensors that kernels read."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

KEYS_BUCKET = 256
"""Kernels are told the longest context rounded up to this, so that one CUDA graph serves many steps."""


class Span(NamedTuple):
    """One sequence's part in a step. Its KV fills consecutive rows of the cache."""

    start: int
    """The row of its first token."""
    context: int
    num_tokens: int

    @property
    def num_keys(self) -> int:
        return self.context + self.num_tokens

    def within(self, window: int | None) -> "Span":
        """The span without the keys that a sliding window hides from all its tokens."""
        hidden = 0 if window is None else max(0, self.context + 1 - window)
        return Span(self.start + hidden, self.context - hidden, self.num_tokens)


@dataclass(frozen=True)
class Group:
    """The sequences of one attention call: a step's chunks, or its decodes."""

    spans: Sequence[Span]
    window: int | None
    """Set only if a mask is needed: a decode's span already ends at its window."""
    num_tokens: int
    max_queries: int
    max_keys: int
    query_starts: Tensor
    key_starts: Tensor
    """Both hold one entry more than there are sequences, as variable-length kernels expect."""
    key_lengths: Tensor


class Batch:
    """Chunks first, then decodes. All indices reach the device in one copy, and are views of `indices`."""

    def __init__(
        self,
        chunks: Sequence[Span],
        decodes: Sequence[Span],
        tokens: Sequence[int],
        windows: Sequence[int | None],
        device: torch.device,
    ) -> None:
        """`windows` holds each sliding window that some layer has, and None for layers that have none."""
        spans = [*chunks, *decodes]
        parts = [
            (window, [span.within(window) for span in part])
            for window in windows
            for part in (chunks, decodes)
            if part
        ]
        columns = [
            tokens,
            [position for span in spans for position in range(span.context, span.num_keys)],
            [span.start + position for span in spans for position in range(span.context, span.num_keys)],
            [end - 1 for end in accumulate(span.num_tokens for span in spans)],
            *(column for _, part in parts for column in _group_columns(part)),
        ]
        values = [value for column in columns for value in column]
        self.indices = torch.tensor(values, dtype=torch.int32).to(device)
        views = iter(self.indices.split_with_sizes([len(column) for column in columns]))
        self.tokens, self.positions, self.rows, self.last_tokens = (next(views) for _ in range(4))
        self.groups: dict[int | None, list[Group]] = {window: [] for window in windows}
        for window, part in parts:
            self.groups[window].append(_group(part, window, next(views), next(views), next(views)))

    @property
    def shape(self) -> tuple[tuple[int, ...], ...]:
        """Batches of one shape launch the same GPU kernels, and differ only in `indices`."""
        return tuple(
            (len(group.spans), group.num_tokens, group.max_queries, group.max_keys)
            for groups in self.groups.values()
            for group in groups
        )


def _group_columns(spans: Sequence[Span]) -> list[list[int]]:
    return [
        list(accumulate((span.num_tokens for span in spans), initial=0)),
        [*(span.start for span in spans), spans[-1].start + spans[-1].num_keys],
        [span.num_keys for span in spans],
    ]


def _group(spans: Sequence[Span], window: int | None, *columns: Tensor) -> Group:
    max_queries = max(span.num_tokens for span in spans)
    max_keys = -(-max(span.num_keys for span in spans) // KEYS_BUCKET) * KEYS_BUCKET
    num_tokens = sum(span.num_tokens for span in spans)
    return Group(spans, window if max_queries > 1 else None, num_tokens, max_queries, max_keys, *columns)
