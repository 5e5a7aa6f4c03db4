"""What a scheduler decided for the next step."""

from collections.abc import Sequence
from typing import Final

from mypy_extensions import mypyc_attr

from simkit.core.state.request import Request, RequestState

STOP_REASONS: Final = ("", "window", "busy", "seats", "budget", "kv")
"""Why admission stopped, by code."""
NOT_STOPPED: Final = 0
WINDOW: Final = 1
BUSY: Final = 2
SEATS: Final = 3
BUDGET: Final = 4
KV: Final = 5

Chunk = tuple[RequestState, int, int]
"""A request, the tokens to compute, and the context before them. Both counts include padding."""


@mypyc_attr(acyclic=True)
class Plan:
    """A value: once `Scheduler.plan` has returned it, nobody changes it."""

    __slots__ = (
        "chunks", "decode_seqs", "draft_tokens", "is_overlapped", "is_withheld", "kv_tokens", "later", "now",
        "num_steps", "num_tokens", "preempted", "short_seqs", "stop", "swapped_tokens", "until",
        "window_tokens",
    )  # fmt: skip

    def __init__(self, now: int, is_overlapped: bool, until: int) -> None:
        self.now = now
        self.is_overlapped = is_overlapped  # made while an earlier step runs
        self.until = until  # when the next plan is due at the latest
        self.chunks: list[Chunk] = []
        self.num_tokens = 0  # chunks and decodes together; 0 if there is nothing to run
        self.decode_seqs = 0
        self.kv_tokens = 0  # context that the decodes read
        self.window_tokens = 0  # the same, capped at the sliding window
        self.short_seqs = 0  # decodes still within the window
        self.draft_tokens = 0  # among `num_tokens`
        self.preempted: Sequence[Request] = ()
        self.swapped_tokens = 0  # to copy to or from the host first
        self.stop = NOT_STOPPED
        self.is_withheld = False  # the next plan's victims lose this step's tokens
        self.num_steps = 1  # how often it may run, if no news comes
        self.later: Sequence[list[int]] = ()  # under speculation, each step's `kv_tokens` and `window_tokens`
