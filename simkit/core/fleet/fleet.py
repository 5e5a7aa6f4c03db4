"""The world around the workers: takes requests from the clients to them, between them, and back."""

from collections.abc import Callable
from functools import partial

import numpy as np
import simpy

from simkit.core.clock import NEVER, to_ps
from simkit.core.fleet.build import build_workers
from simkit.core.fleet.clients import Clients
from simkit.core.fleet.events import Alarm, call_at
from simkit.core.fleet.routing import Routing
from simkit.core.fleet.worker import Worker
from simkit.core.policy import planner_of
from simkit.core.run_record import Rank, RunRecord
from simkit.core.scenario import Scenario
from simkit.core.state.pauses import PausePlan
from simkit.core.state.record import Log
from simkit.core.state.request import RequestState
from simkit.core.state.speculative_cohort import SpeculativeCohort
from simkit.core.state.table import COMPLETED, OPEN, REJECTED, UNLIMITED_CONTEXT, RequestTable
from simkit.core.streams import stream


class Fleet:
    """A single replica is a fleet of one."""

    def __init__(self, scenario: Scenario, progress: Callable[[int], None] | None = None) -> None:
        self._scenario = scenario
        self._env = env = simpy.Environment(0)
        pauses = PausePlan(scenario.disturbances, len(scenario.workload), scenario.seed)
        front_end = scenario.front_end or scenario.pools[0].cost_model.front_end()
        self._table = RequestTable(
            scenario.workload, *_length_limits(scenario), scenario.seed, pauses or None, progress, front_end
        )
        self._clients = Clients(env, self._table, self._send, self._give_up, self._wake_if_draining)
        pools = build_workers(env, scenario, self._table, self)
        self._workers = [worker for workers in pools for worker in workers]
        self._pools = [
            Routing(
                env, workers, scenario.router, scenario.session_affinity, stream(scenario.seed, "routing", n)
            )
            for n, workers in enumerate(pools)
        ]
        self._is_split = len(pools) == 2
        self._link_free_at = 0
        # Where requests are, for those who must find them later: the client that gives up, and the transfer.
        self._prefills: dict[int, RequestState] = {}
        self._open: dict[int, RequestState] = {}

    def run(self) -> tuple[RunRecord, list[Log]]:
        front, may_shed = self._pools[0], planner_of(self._scenario.pools[0].policy).may_shed
        if self._clients.is_open_loop and front.is_blind and not may_shed:
            self._route_in_advance(front)
        else:
            self._clients.start()
        Alarm(self._env, 0).at(NEVER)  # peeking at an empty queue costs SimPy an exception
        self._env.run()
        for worker in reversed(self._workers):
            for scheduler in worker.schedulers:
                scheduler.check_drained()
        ranks, logs = [], []
        for worker in self._workers:
            for index, scheduler in enumerate(worker.schedulers):
                queues = scheduler.queues
                if queues.kv.free != queues.kv.num_blocks or queues.num_tokens:
                    raise AssertionError("the engine still holds memory after the run; please report this")
                faults, metrics = worker.timer.faults, scheduler.metrics()
                ranks.append(Rank(worker.index, index, queues.kv, faults, scheduler.num_cut_batches, metrics))
                logs.append(queues.record.close())
        cohort = self._workers[-1].scheduler.queues.cohort
        acceptance = cohort.acceptance if isinstance(cohort, SpeculativeCohort) else None
        return RunRecord(self._scenario, self._table, ranks, acceptance), logs

    def _route_in_advance(self, front: Routing) -> None:
        """Nothing that happens can change where a request goes, or when."""
        homes = np.asarray(self._table.replica)
        homes[:] = 0
        order = np.argsort(np.add(self._table.arrival, self._table.front_end), kind="stable")
        if len(front.workers) > 1:
            homes[order] = [front.choose(RequestState(self._table, id)).index for id in order.data]
        order = order[np.argsort(homes[order], kind="stable")].astype(np.int32)
        shares = np.split(order, np.searchsorted(homes[order], range(1, len(front.workers))))
        for worker, ids in zip(front.workers, shares, strict=True):
            worker.scheduler.arrivals.expect(ids.data, self._is_split)

    # From the clients.

    def _send(self, id: int) -> None:
        request = self._open[id] = RequestState(self._table, id, self._is_split)
        self._pools[0].send(request, self._table.replica)
        self._table.rank[id] = request.rank
        self._wake_if_draining()

    def _give_up(self, id: int) -> None:
        if (request := self._open.pop(id, None)) is not None:
            self._home(request).post(request, lambda scheduler: scheduler.cancel(request))
        self._end_handoff(id)
        self._wake_if_draining()

    # From the schedulers.

    def reject(self, request: RequestState, reason: str, time: int) -> None:
        self._open.pop(request.id, None)
        self._table.reasons[request.id] = reason
        self._clients.end(request.id, time, REJECTED)
        self._end_handoff(request.id)
        self._wake_if_draining()

    def finish(self, request: RequestState, time: int) -> bool:
        id, table = request.id, self._table
        if self._is_split and table.decode_replica[id] < 0 and table.output_tokens[id] > 1:
            if table.status[id] != OPEN:
                return False
            self._prefills[id] = request
            call_at(self._env, time, id, partial(self._hand_off, id))
            return True
        self._clients.end(id, time, COMPLETED)
        if self._open:
            self._open.pop(id, None)
            self._wake_if_draining()
        return False

    def pause(self, request: RequestState, until: int) -> None:
        call_at(self._env, until, request.id, partial(self._resume, request))

    def transfer(self, request: RequestState) -> None:
        """Transfers share one link, and take it in turn."""
        model, gb_per_s = self._scenario.pools[0].deployment.model, self._scenario.kv_transfer_gb_per_s
        duration = 0
        if model is not None and gb_per_s is not None:
            layout = self._home(request).scheduler.queues.kv.layout
            duration = to_ps(
                layout.live_tokens(request.prompt_tokens) * model.kv_bytes_per_token / (gb_per_s * 1e9)
            )
        self._link_free_at = max(self._link_free_at, int(self._env.now)) + duration
        call_at(self._env, self._link_free_at, request.id, partial(self._end_transfer, request))

    def is_draining(self, replica: int) -> bool:
        if self._clients.num_scheduled:
            return False
        if replica >= len(self._pools[0].workers):
            return True  # holding back on a decode replica could hold up the prefill replicas that supply it
        return not self._clients.num_unsent or not any(
            scheduler.queues.running
            for other in self._workers
            if other.index != replica
            for scheduler in other.schedulers
        )

    # Between replicas.

    def _hand_off(self, id: int) -> None:
        if self._table.status[id] != OPEN:
            return
        request = self._open[id] = RequestState(self._table, id)
        request.skip_prefill()
        self._pools[1].send(request, self._table.decode_replica)
        self._table.rank[id] = request.rank

    def _end_transfer(self, request: RequestState) -> None:
        self._end_handoff(request.id)
        self._resume(request)

    def _end_handoff(self, id: int) -> None:
        if (request := self._prefills.pop(id, None)) is not None:
            source = self._workers[self._table.replica[id]]
            source.post(request, lambda scheduler: scheduler.queues.end_handoff(request))

    def _resume(self, request: RequestState) -> None:
        now = int(self._env.now)
        self._home(request).post(request, lambda scheduler: scheduler.queues.resume(request, now))

    def _home(self, request: RequestState) -> Worker:
        decode_replica = self._table.decode_replica[request.id]
        return self._workers[self._table.replica[request.id] if decode_replica < 0 else decode_replica]

    def _wake_if_draining(self) -> None:
        """A policy that holds requests back for more to come must learn that none will."""
        if not self._clients.num_scheduled:
            for worker in self._workers:
                if worker.is_idle and any(scheduler.queues.waiting.size for scheduler in worker.schedulers):
                    worker.wake()


def _length_limits(scenario: Scenario) -> tuple[int, int | None]:
    """`max_model_len`, and the smallest KV pool."""
    contexts = [pool.deployment.max_model_len for pool in scenario.pools]
    capacities = filter(None, (pool.kv_capacity_tokens for pool in scenario.pools))
    return min(filter(None, [*contexts, UNLIMITED_CONTEXT])), min(capacities, default=None)
