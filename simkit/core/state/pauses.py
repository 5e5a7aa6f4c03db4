"""When a request stops generating for reasons of its own: a slow client or a tool call."""

from collections.abc import Sequence
from typing import Final, NamedTuple

from simkit.core.clock import PS_PER_S, to_ps
from simkit.core.disturbances import Disturbance, SlowClient, ToolCall
from simkit.core.state.record import SLOW_CLIENT, TOOL_CALL
from simkit.core.streams import stream

_NO_CHECK: Final = 2**31


class Pause(NamedTuple):
    phase: int
    duration: int
    keeps_kv: bool


class Pauses:
    """One request's pauses. The engine asks only after the tokens that `next_check` names."""

    __slots__ = ("_calls", "_client", "_read", "_read_at", "_recheck", "next_check")

    def __init__(self, client: SlowClient | None, calls: dict[int, ToolCall]) -> None:
        self._client = client
        self._calls = sorted(calls.items(), reverse=True)
        self._read = 0.0
        self._read_at: int | None = None
        self._recheck = _NO_CHECK if client is None else 1
        self._plan_check()

    def due(self, generated: int, now: int, is_streamed: bool) -> Pause | None:
        """The pause that follows this token, if any. Of two at once, the longer hides the other."""
        pauses = []
        if self._client is not None and generated >= self._recheck:
            wait = self._back_pressure(self._client, generated, now)
            if wait and is_streamed:
                pauses.append(Pause(SLOW_CLIENT, wait, True))
        if self._calls and generated >= self._calls[-1][0]:
            call = self._calls.pop()[1]
            pauses.append(Pause(TOOL_CALL, to_ps(call.duration_ms / 1e3), call.keep_kv))
        self._plan_check()
        return max(pauses, key=lambda pause: pause.duration, default=None)

    def _back_pressure(self, client: SlowClient, generated: int, now: int) -> int:
        if self._read_at is not None:
            self._read = min(generated, self._read + client.tokens_per_s * (now - self._read_at) / PS_PER_S)
        self._read_at = now
        unread = generated - self._read
        wait = 0
        if unread > client.buffer_tokens - 1:
            low_water = client.buffer_tokens // 2
            wait = to_ps((unread - low_water) / client.tokens_per_s)
            unread = float(low_water)
        # The buffer cannot fill sooner than this, so the steps in between can be leapt.
        self._recheck = generated + max(1, int(client.buffer_tokens - unread))
        return wait

    def _plan_check(self) -> None:
        self.next_check = min(self._recheck, self._calls[-1][0]) if self._calls else self._recheck


class PausePlan:
    """Which requests pause, and after which tokens. The same under every policy."""

    def __init__(self, disturbances: Sequence[Disturbance], num_requests: int, seed: int) -> None:
        self._seed = seed
        self._struck = [
            (index, entry, stream(seed, entry.kind, index).random(num_requests) < entry.share)
            for index, entry in enumerate(disturbances)
            if isinstance(entry, SlowClient | ToolCall)
        ]

    def __bool__(self) -> bool:
        return bool(self._struck)

    def for_request(self, id: int, output_tokens: int) -> Pauses | None:
        clients: list[SlowClient] = []
        calls: dict[int, ToolCall] = {}
        for index, entry, is_struck in self._struck:
            if not is_struck[id] or output_tokens < 2:
                continue
            if isinstance(entry, SlowClient):
                clients.append(entry)
            else:
                random = stream(self._seed, entry.kind, index, id)
                gaps = random.choice(output_tokens - 1, min(entry.calls, output_tokens - 1), replace=False)
                calls.update({int(gap) + 1: entry for gap in gaps})
        if not clients and not calls:
            return None
        return Pauses(min(clients, key=lambda client: client.tokens_per_s, default=None), calls)
