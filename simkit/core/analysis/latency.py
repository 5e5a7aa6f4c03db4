"""Each request's latencies, as `vllm bench serve` defines them, and the figures of any group of requests."""

from typing import Any

import numpy as np

from simkit.core.analysis.arrays import Array, blocks
from simkit.core.analysis.columns import PERCENTILES
from simkit.core.analysis.demand import Demand
from simkit.core.analysis.gaps import Distribution, Gaps
from simkit.core.analysis.overload import Verdict, judge
from simkit.core.analysis.reuse import reusable_tokens
from simkit.core.analysis.steady import steady_window
from simkit.core.analysis.timeline import Timeline
from simkit.core.clock import PS_PER_MS, PS_PER_S, to_ps
from simkit.core.scenario import RequestBounds, Scenario
from simkit.core.state import record as log
from simkit.core.state.table import CANCELLED, COMPLETED, REJECTED, RequestTable

MS_COLUMNS = ("ttft_ms", "tpot_ms", "max_itl_ms", "e2el_ms", "queue_ms")
_ALL = slice(None)


class Latencies:
    """Times are picoseconds."""

    def __init__(self, line: Timeline, table: RequestTable, scenario: Scenario) -> None:
        self._table, self._scenario = table, scenario
        self.arrival, self.finish = np.asarray(table.arrival), np.asarray(table.finish)
        self.status, self.generated = np.asarray(table.status), np.asarray(table.generated)
        self.is_completed = self.status == COMPLETED
        self.is_counted = self.arrival >= self.arrival.min() + to_ps(scenario.warmup_s)
        is_buffered = np.asarray(table.is_buffered)
        self.first_token = np.asarray(table.first_token)
        if is_buffered.any() or not self.is_completed.all():
            self.first_token = np.where(is_buffered, self.finish, self.first_token)
            self.first_token[~self.is_completed & (is_buffered | (self.first_token > self.finish))] = -1
        self._has_gaps = self.is_completed & ~is_buffered & (self.generated > 1)

        self.admission = self.finish.copy()
        queued = line.marks_in(log.QUEUED)
        self.admission[line.id[queued]] = line.start[line.end_row(queued)]

        demand, workload = self._demand(line), scenario.workload
        self.verdict = judge(demand) if workload.concurrency is None else Verdict.NO_RATE
        self._steady = steady_window(demand, self.is_completed, self.arrival.min() + to_ps(scenario.warmup_s))
        del demand, queued  # to make room for the gaps
        gaps = Gaps(line)
        self._worst_gap = gaps.worst()
        self._is_good = self._good_requests()
        served = np.flatnonzero((self.status != REJECTED) & (workload.hash_ids is not None))
        order = served[np.argsort(self.admission[served])]
        self._reusable = reusable_tokens(workload, order, scenario.pools[0].cache.block_size)

        self.figures = self._figures(gaps, np.ones_like(self.is_counted))
        self.class_figures = {
            name: self._figures(gaps, np.asarray(workload.class_index == index))
            for index, name in enumerate(workload.class_names)
        }

    def ms(self, column: str, ids: Array | slice = _ALL) -> Array:
        """One of `MS_COLUMNS` for these requests, with NaN where it does not apply."""
        if column == "tpot_ms":
            decoding = _ms(self.finish[ids] - self.first_token[ids], self._has_gaps[ids])
            return np.asarray(decoding / np.maximum(self.generated[ids] - 1, 1))
        if column == "max_itl_ms":
            return _ms(self._worst_gap[ids], self._has_gaps[ids])
        ends = {"ttft_ms": self.first_token, "e2el_ms": self.finish, "queue_ms": self.admission}[column]
        in_front = np.asarray(self._table.front_end)[ids] if column == "queue_ms" else 0
        return _ms(ends[ids] - self.arrival[ids] - in_front, self.is_completed[ids])

    def _demand(self, line: Timeline) -> Demand:
        workload, is_served = self._scenario.workload, self.status != REJECTED
        queued = self.arrival + np.asarray(self._table.front_end)
        return Demand(
            np.minimum(queued, self.finish) - np.asarray(self._table.client_wait),
            self.admission,
            np.where(self.first_token < 0, self.finish, self.first_token),
            self.finish,
            workload.prompt_tokens * is_served,
            self.generated,
            _fastest_token(line),
            workload.follows,
            0.0 if workload.think_s is None else workload.think_s * PS_PER_S,
        )

    def _figures(self, gaps: Gaps, members: Array) -> dict[str, Any]:
        """Rates are over the whole run, also for a class."""
        table, workload, group = self._table, self._scenario.workload, members & self.is_counted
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
        good, rejected = self._is_good, group & (self.status == REJECTED)

        def rate(amount: float) -> float | None:
            return float(amount / duration_s) if duration_s else None

        def share(tokens: Array) -> float | None:
            return float(tokens[done].sum(dtype=np.int64) / prompts) if prompts else None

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
            "steady_request_throughput": self._steady_rate(members & self.is_completed),
            "steady_request_goodput": None if good is None else self._steady_rate(members & good),
            "slo_attainment": float(good[group].mean()) if good is not None and group.any() else None,
            **_spread("ttft", self.ms("ttft_ms")[done]),
            **_spread("tpot", self.ms("tpot_ms")[group & self._has_gaps]),
            **_spread("itl", gaps.pool(group & self._has_gaps)),
            **_spread("e2el", e2el_ms := self.ms("e2el_ms")[done]),
            "p99_max_itl_ms": _percentile(self.ms("max_itl_ms")[group & self._has_gaps], 99),
            "mean_normalized_latency_ms": float(np.mean(e2el_ms / self.generated[done])) if outputs else None,
            "median_queue_ms": _percentile(self.ms("queue_ms")[done], 50),
            "deadline_miss_share": self._deadline_miss_share(group),
            "preemptions": int(np.asarray(table.preemptions)[group].sum(dtype=np.int64)),
            "cached_tokens": int(np.asarray(table.cached_tokens)[group].sum(dtype=np.int64)),
            "prefix_hit_rate": share(np.asarray(table.cached_tokens)),
            "max_prefix_hit_rate": share(self._reusable),
        }

    def _steady_rate(self, counts: Array) -> float | None:
        if self._steady is None:
            return None
        start, end = self._steady
        return float((counts & (start < self.finish) & (self.finish <= end)).sum() / (end - start) * PS_PER_S)

    def _deadline_miss_share(self, group: Array) -> float | None:
        budgets_ms = self._scenario.workload.deadline_ms
        if budgets_ms is None or not (bound := group & ~np.isnan(budgets_ms)).any():
            return None
        return float(np.mean(~(self.ms("e2el_ms")[bound] <= budgets_ms[bound])))

    def _good_requests(self) -> Array | None:
        """Each is judged by its class's bounds, if that has its own. None if there are no bounds at all."""
        scenario, workload = self._scenario, self._scenario.workload
        own = {name: goal.per_request for name, goal in scenario.class_goals.items()}
        if not any(bounds.model_dump(exclude_none=True) for bounds in (scenario.goodput, *own.values())):
            return None
        good = self._meets(scenario.goodput)
        for index, name in enumerate(workload.class_names):
            if name in own:
                good = np.where(workload.class_index == index, self._meets(own[name]), good)
        return good

    def _meets(self, bounds: RequestBounds) -> Array:
        good: Array = self.is_completed.copy()
        for column, bound in bounds.model_dump(exclude_none=True).items():
            has_no_gap = self.generated == 1 if column in ("tpot_ms", "max_itl_ms") else False
            good &= (self.ms(column) <= bound) | has_no_gap
        return good


def _fastest_token(line: Timeline) -> float:
    """The time of a token when steps are at their shortest."""
    if not len(line.spans.rows):
        return 0.0
    blocks_of_rows = (line.spans.rows[block] for block in blocks(0, len(line.spans.rows)))
    step = min(float((line.rows.first(rows) + line.rows.delay(rows)).min()) for rows in blocks_of_rows)
    return step * float(max(line.spans.steps[:].sum(), 1) / max(line.span_tokens[:].sum(), 1))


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
