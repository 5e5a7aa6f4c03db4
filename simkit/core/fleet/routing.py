"""Chooses a pool's replica for each request, showing the router every replica as it is at that instant."""

import copy
from collections.abc import Callable, Sequence
from operator import index as as_index
from typing import Any

import numpy as np
import simpy

from simkit.core.errors import PolicyError, guarded
from simkit.core.fleet.worker import Worker
from simkit.core.router import Router
from simkit.core.state.request import AnyRequest, RequestState, state_of
from simkit.core.state.stretch import Stretch


class View:
    """A `ReplicaState`. In mid-leap the queues are behind, by a number of steps that has a closed form."""

    __slots__ = ("_env", "_leapt", "_leapt_in", "_leapt_until", "_queues", "_worker")

    def __init__(self, env: simpy.Environment, worker: Worker, rank: int = 0) -> None:
        self._env, self._worker, self._queues = env, worker, worker.schedulers[rank].queues
        self._leapt_in: Stretch | None = None
        self._leapt = self._leapt_until = 0

    @property
    def num_requests(self) -> int:
        return self._queues.num_requests

    @property
    def num_tokens(self) -> int:
        stretch = self._worker.stretch
        if stretch is None or stretch.num_steps < 2:
            return self._queues.num_tokens
        # Large fleets ask many times within one step.
        if self._leapt_in is not stretch or self._env.now >= self._leapt_until:
            planned = stretch.planned_before(int(self._env.now) + 1, stretch.num_steps)
            self._leapt = self._queues.cohort.gain_in(planned - 1)
            self._leapt_in, self._leapt_until = stretch, stretch.end(planned - stretch.lag)
        return self._queues.num_tokens + self._leapt

    def cached_tokens(self, request: AnyRequest) -> int:
        stretch, queues = self._worker.stretch, self._queues
        planned = 1 if stretch is None else stretch.planned_before(int(self._env.now), stretch.num_steps)
        return queues.kv.cached_tokens(state_of(request), queues.cohort.later_demand(planned))


class RanksView:
    """A `ReplicaState` over all ranks. A request would find the cache of the rank that it would go to."""

    def __init__(self, env: simpy.Environment, worker: Worker) -> None:
        self._worker = worker
        self._ranks = [View(env, worker, rank) for rank in range(len(worker.schedulers))]

    @property
    def num_requests(self) -> int:
        return sum(rank.num_requests for rank in self._ranks)

    @property
    def num_tokens(self) -> int:
        return sum(rank.num_tokens for rank in self._ranks)

    def cached_tokens(self, request: AnyRequest) -> int:
        return self._ranks[self._worker.rank_for(None)].cached_tokens(request)


class Routing:
    def __init__(
        self,
        env: simpy.Environment,
        workers: Sequence[Worker],
        router: Router | None,
        session_affinity: bool,
        random: np.random.Generator,
    ) -> None:
        self.workers = workers
        self._router = copy.deepcopy(router) if len(workers) > 1 else None
        if self._router is None and len(workers) > 1:
            raise ValueError("a pool of several replicas needs a router")
        self._choose = None if self._router is None else guarded(self._router.choose)
        view = View if len(workers[0].schedulers) == 1 else RanksView
        self._views = [view(env, worker) for worker in workers]
        self._homes: dict[int, Worker] | None = {} if session_affinity else None
        self._random = random

    @property
    def is_blind(self) -> bool:
        """Whether nothing that happens can change where a request goes. Ranks are chosen by their load."""
        return len(self.workers[0].schedulers) == 1 and bool(getattr(self._router, "is_blind", True))

    def send(self, request: RequestState, homes: "memoryview[int]") -> None:
        """Hand the request to a replica, whose number goes into `homes`."""
        worker = self.choose(request)
        homes[request.id] = worker.index
        worker.submit(request, None if self._homes is None else request.view.session_id)

    def choose(self, request: RequestState) -> Worker:
        if self._choose is None:
            return self.workers[0]
        session = None if self._homes is None else request.view.session_id
        if self._homes is None or session is None:
            return self._ask(self._choose, request)
        if session not in self._homes:
            self._homes[session] = self._ask(self._choose, request)
        return self._homes[session]

    def _ask(self, choose: Callable[..., Any], request: RequestState) -> Worker:
        choice = choose(request.view, self._views, self._random)
        if not hasattr(choice, "__index__") or not 0 <= as_index(choice) < len(self.workers):
            mend = f"return a position from 0 to {len(self.workers) - 1}"
            raise PolicyError(f"router {type(self._router).__name__} chose {choice!r}; {mend}.")
        return self.workers[as_index(choice)]
