"""SGLang's `new_token_ratio`: the share of their output limits that running requests are expected to use."""

_START = 0.7
_FLOOR_FACTOR = 0.14
_DECAY_STEPS = 600


class NewTokenRatio:
    """A function of the decode index, so it needs no call for the steps that are leapt."""

    __slots__ = ("_decay", "_floor", "_since", "_value", "start")

    def __init__(self, conservativeness: float) -> None:
        self.start = self._value = min(_START * conservativeness, 1.0)
        self._floor = self.start * _FLOOR_FACTOR
        self._decay = (self.start - self._floor) / _DECAY_STEPS
        self._since = 0

    def at(self, decode_index: int) -> float:
        if decode_index <= self._since:
            return self._value
        ratio = self._value - self._decay * (decode_index - self._since)
        return ratio if ratio > self._floor else self._floor

    def set(self, value: float, decode_index: int) -> None:
        self._value, self._since = value, decode_index

    def skip_step(self) -> None:
        """This step's decodes do not lower it."""
        self._since += 1
