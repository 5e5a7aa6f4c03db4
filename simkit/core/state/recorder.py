"""Writes a replica's record."""

from bisect import bisect_left
from struct import Struct
from typing import Any, Final

import numpy as np
from librt.strings import BytesWriter, write_i32_le, write_i64_le
from numpy.typing import NDArray

from simkit.core.compiling import IS_COMPILED
from simkit.core.state.column import Column
from simkit.core.state.kv.paged import PagedCache
from simkit.core.state.plan import Plan
from simkit.core.state.record import (
    CHUNK,
    EVICTED,
    GAIN,
    IDLE,
    LAST_CHUNK,
    MARK,
    NO_TIME,
    ROW,
    STEP,
    TERM,
    Columns,
    Log,
)
from simkit.core.state.stretch import Stretch


def _packer(dtype: np.dtype[np.void]) -> Struct:
    codes = {1: "b", 4: "i", 8: "q"}
    return Struct("<" + "".join(codes[dtype[name].itemsize] for name in dtype.names or ()))


pack_row: Final = _packer(ROW).pack
_pack_mark: Final = _packer(MARK).pack
_pack_term: Final = _packer(TERM).pack
_pack_gain: Final = _packer(GAIN).pack

ROWS_IN_BLOCK = 1 << 14


class Record:
    """Entries are packed as they come. Block by block they move to columns, which take a third as much.

    Compiled code packs an entry fastest field by field, and interpreted code in one call.
    """

    __slots__ = ("_block_end", "_gains", "_log", "_marks", "_num_rows", "_rows", "_terms", "end")

    def __init__(self) -> None:
        self._rows, self._marks = BytesWriter(), BytesWriter()
        self._terms, self._gains = BytesWriter(), BytesWriter()
        self._log = Log(_columns(ROW), _columns(MARK), _columns(TERM), _columns(GAIN))
        self._num_rows, self._block_end = 0, ROWS_IN_BLOCK
        self.end = 0
        """When the last row ends."""

    def add(self, row: bytes, duration: int) -> None:
        """`row` is from `pack_row`."""
        if self._num_rows == self._block_end:
            self._end_block()
        self._rows.write(row)
        self._num_rows += 1
        self.end += duration

    def steps(
        self, plan: Plan, stretch: Stretch, kv: PagedCache, finished: int, waiting: int, running: int
    ) -> None:
        """A row of steps that have run."""
        if self._num_rows == self._block_end:
            self._end_block()
        self._num_rows += 1
        self.end += (
            stretch.first if stretch.num_steps == 1 else stretch.end(stretch.num_steps) - stretch.start
        )
        if IS_COMPILED:
            rows = self._rows
            _write_longs(rows, stretch.first, stretch.growth, stretch.host, plan.kv_tokens)
            _write_longs(rows, plan.window_tokens, kv.free, kv.shared, kv.spare)
            _write_ints(rows, stretch.num_steps, plan.decode_seqs, plan.short_seqs)
            _write_ints(rows, finished, waiting, running)
            _write_ints(rows, stretch.condition, STEP, plan.stop)
        else:
            self._rows.write(pack_row(
                stretch.first, stretch.growth, stretch.host, plan.kv_tokens,
                plan.window_tokens, kv.free, kv.shared, kv.spare,
                stretch.num_steps, plan.decode_seqs, plan.short_seqs,
                finished, waiting, running,
                stretch.condition, STEP, plan.stop,
            ))  # fmt: skip

    def halt(self, kind: int, duration: int, stop: int, kv: tuple[int, int, int]) -> None:
        """Time in which no step runs. `kv` is the cache's free, shared and spare blocks."""
        self.add(pack_row(duration, 0, 0, 0, 0, *kv, 1, 0, 0, 0, 0, 0, 0, kind, stop), duration)

    def mark(
        self, id: int, phase: int, context: int = 0, reserved: int = 0, tokens: int = 0, since: int = NO_TIME
    ) -> None:
        """The request is in this phase from the next row on."""
        if IS_COMPILED:
            _write_ints(self._marks, id, phase, self._num_rows)
            _write_ints(self._marks, context, reserved, tokens)
            write_i64_le(self._marks, since)
        else:
            self._marks.write(_pack_mark(id, phase, self._num_rows, context, reserved, tokens, since))

    def term(self, term: int, amount: int, back: int = 0) -> None:
        """A part of the next row, or of the one `back` before it, over all its steps."""
        self._terms.write(_pack_term(self._num_rows - back, term, amount))

    def gain(self, id: int, tokens: int) -> None:
        self._gains.write(_pack_gain(id, tokens))

    def strike_token(self, id: int) -> None:
        """The last row, a single step, gave this request no token after all. Its marks since then go."""
        last_row = self._num_rows - 1
        recent = self._take_marks(last_row)
        recent = recent[(recent["id"] != id) | (recent["row"] == last_row)]
        is_chunk = (recent["id"] == id) & (recent["phase"] == LAST_CHUNK)
        recent["phase"][is_chunk] = CHUNK
        if not is_chunk.any():
            # Its decode filled a slot in vain, and its wait began with that step.
            row = _pop(self._rows, ROW).copy()
            row["finished_seqs"] += 1
            self._rows.write(row.tobytes())
            evicted = np.frombuffer(_pack_mark(id, EVICTED, last_row, 0, 0, 0, NO_TIME), MARK)
            recent = np.insert(recent, bisect_left(recent["row"], self._num_rows), evicted)
        self._marks.write(recent.tobytes())

    def close(self) -> Log:
        """Hand the log over. It ends in an empty row, so that every mark points at a row with a start."""
        self.halt(IDLE, 0, 0, (0, 0, 0))
        self._end_block()
        return self._log

    def _end_block(self) -> None:
        """The next row's marks stay, for `strike_token`."""
        recent = self._take_marks(self._num_rows)
        writers = self._rows, self._marks, self._terms, self._gains
        for columns, writer, dtype in zip(self._log, writers, (ROW, MARK, TERM, GAIN), strict=True):
            if len(writer):
                block = np.frombuffer(writer.getvalue(), dtype)
                for name, column in columns.items():
                    column.extend(_field(block, name))
                writer.truncate(0)
        self._marks.write(recent.tobytes())
        self._block_end += ROWS_IN_BLOCK

    def _take_marks(self, first_row: int) -> NDArray[np.void]:
        """Remove those from this row on."""
        taken: list[bytes] = []
        while len(self._marks):
            mark = _pop(self._marks, MARK)
            if mark["row"][0] < first_row:
                self._marks.write(mark.tobytes())
                break
            taken.append(mark.tobytes())
        return np.frombuffer(b"".join(reversed(taken)), MARK)


