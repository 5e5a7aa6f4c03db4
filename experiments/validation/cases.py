"""A measured run, and the traffic that stands for it in a simulation."""

from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import Any, Self

import numpy as np
import pandas as pd

from simkit.core.streams import stream
from simkit.core.workload import Floats, Ints

Settings = dict[str, Any]
_USUAL_SPREAD, _WIDEST_SPREAD = 0.1, 1.1
"""Of the logarithms of lengths: a random dataset's, and ShareGPT's."""
_MOST_SPREADS = 2.0
"""Benchmarks drop the longest samples."""


@dataclass(frozen=True)
class Lengths:
    """A run's prompts or outputs, as far as its totals tell."""

    mean: float
    spread: float | None = None
    """The standard deviation of their logarithms, if known."""

    def draw(self, count: int, guess: float, rng: np.random.Generator) -> Ints:
        normal = np.array([NormalDist().inv_cdf((n + 0.5) / count) for n in range(count)])
        shape = np.exp((guess if self.spread is None else self.spread) * np.minimum(normal, _MOST_SPREADS))
        ends = np.rint(np.cumsum(shape) * self.mean / shape.mean())
        return rng.permutation(np.maximum(np.diff(ends, prepend=0), 1).astype(np.int64))


@dataclass(frozen=True)
class Traffic:
    """What a file says of a run's traffic. Whatever it leaves out is drawn."""

    count: int
    lengths: tuple[Lengths, Lengths] | tuple[Ints, Ints]
    """Prompts and outputs."""
    arrival_s: Floats | None = None
    rates: Floats | None = None
    """Without times, the rate as each request was sent. Without either, all were due at once."""
    burstiness: float = 1.0
    max_concurrency: int | None = None

    @property
    def is_exact(self) -> bool:
        return self.rates is None and not isinstance(self.lengths[0], Lengths)

    def workload(self, draw: int = 0) -> Settings:
        """Draw 0 is the best guess. The others range over what the traffic may have been."""
        rng = stream(draw, "measured traffic")
        spread = _WIDEST_SPREAD * (draw * 0.618 % 1) if draw else _USUAL_SPREAD
        prompts, outputs = (
            each.draw(self.count, spread, rng) if isinstance(each, Lengths) else each for each in self.lengths
        )
        arrival_s = self._times(rng, draw)
        columns = {"arrival_s": arrival_s, "prompt_tokens": prompts, "output_tokens": outputs}
        arrivals: Settings = {"kind": "trace", "max_concurrency": self.max_concurrency}
        if self.max_concurrency and not arrival_s.any():
            arrivals = {"kind": "closed_loop", "concurrency": self.max_concurrency}
        return {
            "requests": pd.DataFrame(columns).to_dict("records"),
            "arrivals": arrivals,
            "max_tokens": "exact",
        }

    def _times(self, rng: np.random.Generator, draw: int) -> Floats:
        if self.rates is None:
            return np.zeros(self.count) if self.arrival_s is None else self.arrival_s
        shape = min(self.burstiness, 1e9)
        gaps = rng.standard_gamma(shape, self.count) / shape
        # vLLM's benchmark sends at exactly its rate, and others only on average.
        times = np.cumsum(gaps / (1 if draw else gaps.mean()) / self.rates)
        return np.asarray(times - times[0])


@dataclass(frozen=True)
class Case:
    """One measured run."""

    name: str
    figures: dict[str, float] = field(default_factory=dict)
    """By summary column, as far as the file states them."""
    requests: pd.DataFrame | None = None
    """In order of arrival: `arrival_s`, `ttft_ms`, `e2el_ms`, and `output_tokens` if the file has it.
    A request that was cut short has no latencies."""
    workload: Settings | None = None
    """The traffic, if the file describes it."""
    tensor_parallel_size: int | None = None
    num_completed: int | None = None
    seats: int | None = None
    """The server's `max_num_seqs`, unless the experiment sets it."""
    notes: tuple[str, ...] = ()
    traffic: Traffic | None = None
    """What `workload` was made from, for a benchmark's result."""
    tokens_per_gap: float | None = None
    """In the streamed replies."""
    unsound: tuple[str, ...] = ()
    """Latencies, such as `ttft`, that do not measure what the simulated ones do."""

    def with_traffic(self, traffic: Traffic | None) -> Self:
        return replace(self, traffic=traffic, workload=traffic.workload() if traffic else None)

    def with_notes(self, *notes: str) -> Self:
        return replace(self, notes=(*self.notes, *notes))


def in_order(requests: pd.DataFrame) -> pd.DataFrame:
    requests = requests.sort_values("arrival_s", kind="stable", ignore_index=True)
    return requests.assign(arrival_s=requests.arrival_s - requests.arrival_s.min())


def replay(requests: pd.DataFrame, max_concurrency: int | None = None) -> Traffic:
    """The requests at their own times, or as a closed loop if each was sent when another ended.

    Replayed at its times, a closed loop would swamp a simulated server that is a little slower.
    """
    lengths = requests.prompt_tokens.to_numpy(), requests.output_tokens.to_numpy()
    starts = requests.arrival_s.to_numpy()
    ends = np.sort((requests.arrival_s + requests.e2el_ms.fillna(np.inf) / 1e3).to_numpy())
    clients = max_concurrency or int(
        (np.arange(1, len(starts) + 1) - np.searchsorted(ends, starts, "right")).max()
    )
    idle_s = starts[clients:] - ends[: max(len(ends) - clients, 0)]
    if len(idle_s) and np.abs(idle_s).mean() < 0.02 * requests.e2el_ms.mean() / 1e3:
        return Traffic(len(starts), lengths, max_concurrency=clients)
    return Traffic(len(starts), lengths, starts, max_concurrency=max_concurrency)


def failure_notes(count: int) -> tuple[str, ...]:
    note = f"{count:,} of the measured requests failed, and are left out, with whatever load they made."
    return (note,) * (count > 0)
