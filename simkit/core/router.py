"""The protocol of a router."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Protocol

import numpy as np

from simkit.core.options import Options
from simkit.core.state.request import Request


class ReplicaState(Protocol):
    """A replica as it is at this instant, also in the middle of a leap. Reading changes nothing."""

    @property
    def num_requests(self) -> int:
        """Requests routed to it that have not left."""

    @property
    def num_tokens(self) -> int:
        """Prompt tokens yet to compute, plus the context held."""

    def cached_tokens(self, request: Request) -> int:
        """Leading tokens of the request that its prefix cache holds."""


class Router(Options):
    """Sends each request to a replica. Its fields are its options.

    Each pool gets its own copy, so state may live in attributes that start with an underscore.
    """

    is_blind: ClassVar[bool] = False
    """True if `choose` never reads a replica's state, which lets a trace be dealt out in advance."""

    @abstractmethod
    def choose(self, request: Request, replicas: Sequence[ReplicaState], random: np.random.Generator) -> int:
        """The position in `replicas` of the one that gets the request."""