def _columns(dtype: np.dtype[np.void]) -> Columns:
    # A fleet has many records, so even a short one is coded.
    types = {name: dtype[name] for name in dtype.names or ()}
    if "since" in types:
        types["is_prompted"] = np.dtype(np.int8)
    return {name: Column(own, plain_up_to=ROWS_IN_BLOCK) for name, own in types.items()}


def _field(block: NDArray[np.void], name: str) -> NDArray[Any]:
    """Few marks have a `since`, and times are wide, so only theirs are kept."""
    if name not in ("since", "is_prompted"):
        return block[name]
    is_prompted = block["since"] != NO_TIME
    return np.asarray(block["since"][is_prompted] if name == "since" else is_prompted)


def _write_ints(writer: BytesWriter, a: int, b: int, c: int) -> None:
    write_i32_le(writer, a)
    write_i32_le(writer, b)
    write_i32_le(writer, c)


def _write_longs(writer: BytesWriter, a: int, b: int, c: int, d: int) -> None:
    write_i64_le(writer, a)
    write_i64_le(writer, b)
    write_i64_le(writer, c)
    write_i64_le(writer, d)


def _pop(writer: BytesWriter, dtype: np.dtype[np.void]) -> NDArray[np.void]:
    start = len(writer) - dtype.itemsize
    entry = bytes([writer[start + offset] for offset in range(dtype.itemsize)])
    writer.truncate(start)
    return np.frombuffer(entry, dtype)
