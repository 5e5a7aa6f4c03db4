"""One replica's hardware faults. They are known in advance, so a leap can end at their edges."""

import math
from collections.abc import Sequence

from simkit.core.clock import NEVER, to_ps
from simkit.core.disturbances import Disturbance, Fault, MemoryStall, Slowdown
from simkit.core.streams import stream
from simkit.core.timing.pricing import Pricer

SLOWDOWNS = ("thermal_throttle", "slow_rank", "slow_link")
Condition = tuple[float, ...]
"""The factor in force for each of `SLOWDOWNS`."""
HEALTHY: Condition = (1.0, 1.0, 1.0)


class _Stalls:
    def __init__(self, fault: MemoryStall, seed: int, index: int, replica: int) -> None:
        self._random = stream(seed, fault.kind, index, replica)
        self._every_s = fault.every_s
        self._duration = to_ps(fault.duration_ms / 1e3)
        self._long_idle = 1000 * to_ps(fault.every_s)
        self.next = self._gap()

    def collect(self, since: int, now: int) -> int:
        total = 0
        if since - self.next > self._long_idle:  # the gaps have no memory, so they may as well start again
            self.next = since + self._gap()
        while self.next <= now:
            total += self._duration if self.next >= since else 0
            self.next += self._duration + self._gap()
        return total

    def _gap(self) -> int:
        return to_ps(self._random.exponential(self._every_s))


class Faults:
    """`pricer` and `condition` hold until `next_change`."""

    def __init__(
        self, healthy: Pricer, disturbances: Sequence[Disturbance], seed: int, replica: int, is_parallel: bool
    ) -> None:
        own = [
            (index, fault)
            for index, fault in enumerate(disturbances)
            if isinstance(fault, Fault) and (fault.replicas is None or replica in fault.replicas)
        ]
        self._stalls = [
            _Stalls(fault, seed, index, replica) for index, fault in own if isinstance(fault, MemoryStall)
        ]
        self._slowdowns = [
            fault
            for _, fault in own
            if isinstance(fault, Slowdown) and (is_parallel or fault.kind == "thermal_throttle")
        ]
        self._pricers = [healthy]
        self.conditions = [HEALTHY]
        self.healthy = self.pricer = healthy
        self.condition = 0
        self.are_present = bool(own)
        self.next_change = 0 if own else NEVER

    def update(self, busy_since: int, now: int) -> int:
        """Move on to `now`, and return the stall that is due. Stalls of an idle GPU harm nobody."""
        stall = sum(stalls.collect(busy_since, now) for stalls in self._stalls)
        changes = [stalls.next for stalls in self._stalls]
        factors = list(HEALTHY)
        for fault in self._slowdowns:
            is_active, change = _window(fault, now)
            changes.append(change)
            if is_active:
                factors[SLOWDOWNS.index(fault.kind)] *= fault.slowdown
        self.next_change = min(changes, default=NEVER)

        condition = tuple(factors)
        if condition not in self.conditions:
            healthy = self.healthy
            self.conditions.append(condition)
            self._pricers.append(Pricer(healthy.costs, healthy.token_s, math.prod(factors[:2]), factors[2]))
        self.condition = self.conditions.index(condition)
        self.pricer = self._pricers[self.condition]
        return stall


def _window(fault: Slowdown, now: int) -> tuple[bool, int]:
    """Whether the fault is in force, and when that changes."""
    start = to_ps(fault.start_s)
    if now < start:
        return False, start
    if fault.duration_s is None:
        return True, NEVER
    period = NEVER if fault.every_s is None else to_ps(fault.every_s)
    start += (now - start) // period * period
    end = start + to_ps(fault.duration_s)
    return (True, end) if now < end else (False, start + period)
