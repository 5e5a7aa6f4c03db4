"""The decoding requests under speculation. Each gains its own number of tokens, so they are arrays."""

from operator import attrgetter
from typing import Final, NamedTuple

import numpy as np

from simkit.core.specs.speculation import Speculation
from simkit.core.state.acceptance import Acceptance
from simkit.core.state.cohort import Cohort
from simkit.core.state.kv.paged import PagedCache
from simkit.core.state.recorder import Record
from simkit.core.state.request import RequestState
from simkit.core.workload import Ints

LONGEST_LEAP: Final = 24
"""Looking further ahead would mostly be wasted: an arrival or a finish comes first."""
_NEVER_DUE: Final = 2**40


class Members(NamedTuple):
    """One entry for each member."""

    length: Ints
    before: Ints  # its length without the step in flight
    hoped: Ints  # its length if the step in flight accepts every draft
    held: Ints  # the context that it has blocks for. None is given back when drafts are rejected
    most: Ints  # the most that it may ever hold
    drafts: Ints  # granted in this step
    draw: Ints  # where its next verification is in `Acceptance.gains`
    due: Ints  # the length at which it needs attention
    seat: Ints


class Ahead(NamedTuple):
    """A leap, step by step. Entry n is the state after n steps."""

    lengths: Ints
    held: Ints
    kv_tokens: list[int]
    window_tokens: list[int]
    blocks: list[int]


