"""Each request's latencies, as `vllm bench serve` defines them, and the figures of any group of requests."""

from typing import Any

import numpy as np

from simkit.core.analysis.arrays import Array
from simkit.core.analysis.columns import PERCENTILES
from simkit.core.analysis.gaps import Distribution, Gaps
from simkit.core.analysis.overload import is_overloaded
from simkit.core.analysis.timeline import Timeline
from simkit.core.clock import PS_PER_MS, PS_PER_S, to_ps
from simkit.core.scenario import Scenario
from simkit.core.state import record as log
from simkit.core.state.table import CANCELLED, COMPLETED, REJECTED, RequestTable


class Latencies:
    """Times are picoseconds, and the `_ms` columns are NaN where they do not apply."""

    def __init__(self, line: Timeline, table: RequestTable, scenario: Scenario) -> None:
        self._table, self._scenario = table, scenario
        self.arrival, self.finish = np.asarray(table.arrival), np.asarray(table.finish)
        self.status, self.generated = np.asarray(table.status), np.asarray(table.generated)
        self.is_completed = self.status == COMPLETED
        self.is_counted = self.arrival >= self.arrival.min() + to_ps(scenario.warmup_s)
        is_buffered = np.asarray(table.is_buffered)
        self.first_token = np.where(is_buffered, self.finish, np.asarray(table.first_token))
        self.first_token[~self.is_completed & (is_buffered | (self.first_token > self.finish))] = -1
        self._has_gaps = self.is_completed & ~is_buffered & (self.generated > 1)

        self._queued = self.arrival + np.asarray(table.front_end)
        self.admission = self.finish.copy()
        queued = line.marks_in(log.QUEUED)
        self.admission[line.id[queued]] = line.start[line.end_row[queued]]
        decode_times = (line.rows["first"] + line.delay)[line.decode_seqs > 0]
        self._fastest_decode = float(decode_times.min()) if len(decode_times) else 0.0
        self._fastest_decode *= max(line.span_steps.sum(), 1) / max(line.span_tokens.sum(), 1)
        gaps = Gaps(line)

        self.ttft_ms = _ms(self.first_token - self.arrival, self.is_completed)
        self.e2el_ms = _ms(self.finish - self.arrival, self.is_completed)
        self.queue_ms = _ms(self.admission - self._queued, self.is_completed)
        self.tpot_ms = _ms(self.finish - self.first_token, self._has_gaps) / np.maximum(self.generated - 1, 1)
        self.max_itl_ms = _ms(gaps.worst(), self._has_gaps)

        self.figures = self._figures(gaps, self.is_counted)
        self.class_figures = {
            name: self._figures(gaps, self.is_counted & (scenario.workload.class_index == index))
            for index, name in enumerate(scenario.workload.class_names)
        }

    def is_overloaded(self) -> bool | None:
        if self._scenario.workload.concurrency is not None:
            return None
        served = self.status != REJECTED
        life = self._fastest_decode * np.median(self.generated[served]) if served.any() else 0.0
        return is_overloaded(
            (np.minimum(self._queued, self.finish) - np.asarray(self._table.client_wait))[served],
            self.admission[served],
            self.finish[served],
            float(life),
        )

    def _figures(self, gaps: Gaps, group: Array) -> dict[str, Any]:
        """Rates are over the whole run, also for a class."""
        table, workload = self._table, self._scenario.workload
        done, ended = group & self.is_completed, self.is_counted & self.is_completed
        duration_s = (
            (self.finish[ended].max() - self.arrival[self.is_counted].min()) / PS_PER_S
            if ended.any()
            else 0.0
        )
        prompts, outputs = (
            int(workload.prompt_tokens[done].sum()),
            int(self.generated[done].sum(dtype=np.int64)),
        )
        good, rejected = self._is_good(), group & (self.status == REJECTED)

        def rate(amount: float) -> float | None:
            return float(amount / duration_s) if duration_s else None

        return {
            "completed": int(done.sum()),
            "rejected": int(rejected.sum()),
            "rejected_too_long": int((rejected & (workload.prompt_tokens >= table.max_model_len)).sum()),
            "cancelled": int((group & (self.status == CANCELLED)).sum()),
            "truncated": int((done & (self.generated < workload.output_tokens)).sum()),
            "duration_s": float(duration_s) if ended.any() else None,
            "total_input_tokens": prompts,
            "total_output_tokens": outputs,
            "request_throughput": rate(done.sum()),
            "output_throughput": rate(outputs),
            "total_token_throughput": rate(prompts + outputs),
            "request_goodput": None if good is None else rate((done & good).sum()),
            **_spread("ttft", self.ttft_ms[done]),
            **_spread("tpot", self.tpot_ms[group & self._has_gaps]),
            **_spread("itl", gaps.pool(group & self._has_gaps)),
            **_spread("e2el", self.e2el_ms[done]),
            "p99_max_itl_ms": _percentile(self.max_itl_ms[group & self._has_gaps], 99),
            "mean_normalized_latency_ms": float(np.mean(self.e2el_ms[done] / self.generated[done]))
            if outputs
            else None,
            "median_queue_ms": _percentile(self.queue_ms[done], 50),
            "deadline_miss_share": self._deadline_miss_share(group),
            "preemptions": int(np.asarray(table.preemptions)[group].sum(dtype=np.int64)),
            "cached_tokens": int(np.asarray(table.cached_tokens)[group].sum(dtype=np.int64)),
        }

    def _deadline_miss_share(self, group: Array) -> float | None:
        budgets_ms = self._scenario.workload.deadline_ms
        if budgets_ms is None or not (bound := group & ~np.isnan(budgets_ms)).any():
            return None
        return float(np.mean(~(self.e2el_ms[bound] <= budgets_ms[bound])))

    def _is_good(self) -> Array | None:
        bounds = self._scenario.goodput.model_dump(exclude_none=True)
        if not bounds:
            return None
        good: Array = self.is_completed.copy()
        for column, bound in bounds.items():
            has_no_gap = self.generated == 1 if column in ("tpot_ms", "max_itl_ms") else False
            good &= (getattr(self, column) <= bound) | has_no_gap
        return good


def _ms(times: Array, applies: Array) -> Array:
    return np.where(applies, times / PS_PER_MS, np.nan)


def _percentile(values: Array, percent: float) -> float | None:
    return float(np.percentile(values, percent)) if len(values) else None


def _spread(metric: str, values: Array | Distribution) -> dict[str, float | None]:
    names = [f"{figure}_{metric}_ms" for figure in ("mean", *PERCENTILES, "max")]
    if not (values.count if isinstance(values, Distribution) else len(values)):
        return dict.fromkeys(names)
    if isinstance(values, Distribution):
        in_ps = [values.total / values.count, *map(values.percentile, PERCENTILES.values()), values.largest]
        figures = [figure / PS_PER_MS for figure in in_ps]
    else:
        figures = [values.mean(), *np.percentile(values, list(PERCENTILES.values())), values.max()]
    return dict(zip(names, map(float, figures), strict=True))
