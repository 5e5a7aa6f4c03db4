"""When each token came, from a run's tables."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from simkit.core.clock import GRACE_S
from simkit.core.errors import InputError

Array = NDArray[Any]
_STEPS_AT_ONCE = 1 << 20
_MOST_ROWS = 10**7


class Tokens:
    """Decode steps are numbered through. A decode phase has consecutive ones, from its `decode_index` on."""

    def __init__(
        self, requests: pd.DataFrame, steps: pd.DataFrame, phases: pd.DataFrame, verifications: pd.DataFrame
    ) -> None:
        if "decode_index" not in steps:
            raise InputError("this run was stored without its tokens' times. Run the experiment again.")
        self._requests = requests
        self._steps = steps[steps["decode_seqs"] > 0].sort_values("decode_index")
        self._prompts = phases[phases["gives_token"] & (phases["phase"] == "prefill")]
        decodes = phases[phases["gives_token"] & (phases["phase"] == "decode")]
        self._ids, self._firsts = decodes["id"].to_numpy(), decodes["decode_index"].to_numpy(np.int64)
        self._gains = verifications["tokens"].to_numpy()
        # Before each decode phase, the steps of all earlier ones.
        self._edges = np.cumsum(np.append(0, decodes["tokens"]), dtype=np.int64)
        if len(self._gains):
            self._edges = np.cumsum(np.append(0, self._gains), dtype=np.int64).searchsorted(self._edges)

    def times(self, id: int) -> Array:
        if id not in range(len(self._requests)):
            raise InputError(f"there is no request {id!r}. Ids run from 0 to {len(self._requests) - 1}.")
        request = self._requests.iloc[int(id)]
        _, decoded_s, gains = self._decoded(*self._edges[self._ids.searchsorted([id, id + 1])])
        times = np.sort(np.append(self._prompts["end_s"][self._prompts["id"] == id], decoded_s.repeat(gains)))
        # A lockstep batch may keep its tokens to the end, and a client that gave up gets no more.
        times = np.maximum(times, request["first_token_s"])
        return np.asarray(times[times <= np.fmin(request["finish_s"] + GRACE_S, np.inf)])

    def service(self, interval_s: float) -> pd.DataFrame:
        codes, names = self._requests["class"].fillna("all").factorize()
        end_s = np.fmax.reduce([0.0, self._prompts["end_s"].max(), self._requests["finish_s"].max()])
        if not (math.isfinite(interval_s) and interval_s > end_s * len(names) / _MOST_ROWS):
            least_s = end_s * len(names) / _MOST_ROWS
            raise InputError(f"interval_s is {interval_s!r}. Give a number of seconds above {least_s:.2g}.")
        count = max(math.ceil((end_s - GRACE_S) / interval_s), 1)

        def binned(ids: Array, times_s: Array, tokens: Array) -> Array:
            places = np.clip((times_s - GRACE_S) // interval_s, 0, count - 1).astype(np.int64)
            return np.bincount(codes[ids] * count + places, tokens, len(names) * count).astype(np.int64)

        ids, ends_s = self._prompts["id"].to_numpy(), self._prompts["end_s"].to_numpy()
        is_first = np.diff(ids, prepend=-1) != 0
        prompts = binned(ids, ends_s, self._requests["prompt_tokens"].to_numpy()[ids] * is_first)
        outputs = sum((binned(*part) for part in self._all_decoded()), binned(ids, ends_s, np.ones(len(ids))))
        return pd.DataFrame(
            {
                "class": np.repeat(np.asarray(names), count),
                "start_s": np.tile(np.arange(count) * float(interval_s), len(names)),
                "prompt_tokens": prompts,
                "output_tokens": outputs,
            }
        )

    def _all_decoded(self) -> Iterator[tuple[Array, Array, Array]]:
        for start in range(0, self._edges[-1], _STEPS_AT_ONCE):
            yield self._decoded(start, min(start + _STEPS_AT_ONCE, self._edges[-1]))

    def _decoded(self, start: int, stop: int) -> tuple[Array, Array, Array]:
        """For these of all the phases' steps: the request, when its tokens came, and how many."""
        numbers = np.arange(start, stop)
        phases = self._edges.searchsorted(numbers, "right") - 1
        indexes = self._firsts[phases] + numbers - self._edges[phases]
        rows = self._steps["decode_index"].to_numpy().searchsorted(indexes, "right") - 1
        first, count, start_s, duration_s, growth_s, pipeline_s = (
            self._steps[name].to_numpy()[rows]
            for name in ("decode_index", "num_steps", "start_s", "duration_s", "growth_s", "pipeline_s")
        )
        done = indexes - first + 1
        times_s = start_s + duration_s * done / count - growth_s * done * (count - done) / 2 + pipeline_s
        gains = self._gains[start:stop] if len(self._gains) else np.ones(len(numbers), np.int8)
        return self._ids[phases], times_s, gains
