"""Who sends which request when: open or closed loops, turns that follow a reply, and clients that give up."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import simpy

from simkit.core.clock import HORIZON, NEVER, to_ps
from simkit.core.fleet.events import call_at
from simkit.core.state.table import CANCELLED, OPEN, RequestTable


class Clients:
    """`send` and `give_up` act on a request id, at the present time."""

    def __init__(
        self,
        env: simpy.Environment,
        table: RequestTable,
        send: Callable[[int], None],
        give_up: Callable[[int], None],
    ) -> None:
        self._env, self._table, self._send, self._give_up = env, table, send, give_up
        self._workload = workload = table.workload
        self.num_scheduled = 0
        self.num_unsent = len(workload)

        follows = np.full(len(workload), -1) if workload.follows is None else workload.follows
        self._followers: dict[int, list[int]] = {}
        for id in np.flatnonzero(follows >= 0).tolist():
            self._followers.setdefault(int(follows[id]), []).append(id)
        self._roots: Iterator[int] = iter(np.flatnonzero(follows < 0).data)
        self._has_timeouts = workload.timeout_s is not None and not np.isnan(workload.timeout_s).all()
        self.is_open_loop = workload.concurrency is None and not self._followers and not self._has_timeouts
        """Whether nothing that a replica does can change what the clients do."""

    def start(self) -> None:
        for _ in range(min(self._workload.concurrency or 1, len(self._workload))):
            if (id := next(self._roots, None)) is not None:
                self._schedule(id, 0 if self._workload.concurrency else self._table.arrival[id])

    def end(self, id: int, time: int, status: int) -> None:
        """The request's outcome reaches its client, unless that has given up by then."""
        if self.is_open_loop:
            self._table.end(id, time, status)
            return
        if self._table.status[id] != OPEN or time > self._deadline(id):
            return
        self._table.end(id, time, status)
        successors = self._followers.pop(id, [])
        if self._workload.concurrency and not successors and (root := next(self._roots, None)) is not None:
            successors = [root]
        for successor in successors:
            think_s = self._workload.think_s
            self._schedule(successor, time if think_s is None else time + to_ps(float(think_s[successor])))

    def _schedule(self, id: int, time: int) -> None:
        self.num_scheduled += 1
        self._table.arrival[id] = min(time, NEVER)
        call_at(self._env, time, id, partial(self._arrive, id))

    def _arrive(self, id: int) -> None:
        follows = self._workload.follows
        is_timed = not self._workload.concurrency and (follows is None or follows[id] < 0)
        if is_timed and (root := next(self._roots, None)) is not None:
            self._schedule(root, self._table.arrival[root])
        if (deadline := self._deadline(id)) <= HORIZON:
            call_at(self._env, deadline, id, partial(self._time_out, id))
        if delay := self._table.front_end[id]:
            call_at(self._env, self._table.arrival[id] + delay, id, partial(self._deliver, id))
        else:
            self._deliver(id)

    def _deliver(self, id: int) -> None:
        """The request is through the front end."""
        self.num_scheduled -= 1
        self.num_unsent -= 1
        (self._send if self._table.status[id] == OPEN else self._give_up)(id)

    def _time_out(self, id: int) -> None:
        if self._table.status[id] == OPEN:
            self._table.reasons[id] = "the client gave up"
            self.end(id, int(self._env.now), CANCELLED)
            self._give_up(id)

    def _deadline(self, id: int) -> int:
        timeouts = self._workload.timeout_s
        if timeouts is None or not np.isfinite(timeouts[id]):
            return NEVER
        return self._table.arrival[id] + to_ps(float(timeouts[id]))
