"""One replica's log: rows of time, and marks where a request changes phase.

Rows are contiguous from time 0, so a row's start is the sum of the durations before it. A mark takes
effect at the start of its row, and holds until the request's next mark.
"""

from typing import Final, NamedTuple

import numpy as np

from simkit.core.state.column import Column

MAX_MARKED_TOKENS: Final = 2**31 - 1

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
        ("condition", "<i4"),  # which slowdowns were in force
        ("kind", "<i4"),
        ("stop", "<i4"),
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


Columns = dict[str, Column]


class Log(NamedTuple):
    """A finished record's lists, field by field."""

    rows: Columns
    marks: Columns
    terms: Columns
    gains: Columns
