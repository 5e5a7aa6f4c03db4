"""Puts a pool's workers together, from the parts that its way of serving calls for."""

from functools import cached_property

import simpy

from simkit.core.fleet.cache import build_cache, build_host_cache
from simkit.core.fleet.pipeline import PipelineWorker
from simkit.core.fleet.ranks import DataParallelWorker
from simkit.core.fleet.worker import Worker
from simkit.core.policy import planner_of
from simkit.core.scenario import Scenario
from simkit.core.schedule.arrivals import Arrivals
from simkit.core.schedule.builder import PlanBuilder
from simkit.core.schedule.lockstep import LockstepScheduler
from simkit.core.schedule.outside import Outside
from simkit.core.schedule.pipeline import PipelineBuilder, PipelineScheduler
from simkit.core.schedule.planner import Planner
from simkit.core.schedule.read_only import connect
from simkit.core.schedule.scheduler import AsyncScheduler, Scheduler
from simkit.core.schedule.speculative import AsyncSpeculativeScheduler, SpeculativeBuilder
from simkit.core.schedule.step import Step
from simkit.core.schedule.withholding import WithholdingScheduler
from simkit.core.state.acceptance import Acceptance
from simkit.core.state.kv.paged import PagedCache
from simkit.core.state.kv.prefixes import Prefixes
from simkit.core.state.pipeline_queues import PipelineQueues
from simkit.core.state.queues import Queues
from simkit.core.state.speculative_queues import SpeculativeQueues
from simkit.core.state.table import RequestTable
from simkit.core.timing.faults import Faults
from simkit.core.timing.pricing import Pricer
from simkit.core.timing.speculative import SpeculativeTimer
from simkit.core.timing.stages import StageTimer
from simkit.core.timing.timer import ExecutingTimer, Timer


def build_workers(
    env: simpy.Environment, scenario: Scenario, table: RequestTable, outside: Outside
) -> list[list[Worker]]:
    """Each pool's workers."""
    prefixes = Prefixes(scenario.workload)
    pools: list[list[Worker]] = []
    for index in reversed(range(len(scenario.pools))):  # prefill replicas ask the decode pool
        decoder = pools[0][0].scheduler.arrivals if pools else None
        pools.insert(0, _Parts(scenario, index, table, outside, decoder).workers(env, prefixes))
    return pools


class _Parts:
    def __init__(
        self, scenario: Scenario, index: int, table: RequestTable, outside: Outside, decoder: Arrivals | None
    ) -> None:
        self._scenario, self._table, self._outside, self._decoder = scenario, table, outside, decoder
        self._pool = pool = scenario.pools[index]
        self._only_decodes, self._first = index > 0, index * scenario.pools[0].replicas
        self._speculation = pool.deployment.speculation
        self._num_stages = pool.deployment.pipeline_parallel_size
        self._num_ranks = pool.deployment.data_parallel_size
        token_s = pool.kv_cache.block_allocation_us / 1e6 / pool.kv_cache.block_size
        self._pricer = Pricer(pool.cost_model, token_s)

    def workers(self, env: simpy.Environment, prefixes: Prefixes) -> list[Worker]:
        pool = self._pool
        workers: list[Worker] = []
        for replica in range(self._first, self._first + pool.replicas):
            host = build_host_cache(pool)
            caches = [build_cache(pool, prefixes, host) for _ in range(self._num_ranks)]
            schedulers = [self._scheduler(env, replica, kv) for kv in caches]
            parts = env, replica, schedulers, self._timer(replica, schedulers[0].queues)
            if self._num_ranks > 1:
                workers.append(DataParallelWorker(*parts, gate=pool.policy.prompt_gate(pool.deployment)))
            else:
                workers.append((PipelineWorker if self._num_stages > 1 else Worker)(*parts))
        return workers

    def _scheduler(self, env: simpy.Environment, replica: int, kv: PagedCache) -> Scheduler:
        planner = planner_of(self._pool.policy)
        queues = self._queues(planner, kv)
        builder = self._builder(planner, queues)
        arrivals = Arrivals(planner, queues, self._outside, replica, self._decoder)
        may_batch = planner.is_lockstep and not planner.is_async
        planning, empty = (
            (own, queues, self._pricer, arrivals.is_draining, planner.name, may_batch)
            for own in (builder, self._builder(planner, queues))
        )
        arrivals.step = Step(*planning)
        connect(planner, queues.callbacks, planning, empty, lambda: env.now)
        # Ranks leap together, which needs step times in closed form.
        leap = self._scenario.leap and (self._speculation is None or self._num_ranks == 1)
        parts = planner, queues, builder, arrivals.step, arrivals, self._outside, leap
        if self._num_stages > 1:
            return PipelineScheduler(self._num_stages, *parts)
        if planner.is_async and self._speculation is not None:
            return AsyncSpeculativeScheduler(*parts)
        if planner.is_async:
            return (WithholdingScheduler if self._pool.policy.withholds_tokens else AsyncScheduler)(*parts)
        return LockstepScheduler(*parts) if planner.is_lockstep else Scheduler(*parts)

    def _queues(self, planner: Planner, kv: PagedCache) -> Queues:
        executor = self._scenario.executor
        release = None if executor is None else executor.release
        parts = kv, self._table, planner.rank, planner.reservation, self._only_decodes, release
        if self._speculation is not None:
            queues = SpeculativeQueues(*parts)
            queues.speculate(self._speculation, self._acceptance, planner.is_async)
            return queues
        return PipelineQueues(*parts) if self._num_stages > 1 else Queues(*parts)

    def _builder(self, planner: Planner, queues: Queues) -> PlanBuilder:
        if self._speculation is not None and isinstance(queues, SpeculativeQueues):
            return SpeculativeBuilder(queues, self._outside, self._speculation, planner.budget)
        return (PipelineBuilder if self._num_stages > 1 else PlanBuilder)(queues, self._outside)

    def _timer(self, replica: int, queues: Queues) -> Timer:
        scenario, pool, is_async = self._scenario, self._pool, bool(self._pool.policy.is_async())
        is_parallel = pool.deployment.num_gpus > 1
        faults = Faults(self._pricer, scenario.disturbances, scenario.seed, replica, is_parallel)
        if scenario.executor is not None:
            return ExecutingTimer(faults, is_async, scenario.executor, queues)
        if self._speculation is not None:
            return SpeculativeTimer(faults, is_async, self._speculation.num_drafts)
        if self._num_stages > 1:
            return StageTimer(faults, is_async, pool.cost_model.stage_shares())
        return Timer(faults, is_async)

    @cached_property
    def _acceptance(self) -> Acceptance:
        assert self._speculation is not None
        return Acceptance(self._table, self._speculation.accepted_shares, self._scenario.seed)
