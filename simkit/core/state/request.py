"""A request: all that the engine knows of it, and the part that policies and routers see."""

import math
from typing import Any, NamedTuple, TypeAlias

from simkit.core.clock import PS_PER_S
from simkit.core.state.blocks import Holding
from simkit.core.state.table import OPEN, STATUSES, RequestTable

Entry: TypeAlias = Any
"""In a heap: two keys, then the request. mypyc would copy a typed tuple, and refuse NumPy's ranks in it."""

Key: TypeAlias = Any
"""An int that goes in and out of heaps and dicts. mypyc would make a new object of an `int` each time."""


class DecodeClock:
    """Counts decode steps. The requests that decode by it grow without being touched."""

    def __init__(self) -> None:
        self.clock = 0

    def length_of(self, request: "RequestState") -> int:
        return request.settled_length + self.clock - request.joined

    def leave(self, request: "RequestState") -> None:
        raise NotImplementedError


class Load(NamedTuple):
    """KV on its way from host memory."""

    found_tokens: int  # what the GPU had
    num_tokens: int  # what it will have
    place: Entry  # the request's, in the queue


class RequestState:
    """Each group of fields names its writer. Those on the class are for speculation, ranks and pipelines."""

    __slots__ = (
        "__dict__", "arrival", "backlog", "blocks", "cohort", "due", "final_length", "granted", "growth",
        "held_ahead", "holding", "id", "is_done", "is_handed_off", "is_paused", "is_remote", "is_running",
        "is_short", "joined", "load", "max_tokens", "padding", "pauses", "preemptions", "prompt_tokens",
        "reserved", "seat", "serial", "settled_length", "status", "swapped", "ticket", "view",
    )  # fmt: skip
    __deletable__ = ("view",)

    # The worker.
    rank = 0

    # The speculative cohort.
    slot = 0
    num_verified = 0
    prompt_step = -1  # the step of its last chunk
    stepped = -1  # the step that these two are from
    gained = 0
    rejected = 0

    # The pipeline's queues.
    batches_in_flight = 0
    pending_tokens = 0
    is_label_late = False

    # The plan.
    loaded_at = -1  # its length plus its evictions, when it last loaded KV

    def __init__(self, table: RequestTable, id: int, prefills_only: bool = False) -> None:
        self.id = id
        self.arrival: int = table.arrival[id] + table.front_end[id]  # at the replica
        self.prompt_tokens: int = table.prompt_tokens[id]
        self.max_tokens: int = 1 if prefills_only else table.max_tokens[id]
        self.final_length: int = self.prompt_tokens + (1 if prefills_only else table.output_tokens[id])
        self.pauses = None if table.pauses is None else table.pauses.for_request(id, table.output_tokens[id])
        self.view = Request(self, table)

        # The queues.
        self.settled_length: int = self.prompt_tokens  # without the tokens that it has gained in its cohort
        self.backlog: int = self.prompt_tokens
        self.is_running = self.is_paused = self.is_done = False
        self.is_remote = False  # its KV is on a prefill replica
        self.is_handed_off = False  # a decode replica is to fetch its KV from here
        self.serial = self.seat = 0  # order of arrival, and of admission
        self.ticket: Entry | None = None
        self.preemptions = 0
        self.status = OPEN  # until it has left
        self.swapped = 0  # tokens left on the host when it last lost its seat
        self.reserved = self.padding = 0
        self.load: Load | None = None

        # The plan.
        self.granted = 0

        # The cohort.
        self.cohort: DecodeClock | None = None
        self.due: Key = 0
        self.joined = 0
        self.growth = 0  # blocks that it takes at each block boundary
        self.is_short = False  # still within the sliding window

        # The cache.
        self.blocks = 0  # held while its prompt is computed; the cohort counts them afterwards
        self.held_ahead = 0  # if not 0, the context that it has blocks for, beyond the one computed
        self.holding: Holding | None = None

    @property
    def length(self) -> int:
        cohort = self.cohort
        return self.settled_length if cohort is None else cohort.length_of(self)

    def skip_prefill(self) -> None:
        """A prefill replica has computed the prompt, and given the first token."""
        self.settled_length, self.backlog, self.is_remote = self.prompt_tokens + 1, 1, True