class SpeculativeCohort(Cohort):
    """A step is granted in two moves: `ask` says what blocks it needs, and `give` grants it."""

    def __init__(
        self,
        kv: PagedCache,
        record: Record,
        speculation: Speculation,
        acceptance: Acceptance,
        max_len: int,
        is_async: bool,
    ) -> None:
        super().__init__(kv.layout)
        self.num_drafts, self.lookahead = speculation.num_drafts, speculation.lookahead_tokens
        self.is_even = False  # every member has been granted all its drafts
        self._record = record
        self.epoch = 0  # steps of any kind so far
        self.acceptance, self._max_len, self._is_async = acceptance, max_len, is_async
        self._most = min(max_len, kv.layout.longest_within(kv.num_blocks))
        self._requests: list[RequestState] = []
        self._table = np.zeros((len(Members._fields), 16), np.int64)
        self._views: dict[int, Members] = {}
        self._resize(0)
        self._blocks = 0  # that the members hold, without their states
        self._longest = 0  # no member hopes for more
        self._due_now: list[RequestState] = []
        self._asked: tuple[Ints | int, Ints, int] = (0, self._members.held, 0)
        self._steps = np.arange(-1, LONGEST_LEAP)[:, None]

    def most_held(self, request: RequestState) -> int:
        """A request that has reserved all it can come to need holds no more for its drafts."""
        return (
            request.reserved
            if request.reserved >= request.prompt_tokens + request.max_tokens - 1
            else self._most
        )

    # Members.

    def join(self, request: RequestState) -> None:
        length, due = request.settled_length, request.final_length
        draw = self.acceptance.first[request.id] + request.num_verified
        if request.is_done:
            self.num_finished += 1
            due, draw = _NEVER_DUE, 0
        elif request.pauses is not None:
            due = min(due, request.pauses.next_check + request.prompt_tokens)
        if request.stepped != self.epoch:
            request.gained = request.rejected = 0
        held, hoped = max(request.held_ahead, request.reserved, length - 1), length + request.rejected

        request.cohort, request.slot, request.joined = self, self.size, self.epoch
        self._requests.append(request)
        self._resize(self.size + 1)
        most, before = self.most_held(request), length - request.gained
        self._table[:, request.slot] = length, before, hoped, held, most, 0, draw, due, request.seat
        self._longest = max(self._longest, hoped)
        self._count(length, held, 1)
        self._carried -= length

    def leave(self, request: RequestState) -> None:
        length, before, hoped, held, _, _, draw, _, _ = self._table[:, request.slot].tolist()
        last = self._requests.pop()
        if last is not request:
            self._table[:, request.slot] = self._table[:, last.slot]
            self._requests[request.slot], last.slot = last, request.slot
        self._resize(self.size - 1)
        self._count(length, held, -1)
        if request.is_done:
            self.num_finished -= 1
        else:
            length = min(length, request.final_length)
            request.num_verified = draw - self.acceptance.first[request.id]
            self._record.gain(request.id, length - request.settled_length)
        self._carried += length
        request.cohort, request.settled_length, request.held_ahead = None, length, held
        request.gained, request.rejected, request.stepped = length - before, hoped - length, self.epoch

    def length_of(self, request: RequestState) -> int:
        return int(self._members.length[request.slot])

    def in_flight(self, request: RequestState) -> int:
        """The member's tokens from the last step."""
        return self.length_of(request) - int(self._members.before[request.slot])

    def drafts_of(self, request: RequestState) -> int:
        return int(self._members.drafts[request.slot])

    # Granting. An overlapped plan cannot know which drafts the step in flight accepts, and counts on all.

    def ask(self, room: int, is_overlapped: bool) -> int:
        """Blocks for every member's token, and for up to `room` drafts in order of admission."""
        members, drafts = self._members, self.num_drafts
        base = members.hoped if is_overlapped else members.length
        offered: Ints | int = drafts
        if self.size * drafts > room or not self._is_below_limit(drafts + 1):
            offered = np.clip(self._max_len - 1 - base, 0, drafts)
            order = members.seat.argsort()
            wanted = offered[order]
            offered[order] = np.clip(room - wanted.cumsum() + wanted, 0, wanted)
        held = np.maximum(np.minimum(base + (offered + self.lookahead), members.most), members.held)
        self._asked = offered, held, int(self._blocks_for(held))
        return self._asked[2] - self._blocks

    def give(self) -> int:
        """Grant what was last asked. Returns the drafts."""
        offered, self._members.held[:], self._blocks = self._asked
        self._members.drafts[:] = offered
        self.is_even = isinstance(offered, int)
        return self.size * offered if isinstance(offered, int) else int(offered.sum())

    def ask_one(self, request: RequestState, room: int, is_overlapped: bool) -> tuple[int, int, int]:
        """A member's drafts, the context that it would then hold, and the blocks that this takes."""
        length, _, hoped, held, most, *_ = self._table[:, request.slot].tolist()
        base = hoped if is_overlapped else length
        drafts = max(min(self.num_drafts, room, self._max_len - 1 - base), 0)
        reach = max(min(base + drafts + self.lookahead, most), held)
        return drafts, reach, self._layout.blocks_for(reach) - self._layout.blocks_for(held)

    def give_one(self, request: RequestState, drafts: int, held: int, blocks: int) -> None:
        self._members.drafts[request.slot], self._members.held[request.slot] = drafts, held
        self._blocks += blocks
        self.is_even = False

    # Running.

    def num_undrafted(self) -> int:
        """Members that are finished, or verify no draft in this step."""
        if self.is_even:
            return self.num_finished
        return int(np.count_nonzero((self._members.drafts == 0) | (self._members.due == _NEVER_DUE)))

    def advance(self, num_steps: int) -> bool:
        length, before, hoped, held, _, drafts, draw, due, _ = self._members
        self.clock += num_steps
        self.epoch += num_steps
        if num_steps > 1:
            length[:], held[:] = self.ahead.lengths[num_steps - 1], self.ahead.held[num_steps - 2]
            self._blocks += self.later_demand(num_steps)
            draw += num_steps - 1
        if self.is_even:
            gains = self.acceptance.gains.take(draw)
            draw += 1
        else:
            gains = self.acceptance.cut(draw, drafts)
            draw += drafts > 0
        if self._is_async:
            before[:], hoped[:] = length, length + drafts + 1
        length += gains
        self.kv_tokens = sum(length.tolist())
        if self._has_window:
            self.window_tokens = int(np.minimum(length, self._layout.window).sum())

        self._longest += num_steps * (self.num_drafts + 1)
        is_due = length >= due
        if self._is_async and not self._is_below_limit(0):
            is_due |= hoped >= self._max_len
        if slots := is_due.nonzero()[0].tolist():
            self._due_now = sorted(
                (self._requests[slot] for slot in slots), key=attrgetter("seat"), reverse=True
            )
        return bool(slots)

    def sit_out(self) -> None:
        """A step without decodes has run, so none is in flight."""
        self.epoch += 1
        self._members.before[:] = self._members.hoped[:] = self._members.length

    def next_due(self) -> RequestState | None:
        if not self._due_now:
            return None
        self.leave(request := self._due_now.pop())
        return request

    # Leaping.

    def steps_within(self, blocks: int, steps: int) -> int:
        members, most_gain = self._members, self.num_drafts + 1
        steps = min(steps, LONGEST_LEAP)
        if not self._is_below_limit((steps + 1) * most_gain):
            steps = min(steps, (self._max_len - 1 - self._longest) // most_gain - 1)
        if steps < 2 or not self.is_even:
            return 1
        lengths = self.acceptance.gains.take(members.draw + self._steps[: steps + 1]).astype(np.int64)
        lengths[0] = members.length
        lengths.cumsum(0, out=lengths)
        if (steps := 1 + int(np.count_nonzero((lengths[1:steps] < members.due).all(1)))) < 2:
            return 1
        base = lengths[: steps - 1] + most_gain if self._is_async else lengths[1:steps]
        held = np.maximum(np.minimum(base + (self.num_drafts + self.lookahead), members.most), members.held)
        later = [0, *(self._blocks_for(held) - self._blocks).tolist()]
        in_window = np.minimum(lengths, self._layout.window).sum(1).tolist() if self._has_window else []
        self.ahead = Ahead(lengths, held, lengths.sum(1).tolist(), in_window or [0] * len(lengths), later)
        return steps if later[-1] <= blocks else max(sum(need <= blocks for need in later), 1)

    def later_demand(self, steps: int) -> int:
        return self.ahead.blocks[steps - 1] if steps > 1 else 0

    def gain_in(self, steps: int) -> int:
        return self.ahead.kv_tokens[steps] - self.kv_tokens

    def _is_below_limit(self, margin: int) -> bool:
        """Whether every member is more than this far from `max_model_len`."""
        if self._longest + margin >= self._max_len:
            self._longest = int(np.maximum(self._members.hoped, self._members.length).max(initial=0))
        return self._longest + margin < self._max_len

    def _blocks_for(self, contexts: Ints) -> Ints:
        """Summed over the members."""
        layout = self._layout
        counts = (contexts + (layout.block_size - 1)) // layout.block_size
        blocks: Ints = np.add.reduce(counts, -1) * layout.long_growth
        if layout.short_growth != layout.long_growth:
            in_window = np.minimum(counts, -(-layout.window // layout.block_size))
            blocks += in_window.sum(-1) * (layout.short_growth - layout.long_growth)
        return blocks

    def _count(self, length: int, held: int, sign: int) -> None:
        self.kv_tokens += sign * length
        self._blocks += sign * (self._layout.blocks_for(held) - self._layout.state_blocks)
        if self._has_window:
            self.window_tokens += sign * min(length, self._layout.window)

    def _resize(self, size: int) -> None:
        if size > self._table.shape[1]:
            self._table, self._views = np.hstack([self._table, self._table]), {}
        if size not in self._views:
            self._views[size] = Members(*self._table[:, :size])
        self.size, self._members = size, self._views[size]
