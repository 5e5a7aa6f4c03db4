"""Makes a run's requests from the workload, and keeps what became of each."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from simkit.core.clock import PS_PER_S
from simkit.core.engine.pauses import PausePlan
from simkit.core.engine.request import Request
from simkit.core.streams import stream
from simkit.core.workload import Floats, Workload

STATUSES = ("completed", "rejected", "cancelled")
COMPLETED, REJECTED, CANCELLED = range(3)
OPEN = -1

UNLIMITED_CONTEXT = 2**30
_PROGRESS_EVERY = 4096


class Roster:
    """Columns are memoryviews of arrays: the engine reads single entries, and the analysis whole columns."""

    def __init__(
        self,
        workload: Workload,
        max_model_len: int,
        kv_capacity: int | None,
        seed: int,
        pauses: PausePlan | None,
        progress: Callable[[int], None] | None,
    ) -> None:
        self.workload = workload
        self.max_model_len = max_model_len
        self.num_ended = 0
        self.reasons: dict[int, str] = {}
        self._seed = seed
        self._pauses = pauses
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
        self.status = np.full(count, OPEN, np.int8).data
        self.first_token = np.full(count, -1, np.int64).data
        self.finish = np.full(count, -1, np.int64).data
        self.generated = np.zeros(count, np.int32).data
        self.preemptions = np.zeros(count, np.int32).data
        self.cached_tokens = np.zeros(count, np.int32).data
        self.padding = np.zeros(count, np.int32).data
        self.is_buffered = np.zeros(count, np.bool_).data
        self.replica = np.full(count, -1, np.int32).data
        self.decode_replica = np.full(count, -1, np.int32).data

    def make(self, id: int) -> Request:
        request = Request(
            self, id, self.arrival[id], self.prompt_tokens[id], self.max_tokens[id], self.output_tokens[id]
        )
        if self._pauses is not None:
            request._pauses = self._pauses.for_request(id, self.output_tokens[id])
        return request

    def end(self, id: int, time: int, status: int) -> None:
        self.status[id] = status
        self.finish[id] = time
        self.num_ended += 1
        if self._progress is not None and self.num_ended % _PROGRESS_EVERY == 0:
            self._progress(self.num_ended)

    def predict_output(self, id: int, error: float) -> float:
        return float(self.output_tokens[id] * math.exp(error * self._prediction_noise[id]))

    @cached_property
    def _prediction_noise(self) -> Floats:
        return stream(self._seed, "predictions").standard_normal(len(self.workload))
