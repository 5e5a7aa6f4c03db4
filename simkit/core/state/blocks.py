"""What a request holds of a prefix cache."""

Path = list[tuple[object, int]]
"""A context's segments, each with the block at which the context leaves it."""


class BlockRun:
    """Blocks `start` to `end` of one segment, with the same holders and the same release."""

    __slots__ = (
        "checkpoints", "end", "growth", "holders", "loses_windows_first", "released", "segment", "start",
        "tail", "window_holders",
    )  # fmt: skip

    def __init__(self, segment: object, start: int, end: int) -> None:
        self.segment = segment
        self.start, self.end = start, end
        self.holders = self.released = 0
        self.window_holders = 0  # those that hold its windowed layers too
        self.growth = 0  # what each block takes of the pool while nobody holds it
        self.loses_windows_first = False
        self.checkpoints: tuple[int, ...] = ()  # the ends of blocks at which a recurrent state was saved
        self.tail: BlockRun | None = None  # what a split cut off, so that holders of the whole still find it


class Holding:
    """The runs that a request holds, each with its last block."""

    __slots__ = ("checkpoints", "fork", "holds_windows", "path", "runs")

    def __init__(self, path: Path, holds_windows: bool) -> None:
        self.path = path
        self.holds_windows = holds_windows  # it never outgrows the window, so it can share those layers too
        self.runs: list[tuple[BlockRun, int]] = []
        self.checkpoints: list[int] = []
        self.fork = 0  # where it leaves the cached blocks, whether or not a state was saved there
