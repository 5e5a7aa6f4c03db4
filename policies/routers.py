"""The built-in routers. Ties go to the lowest replica."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from simkit.core.router import ReplicaState, Router
from simkit.core.state.request import Request


class RoundRobin(Router):
    """Each replica in turn."""

    is_blind = True
    _turn: int = -1

    def choose(self, request: Request, replicas: Sequence[ReplicaState], random: np.random.Generator) -> int:
        self._turn = turn = (self._turn + 1) % len(replicas)
        return turn


class Random(Router):
    """Any replica, with equal chances."""

    is_blind = True

    def choose(self, request: Request, replicas: Sequence[ReplicaState], random: np.random.Generator) -> int:
        return int(random.random() * len(replicas))


class LeastRequests(Router):
    """The replica with the fewest requests, waiting or running."""

    def choose(self, request: Request, replicas: Sequence[ReplicaState], random: np.random.Generator) -> int:
        return _lowest([replica.num_requests for replica in replicas])


class LeastTokens(Router):
    """The replica with the fewest prompt tokens yet to compute plus context held."""

    def choose(self, request: Request, replicas: Sequence[ReplicaState], random: np.random.Generator) -> int:
        return _lowest([replica.num_tokens for replica in replicas])


class PrefixAware(Router):
    """The replica that has most of the prompt cached, weighed against its load."""

    cache_weight: float = Field(
        8.0, ge=0, description="Tokens of load, as least_tokens counts it, that one cached token is worth."
    )
    max_imbalance: int = Field(
        32, ge=0, description="Pass over a replica with this many more requests than the emptiest."
    )

    def choose(self, request: Request, replicas: Sequence[ReplicaState], random: np.random.Generator) -> int:
        most = min(replica.num_requests for replica in replicas) + self.max_imbalance
        return _lowest(
            [
                replica.num_tokens - self.cache_weight * replica.cached_tokens(request)
                if replica.num_requests <= most
                else np.inf
                for replica in replicas
            ]
        )


def _lowest(scores: Sequence[float]) -> int:
    return scores.index(min(scores))
