"""A run's requests as columns: what each asks for, and what became of it."""

import math
from collections.abc import Callable
from typing import Any, Final

import numpy as np

from simkit.core.clock import PS_PER_S
from simkit.core.front_end import FrontEnd
from simkit.core.state.pauses import PausePlan
from simkit.core.streams import stream
from simkit.core.workload import Floats, Workload

STATUSES: Final = ("completed", "rejected", "cancelled")
COMPLETED: Final = 0
REJECTED: Final = 1
CANCELLED: Final = 2
OPEN: Final = -1

UNLIMITED_CONTEXT: Final = 2**30
_PROGRESS_EVERY: Final = 4096


class RequestTable:
    """Columns are memoryviews of arrays: the engine reads single entries, and the analysis whole columns."""

    def __init__(
        self,
        workload: Workload,
        max_model_len: int,
        kv_capacity: int | None,
        seed: int,
        pauses: PausePlan | None,
        progress: Callable[[int], None] | None,
        front_end: FrontEnd | None = None,
    ) -> None:
        self.workload = workload
        self.max_model_len = max_model_len
        self.num_ended = 0
        self.reasons: dict[int, str] = {}
        self.pauses = pauses
        self._seed = seed
        self._prediction_noise: Floats | None = None
        self._progress = progress

        limit = np.clip(np.minimum(workload.max_tokens, max_model_len - workload.prompt_tokens), 0, None)
        if workload.max_tokens_rule == "context" and max_model_len == UNLIMITED_CONTEXT and kv_capacity:
            # With no context limit, "whatever fits" is the pool. What cannot fit is rejected, not cut.
            limit = np.minimum(
                limit, np.maximum(kv_capacity - workload.prompt_tokens, workload.output_tokens)
            )
        self.prompt_tokens = np.array(workload.prompt_tokens, np.int32).data
        self.max_tokens = limit.astype(np.int32).data
        self.output_tokens = np.minimum(workload.output_tokens, limit).astype(np.int32).data
        self.arrival = np.rint(workload.arrival_s * PS_PER_S).astype(np.int64).data

        count = len(workload)
        self.front_end = np.zeros(count, np.int64).data
        """From `arrival`, when it is sent, until it reaches a replica."""
        if front_end is not None:
            delay_s = front_end.latency_ms / 1e3 + workload.prompt_tokens * front_end.prompt_token_us / 1e6
            self.front_end = np.rint(delay_s * PS_PER_S).astype(np.int64).data
        self.client_wait = np.zeros(count, np.int64).data
        """Before `arrival`, while its client had too many requests in flight."""
        self.status = np.full(count, OPEN, np.int8).data
        self.first_token = np.full(count, -1, np.int64).data
        self.finish = np.full(count, -1, np.int64).data
        self.generated = np.zeros(count, np.int32).data
        self.preemptions = np.zeros(count, np.int32).data
        self.cached_tokens = np.zeros(count, np.int32).data
        self.padding = np.zeros(count, np.int32).data
        self.is_buffered = np.zeros(count, np.bool_).data
        self.replica = np.full(count, -1, np.int32).data
        self.rank = np.zeros(count, np.int32).data
        self.decode_replica = np.full(count, -1, np.int32).data

    def end(self, id: int, time: int, status: int) -> None:
        self.status[id] = status
        self.finish[id] = time
        self.num_ended += 1
        if self._progress is not None and self.num_ended % _PROGRESS_EVERY == 0:
            self._progress(self.num_ended)

    def predict_output(self, id: int, error: Any) -> float:
        if self._prediction_noise is None:
            self._prediction_noise = stream(self._seed, "predictions").standard_normal(len(self.workload))
        return float(self.output_tokens[id] * math.exp(error * self._prediction_noise[id]))
