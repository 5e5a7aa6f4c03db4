"""Chooses a pool's replica for each request, showing the router every replica as it is at that instant."""

import copy
from collections.abc import Sequence
from operator import index as as_index

import numpy as np
import simpy

from simkit.core.engine.replica import Replica
from simkit.core.engine.request import Request
from simkit.core.errors import PolicyError
from simkit.core.router import Router


class View:
    """A `ReplicaState`. In mid-leap the books are behind, by a number of steps that has a closed form."""

    __slots__ = ("_books", "_env", "_leapt", "_leapt_from", "_leapt_until", "_stretch")

    def __init__(self, env: simpy.Environment, replica: Replica) -> None:
        self._env, self._books, self._stretch = env, replica.books, replica.stretch
        self._leapt = self._leapt_from = self._leapt_until = -1

    @property
    def num_requests(self) -> int:
        return self._books.num_requests

    @property
    def num_tokens(self) -> int:
        stretch = self._stretch
        if stretch.num_steps < 2:
            return self._books.num_tokens
        # Large fleets ask many times within one step.
        if self._leapt_from != stretch.start or self._env.now >= self._leapt_until:
            planned = stretch.planned_before(int(self._env.now) + 1)
            self._leapt = (planned - 1) * self._books.cohort.size
            self._leapt_from, self._leapt_until = stretch.start, stretch.end(planned - stretch.lag)
        return self._books.num_tokens + self._leapt

    def cached_tokens(self, request: Request) -> int:
        stretch, books = self._stretch, self._books
        planned = stretch.planned_before(int(self._env.now)) if stretch.num_steps > 1 else 1
        return books.kv.cached_tokens(request, books.cohort.later_demand(planned))


class Routing:
    def __init__(
        self,
        env: simpy.Environment,
        replicas: Sequence[Replica],
        router: Router | None,
        session_affinity: bool,
        random: np.random.Generator,
    ) -> None:
        self.replicas = replicas
        self._router = copy.deepcopy(router) if len(replicas) > 1 else None
        if self._router is None and len(replicas) > 1:
            raise ValueError("a pool of several replicas needs a router")
        self._views = [View(env, replica) for replica in replicas]
        self._homes: dict[int, Replica] | None = {} if session_affinity else None
        self._random = random

    @property
    def is_blind(self) -> bool:
        return self._router is None or self._router.is_blind

    def choose(self, request: Request) -> Replica:
        if self._router is None:
            return self.replicas[0]
        session = None if self._homes is None else request.session_id
        if self._homes is None or session is None:
            return self._ask(self._router, request)
        if session not in self._homes:
            self._homes[session] = self._ask(self._router, request)
        return self._homes[session]

    def _ask(self, router: Router, request: Request) -> Replica:
        choice = router.choose(request, self._views, self._random)
        if not hasattr(choice, "__index__") or not 0 <= as_index(choice) < len(self.replicas):
            mend = f"return a position from 0 to {len(self.replicas) - 1}"
            raise PolicyError(f"router {type(router).__name__} chose {choice!r}; {mend}.")
        return self.replicas[choice]
