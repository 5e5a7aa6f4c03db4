"""A request, as a scheduler sees it."""

import math
from typing import TYPE_CHECKING

from simkit.core.clock import PS_PER_S

if TYPE_CHECKING:
    from simkit.core.engine.cohort import Cohort
    from simkit.core.engine.pauses import Pauses
    from simkit.core.engine.roster import Roster
    from simkit.core.kv.prefix import Holding


class Request:
    """Read-only to policies and routers. Its true output length is not among its public facts."""

    __slots__ = (
        "_arrival", "_blocks", "_cohort", "_due", "_final", "_granted", "_growth", "_holding", "_is_done",
        "_is_handed_off", "_is_paused", "_is_remote", "_is_short", "_joined", "_length", "_padding",
        "_pauses", "_reserved", "_roster", "_seat", "_serial", "_swapped", "_ticket", "backlog", "id",
        "is_running", "max_tokens", "preemptions", "prompt_tokens",
    )  # fmt: skip

    id: int
    prompt_tokens: int
    max_tokens: int
    """The output limit, cut to what the context allows."""
    backlog: int
    """Tokens that it can be granted: 1 while decoding, 0 while paused or leaving."""
    is_running: bool
    """Whether it holds a seat."""
    preemptions: int

    _blocks: int  # held while its prompt is computed; the cohort counts them afterwards
    _growth: int  # blocks that it takes at each block boundary
    _is_short: bool  # still within the sliding window
    _joined: int  # the cohort's clock when `_length` was last true
    _seat: int  # order of admission
    _serial: int  # order of arrival
    _swapped: int  # tokens left on the host when it last lost its seat

    def __init__(
        self, roster: "Roster", id: int, arrival: int, prompt_tokens: int, max_tokens: int, output_tokens: int
    ) -> None:
        self.id = id
        self.prompt_tokens = self.backlog = self._length = prompt_tokens
        self.max_tokens = max_tokens
        self.is_running = self._is_done = self._is_paused = self._is_remote = self._is_handed_off = False
        self.preemptions = self._granted = self._reserved = self._padding = 0
        self._roster = roster
        self._arrival = arrival
        self._final = prompt_tokens + output_tokens
        self._cohort: Cohort | None = None
        self._due: tuple[int, int, Request] | None = None
        self._ticket: tuple[float, int, Request] | None = None
        self._holding: Holding | None = None
        self._pauses: Pauses | None = None

    def __repr__(self) -> str:
        return f"request {self.id}"

    @property
    def length(self) -> int:
        """The prompt plus the tokens generated so far."""
        cohort = self._cohort
        return self._length if cohort is None else self._length + cohort.clock - self._joined

    @property
    def generated_tokens(self) -> int:
        return self.length - self.prompt_tokens

    @property
    def computed_tokens(self) -> int:
        """Tokens whose KV exists, here or swapped out. Grants of the step being planned do not count."""
        if self.backlog:
            return self.length - self.backlog
        return self._length - 1 if self.is_running else 0

    @property
    def is_decoding(self) -> bool:
        return self._cohort is not None

    @property
    def arrival_s(self) -> float:
        return self._arrival / PS_PER_S

    @property
    def priority(self) -> int:
        """Smaller goes first; 0 if the workload gives none."""
        priority = self._roster.workload.priority
        return 0 if priority is None else int(priority[self.id])

    @property
    def deadline_s(self) -> float:
        """When its latency budget runs out; infinite if it has none."""
        budgets = self._roster.workload.deadline_ms
        budget_ms = math.nan if budgets is None else float(budgets[self.id])
        return math.inf if math.isnan(budget_ms) else self.arrival_s + budget_ms / 1e3

    @property
    def session_id(self) -> int | None:
        sessions = self._roster.workload.session_id
        return None if sessions is None or sessions[self.id] < 0 else int(sessions[self.id])

    @property
    def is_length_pinned(self) -> bool:
        """Whether the client forces exactly `max_tokens` tokens, as benchmarks do with `ignore_eos`."""
        return self._roster.workload.max_tokens_rule == "exact"

    def predict_output(self, error: float) -> float:
        """What a length predictor would say, if its log error has this standard deviation."""
        return min(self._roster.predict_output(self.id, error), self.max_tokens)