class Request:
    """Read-only to policies and routers. Its true output length is not among its public facts."""

    __slots__ = ("_state", "_table", "id", "max_tokens", "prompt_tokens", "state")

    id: int
    prompt_tokens: int
    max_tokens: int
    """The output limit, cut to what the context allows."""
    state: Any
    """The policy's own, to keep anything in. None at first."""

    def __init__(self, state: RequestState, table: RequestTable) -> None:
        self._state, self._table = state, table
        self.id, self.prompt_tokens, self.max_tokens = state.id, state.prompt_tokens, state.max_tokens
        self.state = None

    def __copy__(self) -> "Request":
        """Compiled classes have no default for this."""
        twin = Request(self._state, self._table)
        twin.state = self.state
        return twin

    def __str__(self) -> str:
        return f"request {self.id}"

    def __repr__(self) -> str:
        phase = "decoding" if self.is_decoding else "running" if self.is_running else "waiting"
        phase = self.status or ("paused" if self._state.is_paused else phase)
        name = "" if self.class_name is None else f"{self.class_name!r}, "
        return (
            f"Request({self.id}, {name}{phase}, prompt_tokens={self.prompt_tokens}, "
            f"generated_tokens={self.generated_tokens}, backlog={self.backlog})"
        )

    @property
    def status(self) -> str | None:
        """`completed`, `rejected` or `cancelled`, once it has left this replica."""
        return None if self._state.status == OPEN else STATUSES[self._state.status]

    @property
    def class_name(self) -> str | None:
        """None if the workload names no classes."""
        return self._table.workload.class_of(self.id)

    @property
    def extra(self) -> dict[str, Any]:
        """Its row's values in the columns that `workload.extra_columns` lists."""
        return self._table.workload.extra_of(self.id)

    @property
    def backlog(self) -> int:
        """Tokens that it can be granted: 1 while decoding, 0 while paused, leaving or in the pipeline."""
        return self._state.backlog

    @property
    def is_running(self) -> bool:
        """Whether it holds a seat."""
        return self._state.is_running

    @property
    def is_decoding(self) -> bool:
        """Whether it is past its prompt, and can be granted its next token."""
        state = self._state
        return state.cohort is not None and state.backlog > 0

    @property
    def pending_tokens(self) -> int:
        """Tokens of its `length` that are still in the pipeline."""
        return self._state.pending_tokens

    @property
    def preemptions(self) -> int:
        return self._state.preemptions

    @property
    def length(self) -> int:
        """The prompt plus the tokens generated so far."""
        return self._state.length

    @property
    def generated_tokens(self) -> int:
        return self._state.length - self.prompt_tokens

    @property
    def computed_tokens(self) -> int:
        """Tokens whose KV exists, here or swapped out. Grants of the step being planned do not count."""
        state = self._state
        if state.load is not None:
            return 0
        if state.backlog:
            return state.length - state.backlog
        return state.length - 1 if state.is_running else 0

    @property
    def arrival_s(self) -> float:
        """When it came out of the front end."""
        return self._state.arrival / PS_PER_S

    @property
    def priority(self) -> int:
        """Smaller goes first; 0 if the workload gives none."""
        priority = self._table.workload.priority
        return 0 if priority is None else int(priority[self.id])

    @property
    def deadline_s(self) -> float:
        """When its latency budget runs out; infinite if it has none."""
        budgets = self._table.workload.deadline_ms
        budget_ms = math.nan if budgets is None else float(budgets[self.id])
        return (
            math.inf if math.isnan(budget_ms) else self._table.arrival[self.id] / PS_PER_S + budget_ms / 1e3
        )

    @property
    def session_id(self) -> int | None:
        sessions = self._table.workload.session_id
        return None if sessions is None or sessions[self.id] < 0 else int(sessions[self.id])

    @property
    def is_length_pinned(self) -> bool:
        """Whether the client forces exactly `max_tokens` tokens, as benchmarks do with `ignore_eos`."""
        return self._table.workload.max_tokens_rule == "exact"

    def predict_output(self, error: Any) -> float:
        """What a length predictor would say, if its log error has this standard deviation."""
        return min(self._table.predict_output(self.id, error), float(self.max_tokens))


AnyRequest: TypeAlias = Request | Any
Number: TypeAlias = Any
"""For a policy's arguments. Compiled code would refuse NumPy's numbers, and give bare TypeErrors."""


def state_of(request: AnyRequest) -> RequestState:
    """The engine's way from a view back to the state."""
    return request._state  # noqa: SLF001
