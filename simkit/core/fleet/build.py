"""Puts a pool's workers together."""

import simpy

from simkit.core.fleet.cache import build_cache
from simkit.core.fleet.worker import Worker
from simkit.core.policy import planner_of
from simkit.core.scenario import Scenario
from simkit.core.schedule.arrivals import Arrivals
from simkit.core.schedule.lockstep import LockstepScheduler
from simkit.core.schedule.outside import Outside
from simkit.core.schedule.scheduler import AsyncScheduler, Scheduler
from simkit.core.state.kv.prefixes import Prefixes
from simkit.core.state.queues import Queues
from simkit.core.state.table import RequestTable
from simkit.core.timing.faults import Faults
from simkit.core.timing.pricing import Pricer
from simkit.core.timing.timer import ExecutingTimer, Timer


def build_workers(
    env: simpy.Environment, scenario: Scenario, table: RequestTable, outside: Outside
) -> list[list[Worker]]:
    """Each pool's workers."""
    prefixes, executor = Prefixes(scenario.workload), scenario.executor
    pools: list[list[Worker]] = []
    decoder: Arrivals | None = None
    for stage, pool in reversed(list(enumerate(scenario.pools))):  # prefill replicas ask the decode pool
        pricer = Pricer(pool.cost_model, pool.kv_cache.block_allocation_us / 1e6 / pool.kv_cache.block_size)
        is_parallel = pool.deployment.tensor_parallel_size > 1
        first, workers = stage * scenario.pools[0].replicas, []
        for index in range(first, first + pool.replicas):
            planner = planner_of(pool.policy)
            release = None if executor is None else executor.release
            kv = build_cache(pool, prefixes)
            queues = Queues(kv, table, planner.rank, planner.reservation, stage > 0, release)
            kind = (
                AsyncScheduler
                if planner.is_async
                else LockstepScheduler
                if planner.is_lockstep
                else Scheduler
            )
            scheduler = kind(index, planner, queues, pricer, outside, scenario.leap, decoder)
            faults = Faults(pricer, scenario.disturbances, scenario.seed, index, is_parallel)
            if executor is None:
                timer = Timer(faults, planner.is_async)
            else:
                timer = ExecutingTimer(faults, planner.is_async, executor, queues)
            workers.append(Worker(env, index, scheduler, timer))
        pools.insert(0, workers)
        decoder = workers[0].scheduler.arrivals
    return pools
