"""What a policy asks to be told. Leaps skip none of these moments."""

from collections.abc import Callable

from simkit.core.state.request import Request

Callback = Callable[[Request], object]


class Callbacks:
    """Each is None if the policy does not define it."""

    def __init__(self) -> None:
        self.on_arrival: Callback | None = None
        self.on_admit: Callback | None = None
        self.on_preempt: Callback | None = None
        self.on_leave: Callback | None = None
