"""What a request holds of a prefix cache."""


class BlockRun:
    """Blocks `start` to `end` of one segment, with the same holders and the same release."""

    __slots__ = ("end", "holders", "released", "segment", "start", "tail")

    def __init__(self, segment: object, start: int, end: int, holders: int, released: int = 0) -> None:
        self.segment = segment
        self.start, self.end = start, end
        self.holders, self.released = holders, released
        self.tail: BlockRun | None = None  # what a split cut off, so that holders of the whole still find it


class Holding:
    """A request's segments with their last blocks, and the runs that it holds with theirs."""

    __slots__ = ("path", "runs")

    def __init__(self, path: list[tuple[object, int]]) -> None:
        self.path = path
        self.runs: list[tuple[BlockRun, int]] = []
