"""What a scheduler tells and asks the world outside its replica."""

from typing import Protocol

from simkit.core.state.request import RequestState


class Outside(Protocol):
    """Under async scheduling, times lie ahead of the clock."""

    def reject(self, request: RequestState, reason: str, time: int) -> None: ...

    def finish(self, request: RequestState, time: int) -> bool:
        """The request's last token on this replica is out. True if a decode replica will fetch its KV."""

    def pause(self, request: RequestState, until: int) -> None:
        """Have the request resumed at this time."""

    def transfer(self, request: RequestState) -> None:
        """Fetch the request's KV from its prefill replica, then have it resumed."""

    def is_draining(self, replica: int) -> bool:
        """Whether no request can come before one of this replica's ends."""
