"""One replica's log: rows of time, and marks where a request changes phase.

Rows are contiguous from time 0, so a row's start is the sum of the durations before it. A mark takes
effect at the start of its row, and holds until the request's next mark.
"""

from struct import Struct

import numpy as np

# What a row's time went to.
STEP, IDLE, SWAP, STALL, CLIENT_PAUSE, TOOL_PAUSE = range(6)

STOP_REASONS = ("", "window", "busy", "seats", "budget", "kv")
NOT_STOPPED, WINDOW, BUSY, SEATS, BUDGET, KV = range(6)

# A request's phases. The last chunk is the one that yields a token.
(
    QUEUED, CHUNK, LAST_CHUNK, DECODE, SKIPPED, HELD, EVICTED, SLOW_CLIENT, TOOL_CALL, HANDOFF, QUEUED_DECODE,
    TRANSFER, GONE,
) = range(13)  # fmt: skip

NO_TIME = -1

ROW = np.dtype(
    [
        ("first", "<i8"),  # the first step's time
        ("growth", "<i8"),  # how much longer each step is than the one before
        ("kv_tokens", "<i8"),  # context that the first step's decodes read
        ("window_tokens", "<i8"),  # the same, capped at the sliding window
        ("kv_free", "<i8"),  # blocks, in the last step
        ("kv_shared", "<i8"),  # holds on a block beyond its first
        ("kv_spare", "<i8"),  # free blocks that are cached, or stranded between ranges
        ("num_steps", "<i4"),
        ("decode_seqs", "<i4"),
        ("short_seqs", "<i4"),  # decodes still within the window
        ("finished_seqs", "<i4"),
        ("waiting", "<i4"),
        ("running", "<i4"),
        ("condition", "<i2"),  # which slowdowns were in force
        ("kind", "i1"),
        ("stop", "i1"),
    ]
)

MARK = np.dtype(
    [
        ("id", "<i4"),
        ("phase", "<i4"),
        ("row", "<i4"),
        ("context", "<i4"),  # tokens whose KV it holds, padding included
        ("reserved", "<i4"),
        ("tokens", "<i4"),  # of a chunk, padding included
        ("since", "<i8"),  # when the outside event behind the mark happened
    ]
)


def _packer(dtype: np.dtype[np.void]) -> Struct:
    return Struct(
        "<" + "".join({1: "b", 2: "h", 4: "i", 8: "q"}[dtype[name].itemsize] for name in dtype.names or ())
    )


pack_row = _packer(ROW).pack
pack_mark = _packer(MARK).pack


class Record:
    """Packed bytes, because a million requests leave several million rows."""

    __slots__ = ("end", "marks", "num_rows", "rows")

    def __init__(self) -> None:
        self.rows = bytearray()
        self.marks = bytearray()
        self.num_rows = 0
        self.end = 0

    def mark(self, id: int, phase: int, context: int = 0, reserved: int = 0, since: int = NO_TIME) -> None:
        """The request is in this phase from the next row on."""
        self.marks += pack_mark(id, phase, self.num_rows, context, reserved, 0, since)

    def pause(self, kind: int, duration: int, stop: int, kv: tuple[int, int, int] = (0, 0, 0)) -> None:
        """Time in which no step runs. `kv` is the cache's free, shared and spare blocks."""
        self.rows += pack_row(duration, 0, 0, 0, *kv, 1, 0, 0, 0, 0, 0, 0, kind, stop)
        self.num_rows += 1
        self.end += duration
