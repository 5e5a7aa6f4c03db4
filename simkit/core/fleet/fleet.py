"""The world around the replicas: takes requests from the clients to them, between them, and back."""

from collections.abc import Callable
from functools import partial

import numpy as np
import simpy

from simkit.core.clock import to_ps
from simkit.core.engine.events import call_at
from simkit.core.engine.faults import Faults
from simkit.core.engine.pauses import PausePlan
from simkit.core.engine.replica import Replica
from simkit.core.engine.request import Request
from simkit.core.engine.roster import COMPLETED, OPEN, REJECTED, UNLIMITED_CONTEXT, Roster
from simkit.core.fleet.clients import Clients
from simkit.core.fleet.routing import Routing
from simkit.core.kv.build import build_cache
from simkit.core.kv.prefixes import Prefixes
from simkit.core.pricing import Pricer
from simkit.core.scenario import Scenario
from simkit.core.streams import stream


class Fleet:
    """A single replica is a fleet of one."""

    def __init__(self, scenario: Scenario, progress: Callable[[int], None] | None = None) -> None:
        self.scenario = scenario
        self._env = env = simpy.Environment(0)
        pauses = PausePlan(scenario.disturbances, len(scenario.workload), scenario.seed)
        self.roster = Roster(
            scenario.workload, *_length_limits(scenario), scenario.seed, pauses or None, progress
        )
        self._clients = Clients(env, self.roster, self._send, self._give_up)
        self.replicas: list[Replica] = []
        self._stages = self._build_stages()
        self._is_split = len(self._stages) == 2
        self._link_free_at = 0
        # Where requests are, for those who must find them later: the client that gives up, and the transfer.
        self._prefills: dict[int, Request] = {}
        self._open: dict[int, Request] = {}

    def run(self) -> None:
        front = self._stages[0]
        if self._clients.is_open_loop and front.is_blind and not front.replicas[0].gate.asks_policy:
            self._deal(front)
        else:
            self._clients.start()
        self._env.run()
        for replica in reversed(self.replicas):
            if replica.books.num_requests:
                raise replica.watchdog.stuck()
        for books in (replica.books for replica in self.replicas):
            if books.kv.free != books.kv.num_blocks or books.num_tokens:
                raise AssertionError(
                    "the engine's books do not balance at the end of the run; please report this"
                )

    def _build_stages(self) -> list[Routing]:
        scenario, stages = self.scenario, []
        prefixes = Prefixes(scenario.workload)
        for stage, pool in enumerate(scenario.pools):
            pricer = Pricer(
                pool.cost_model, pool.kv_cache.block_allocation_us / 1e6 / pool.kv_cache.block_size
            )
            is_parallel = pool.deployment.tensor_parallel_size > 1
            first = len(self.replicas)
            for index in range(first, first + pool.replicas):
                faults = Faults(pricer, scenario.disturbances, scenario.seed, index, is_parallel)
                kv = build_cache(pool, prefixes)
                self.replicas.append(
                    Replica(
                        self._env,
                        index,
                        pool.policy,
                        kv,
                        faults,
                        self.roster,
                        self,
                        scenario.leap,
                        scenario.executor,
                    )
                )
            random = stream(scenario.seed, "routing", stage)
            stages.append(
                Routing(self._env, self.replicas[first:], scenario.router, scenario.session_affinity, random)
            )
        if len(stages) == 2:
            for replica in stages[0].replicas:
                replica.gate.next_stage = stages[1].replicas[0].gate
            for replica in stages[1].replicas:
                replica.books.always_swaps = True
        return stages

    def _deal(self, front: Routing) -> None:
        """Route the whole trace in advance, since nothing that happens can change where it goes."""
        homes = np.asarray(self.roster.replica)
        homes[:] = 0
        if len(front.replicas) > 1:
            homes[:] = [front.choose(self.roster.make(id)).index for id in range(len(homes))]
        order = np.argsort(homes, kind="stable")
        shares = np.split(order, np.searchsorted(homes[order], range(1, len(front.replicas))))
        for replica, ids in zip(front.replicas, shares, strict=True):
            replica.has_visitors = self._is_split or bool(self.scenario.disturbances)
            replica.feed.open(map(self._make if self._is_split else self.roster.make, ids.data))

    def _make(self, id: int) -> Request:
        request = self.roster.make(id)
        if self._is_split:
            request.max_tokens, request._final = 1, request.prompt_tokens + 1
        return request

    # From the clients.

    def _send(self, id: int) -> None:
        request = self._open[id] = self._make(id)
        replica = self._stages[0].choose(request)
        self.roster.replica[id] = replica.index
        replica.submit(request)
        self._wake_if_draining()

    def _give_up(self, id: int) -> None:
        if (request := self._open.pop(id, None)) is not None:
            replica = self._home(request)
            replica.post(partial(replica.settlement.cancel, request))
        self._end_handoff(id)
        self._wake_if_draining()

    # From the replicas.

    def reject(self, request: Request, reason: str) -> None:
        self._open.pop(request.id, None)
        self.roster.reasons[request.id] = reason
        self._clients.end(request.id, request._arrival, REJECTED)

    def finish(self, request: Request, time: int) -> None:
        id = request.id
        if self._is_split and self.roster.decode_replica[id] < 0 and self.roster.output_tokens[id] > 1:
            if self.roster.status[id] == OPEN:
                request._is_handed_off = True
                self._prefills[id] = request
                call_at(self._env, time, id, partial(self._hand_off, id))
            return
        self._clients.end(id, time, COMPLETED)
        if self._open:
            self._open.pop(id, None)
            self._wake_if_draining()

    def pause(self, request: Request, until: int) -> None:
        call_at(self._env, until, request.id, partial(self._resume, request))

    def transfer(self, request: Request) -> None:
        """Transfers share one link, and take it in turn."""
        model, gb_per_s = self.scenario.pools[0].deployment.model, self.scenario.kv_transfer_gb_per_s
        duration = 0
        if model is not None and gb_per_s is not None:
            layout = self._home(request).books.kv.layout
            duration = to_ps(
                layout.live_tokens(request.prompt_tokens) * model.kv_bytes_per_token / (gb_per_s * 1e9)
            )
        self._link_free_at = max(self._link_free_at, int(self._env.now)) + duration
        call_at(self._env, self._link_free_at, request.id, partial(self._end_transfer, request))

    def is_draining(self, replica: int) -> bool:
        if self._clients.num_scheduled:
            return False
        if replica >= len(self._stages[0].replicas):
            return True  # holding back on a decode replica could hold up the prefill replicas that feed it
        return not self._clients.num_unsent or not any(
            other.books.running for other in self.replicas if other.index != replica
        )

    # Between replicas.

    def _hand_off(self, id: int) -> None:
        if self.roster.status[id] != OPEN:
            return
        request = self._open[id] = self.roster.make(id)
        request._length, request.backlog, request._is_remote = request.prompt_tokens + 1, 1, True
        replica = self._stages[1].choose(request)
        self.roster.decode_replica[id] = replica.index
        replica.submit(request)

    def _end_transfer(self, request: Request) -> None:
        self._end_handoff(request.id)
        self._resume(request)

    def _end_handoff(self, id: int) -> None:
        if (request := self._prefills.pop(id, None)) is not None:
            source = self.replicas[self.roster.replica[id]]
            source.post(partial(source.books.end_handoff, request))

    def _resume(self, request: Request) -> None:
        replica = self._home(request)
        replica.post(partial(replica.books.resume, request, int(self._env.now)))

    def _home(self, request: Request) -> Replica:
        decode_replica = self.roster.decode_replica[request.id]
        return self.replicas[self.roster.replica[request.id] if decode_replica < 0 else decode_replica]

    def _wake_if_draining(self) -> None:
        """A policy that holds requests back for more to come must learn that none will."""
        if not self._clients.num_scheduled:
            for replica in self.replicas:
                if replica.is_idle and replica.books.waiting.size:
                    replica.wake()


def _length_limits(scenario: Scenario) -> tuple[int, int | None]:
    """`max_model_len`, and the smallest KV pool."""
    contexts = [pool.deployment.max_model_len for pool in scenario.pools]
    capacities = filter(None, (pool.kv_capacity_tokens for pool in scenario.pools))
    return min(filter(None, [*contexts, UNLIMITED_CONTEXT])), min(capacities, default=None)
