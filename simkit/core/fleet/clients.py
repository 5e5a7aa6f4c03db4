"""Who sends which request when: open or closed loops, turns that follow a reply, and clients that give up."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import simpy

from simkit.core.clock import HORIZON, NEVER, to_ps
from simkit.core.fleet.events import call_at
from simkit.core.state.table import CANCELLED, OPEN, RequestTable


class Slots:
    """A cap on the requests in flight, and those that wait for it, first come first served."""

    def __init__(self, count: int) -> None:
        self.num_free = count
        self.waiting: deque[int] = deque()


class Clients:
    """`send` and `give_up` act on a request id, at the present time. `wake` is for idle replicas."""

    def __init__(
        self,
        env: simpy.Environment,
        table: RequestTable,
        send: Callable[[int], None],
        give_up: Callable[[int], None],
        wake: Callable[[], None],
    ) -> None:
        self._env, self._table, self._send, self._give_up, self._wake = env, table, send, give_up, wake
        self._workload = workload = table.workload
        self.num_scheduled = 0
        self.num_unsent = len(workload)

        follows = np.full(len(workload), -1) if workload.follows is None else workload.follows
        self._followers: dict[int, list[int]] = {}
        for id in np.flatnonzero(follows >= 0).tolist():
            self._followers.setdefault(int(follows[id]), []).append(id)
        self._conversations: dict[int, set[int]] = {}
        self._roots: Iterator[int] = iter(np.flatnonzero(follows < 0).data)
        self._has_timeouts = workload.timeout_s is not None and not np.isnan(workload.timeout_s).all()
        self._slots = [Slots(workload.max_concurrency)] if workload.max_concurrency else []
        self._class_slots = {index: Slots(count) for index, count in workload.class_max_concurrency.items()}
        self._is_capped = workload.is_capped
        self.is_open_loop = not (
            workload.concurrency or self._followers or self._has_timeouts or self._is_capped
        )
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
        if self._is_capped:
            self.num_scheduled += 1
            call_at(self._env, max(time, int(self._env.now)), id, partial(self._release, id))
        successors = self._followers.pop(id, [])
        if self._workload.concurrency:
            # An agent's sub-agents run beside it, and its client is free when the last of them ends.
            open_ids = self._conversations.pop(id, {id})
            open_ids.remove(id)
            open_ids.update(successors)
            self._conversations.update(dict.fromkeys(successors, open_ids))
            if not open_ids and (root := next(self._roots, None)) is not None:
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
        if self._is_capped:
            self.num_scheduled -= 1
            self._acquire(id, self._caps(id))
            self._wake()
        else:
            self._dispatch(id)

    def _caps(self, id: int) -> list[Slots]:
        classes = self._workload.class_index
        own = None if classes is None else self._class_slots.get(int(classes[id]))
        return self._slots if own is None else [own, *self._slots]

    def _acquire(self, id: int, caps: list[Slots]) -> None:
        for slots in caps:
            if not slots.num_free:
                slots.waiting.append(id)
                return
            slots.num_free -= 1
        # As in `vllm bench serve`, a request's clock starts when it has its slot.
        self._table.client_wait[id] = int(self._env.now) - self._table.arrival[id]
        self._table.arrival[id] = int(self._env.now)
        self.num_scheduled += 1
        self._dispatch(id)

    def _release(self, id: int) -> None:
        self.num_scheduled -= 1
        caps = self._caps(id)
        for place in reversed(range(len(caps))):
            caps[place].num_free += 1
            if caps[place].waiting:
                waiter = caps[place].waiting.popleft()
                self._acquire(waiter, caps[place:])
        self._wake()

    def _dispatch(self, id: int) -> None:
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
