"""One replica's log: rows of time, and marks where a request changes phase.

Rows are contiguous from time 0, so a row's start is the sum of the durations before it. A mark takes
effect at the start of its row, and holds until the request's next mark.
"""

from bisect import bisect_left
from struct import Struct
from typing import Final, NamedTuple

import numpy as np
from numpy.typing import NDArray

# What a row's time went to: steps, or a halt.
STEP: Final = 0
IDLE: Final = 1
SWAP: Final = 2
STALL: Final = 3
CLIENT_PAUSE: Final = 4
TOOL_PAUSE: Final = 5
OTHER_RANKS: Final = 6  # they step or swap, and this rank has nothing to run
BUBBLE: Final = 7  # the first stage is free, while later ones work

# A request's phases, in the order of `PHASES` in the tables. GONE stays last.
QUEUED: Final = 0
CHUNK: Final = 1
LAST_CHUNK: Final = 2  # the one that yields a token
DECODE: Final = 3
SKIPPED: Final = 4
HELD: Final = 5
EVICTED: Final = 6
SLOW_CLIENT: Final = 7
TOOL_CALL: Final = 8
HANDOFF: Final = 9
QUEUED_DECODE: Final = 10
TRANSFER: Final = 11
KV_LOAD: Final = 12
GONE: Final = 13

# The terms of a step's time that most steps lack.
HOST_BOUND: Final = 0  # under async scheduling, the GPU waits for the plan
SLOWDOWN: Final = 1  # what faults add
UNMODELLED: Final = 2  # under real execution, measured less predicted
VERIFYING: Final = 3  # what drafts add to the target's pass
DRAFTING: Final = 4
RANK_WAIT: Final = 5  # for the slowest rank's attention
OTHERS_EXPERTS: Final = 6  # what other ranks' tokens add to the experts and the all-to-all
EXPERTS_ON_PROMPTS: Final = 7  # the part of that which prompts take
LATER_STAGES: Final = 8  # the part of the step's time that follows its row
STAGE_WAIT: Final = 9  # between stages, after its row

# Counts that are kept as terms too.
DRAFTS: Final = 10
ACCEPTED: Final = 11
UNDRAFTED: Final = 12  # decodes that verified nothing
SLOWEST_RANK: Final = 13  # counted from 1
COHORT: Final = 14  # which of a pipeline's cohorts the row's decodes are

NO_TIME: Final = -1

ROW: Final = np.dtype(
    [
        ("first", "<i8"),  # the first step's time
        ("growth", "<i8"),  # how much longer each step is than the one before
        ("host", "<i8"),  # of each step's time, the host's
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

MARK: Final = np.dtype(
    [
        ("id", "<i4"),
        ("phase", "<i4"),
        ("row", "<i4"),
        ("context", "<i4"),  # tokens whose KV it holds, padding included
        ("reserved", "<i4"),
        ("tokens", "<i4"),  # of a chunk, padding included; of a decode, its cohort's index
        ("since", "<i8"),  # when the outside event behind the mark happened
    ]
)

TERM: Final = np.dtype([("row", "<i4"), ("term", "i1"), ("amount", "<i8")])

GAIN: Final = np.dtype([("id", "<i4"), ("tokens", "<i4")])
"""Under speculation, one for each DECODE mark: the tokens that the request gained during it."""


def _packer(dtype: np.dtype[np.void]) -> Struct:
    codes = {1: "b", 2: "h", 4: "i", 8: "q"}
    return Struct("<" + "".join(codes[dtype[name].itemsize] for name in dtype.names or ()))


pack_row: Final = _packer(ROW).pack
_pack_mark: Final = _packer(MARK).pack
_pack_term: Final = _packer(TERM).pack
_pack_gain: Final = _packer(GAIN).pack


class Log(NamedTuple):
    """A finished `Record`, as read-only arrays."""

    rows: NDArray[np.void]
    marks: NDArray[np.void]
    terms: NDArray[np.void]
    gains: NDArray[np.void]


class Record:
    """Packed bytes, because a million requests leave several million rows."""

    __slots__ = ("_gains", "_marks", "_num_rows", "_rows", "_terms", "end")

    def __init__(self) -> None:
        self._rows, self._marks, self._terms, self._gains = bytearray(), bytearray(), bytearray(), bytearray()
        self._num_rows = 0
        self.end = 0
        """When the last row ends."""

    def mark(
        self, id: int, phase: int, context: int = 0, reserved: int = 0, tokens: int = 0, since: int = NO_TIME
    ) -> None:
        """The request is in this phase from the next row on."""
        self._marks += _pack_mark(id, phase, self._num_rows, context, reserved, tokens, since)

    def strike_token(self, id: int) -> None:
        """The last row, a single step, gave this request no token after all. Its marks since then go."""
        marks, last_row = np.frombuffer(self._marks, MARK), self._num_rows - 1
        first = bisect_left(marks["row"], last_row)
        recent = marks[first:].copy()
        del marks  # a buffer that is viewed cannot be resized
        recent = recent[(recent["id"] != id) | (recent["row"] == last_row)]
        is_chunk = (recent["id"] == id) & (recent["phase"] == LAST_CHUNK)
        recent["phase"][is_chunk] = CHUNK
        if not is_chunk.any():
            # Its decode filled a slot in vain, and its wait began with that step.
            np.frombuffer(self._rows, ROW)["finished_seqs"][-1] += 1
            evicted = np.frombuffer(_pack_mark(id, EVICTED, last_row, 0, 0, 0, NO_TIME), MARK)
            recent = np.insert(recent, bisect_left(recent["row"], self._num_rows), evicted)
        self._marks[first * MARK.itemsize :] = recent.tobytes()

    def term(self, term: int, amount: int, back: int = 0) -> None:
        """A part of the next row, or of the one `back` before it, over all its steps."""
        self._terms += _pack_term(self._num_rows - back, term, amount)

    def gain(self, id: int, tokens: int) -> None:
        self._gains += _pack_gain(id, tokens)

    def add(self, row: bytes, duration: int) -> None:
        self._rows += row
        self._num_rows += 1
        self.end += duration

    def halt(self, kind: int, duration: int, stop: int, kv: tuple[int, int, int]) -> None:
        """Time in which no step runs. `kv` is the cache's free, shared and spare blocks."""
        self.add(pack_row(duration, 0, 0, 0, 0, *kv, 1, 0, 0, 0, 0, 0, 0, kind, stop), duration)

    def close(self) -> Log:
        """Hand the log over. It ends in an empty row, so that every mark points at a row with a start."""
        self.halt(IDLE, 0, 0, (0, 0, 0))
        parts = ((self._rows, ROW), (self._marks, MARK), (self._terms, TERM), (self._gains, GAIN))
        self._rows, self._marks, self._terms, self._gains = bytearray(), bytearray(), bytearray(), bytearray()
        return Log(*(np.frombuffer(memoryview(data).toreadonly(), dtype) for data, dtype in parts))
