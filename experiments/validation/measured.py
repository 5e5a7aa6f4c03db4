"""Compares an experiment with runs measured on a real server."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from simkit.core.errors import InputError, suggest
from simkit.core.run import Run
from simkit.core.scenario import Scenario
from simkit.core.simulation import simulate
from simkit.experiments.config.experiment import Experiment, plan
from simkit.experiments.config.overrides import apply_overrides
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.source import ExperimentLike, read_source
from simkit.experiments.execution.meter import Meter
from simkit.experiments.validation.cases import Case
from simkit.experiments.validation.diagnosis import diagnosed
from simkit.experiments.validation.errors import LATENCIES, METRICS, Comparison
from simkit.experiments.validation.measured_files import read_measured

_ARRIVAL_SLACK_S = 0.25
_GUESSED = (
    "A result lacks its requests' lengths or times, so some are drawn to match its totals. A result with "
    "every request, as from --save-detailed, is replayed exactly."
)
_ANY_WORKLOAD = "workload={requests: [{arrival_s: 0, prompt_tokens: 1, output_tokens: 1}]}"


class Outcome(NamedTuple):
    """One side of a comparison."""

    figures: Mapping[str, Any]
    requests: pd.DataFrame | None


@dataclass(frozen=True)
class Trial:
    """A measured run, and the simulation that should match it."""

    case: Case
    run: PlannedRun
    part: slice | None = None
    """Compare only these requests. All are simulated."""
    num_tokens: int | None = None
    """A KV pool in place of the experiment's."""

    def with_settings(self, values: Mapping[str, object]) -> Self:
        return replace(self, run=self.run.with_settings(values))

    @property
    def num_finished(self) -> int:
        return 0 if self.case.requests is None else int(self.case.requests.e2el_ms.notna().sum())

    def is_sound(self, metric: str) -> bool:
        return not any(f"_{latency}_" in metric for latency in self.case.unsound)

    def outcomes(self) -> tuple[Outcome, Outcome, list[str]]:
        """What was measured, what is simulated, and notes on the two."""
        case, scenario = self.case, with_pool(self.run.scenario(), self.num_tokens)
        run = simulate(scenario)
        notes = [*case.notes, *run.notes]
        if missing := len(run.requests) - run.summary["completed"]:
            notes.append(f"{case.name}: {missing} simulated requests did not complete. Check the settings.")
        if case.requests is None:
            return Outcome(case.figures, None), Outcome(run.summary, None), notes
        arrival_s = run.requests.arrival_s
        gap_s = np.abs(case.requests.arrival_s - (arrival_s - arrival_s.min())).max()
        if not case.traffic and scenario.workload.concurrency is None and gap_s > _ARRIVAL_SLACK_S:
            notes.append(
                f"{case.name}: the workload's arrivals are up to {gap_s:.3g} s from the measured ones."
            )
        return *self.pair(run), notes

    def pair(self, run: Run) -> tuple[Outcome, Outcome]:
        """The measured and the simulated requests that are to be compared."""
        measured, simulated = self.case.requests, run.requests
        assert measured is not None
        tokens = measured.get("output_tokens", simulated.generated_tokens)
        tpot_ms = (measured.e2el_ms - measured.ttft_ms) / (tokens - 1).where(tokens > 1)
        measured = measured.assign(output_tokens=tokens, tpot_ms=tpot_ms)
        finished = measured.index[measured.e2el_ms.notna()]
        kept = finished[self.part or slice(None)].difference(simulated.index[simulated.warmup])
        if len(kept) < len(measured):
            measured, simulated = measured.loc[kept], simulated.loc[kept]
            return Outcome(_latencies(measured), measured), Outcome(_latencies(simulated), simulated)
        duration_s = (measured.arrival_s + measured.e2el_ms / 1e3).max()
        figures = {
            "output_throughput": tokens.sum() / duration_s,
            **_latencies(measured),
            **self.case.figures,
        }
        return Outcome(figures, measured), Outcome(run.summary, simulated)


def with_pool(scenario: Scenario, num_tokens: int | None) -> Scenario:
    """With this KV pool, whichever setting sized its own."""
    if not num_tokens:
        return scenario
    pools = (replace(pool, num_blocks=num_tokens // pool.cache.block_size) for pool in scenario.pools)
    return replace(scenario, pools=tuple(pools))


def compare(trials: list[Trial], title: str = "", progress: bool = False) -> Comparison:
    comparison = Comparison(title)
    with closing(Meter(len(trials), sum(trial.run.num_requests for trial in trials), progress)) as meter:
        for trial in trials:
            measured, simulated, notes = trial.outcomes()
            comparison.add(
                trial.case.name, measured.figures, simulated.figures, filter(trial.is_sound, METRICS)
            )
            if measured.requests is not None and simulated.requests is not None:
                comparison.requests[trial.case.name] = (measured.requests, simulated.requests)
            comparison.notes = list(dict.fromkeys([*comparison.notes, *notes]))
            meter.finish_job(trial.run.num_requests)
    if not comparison.errors:
        raise InputError(" ".join(["no figure was both measured and simulated.", *comparison.notes]))
    return comparison


def plan_trials(
    experiment: ExperimentLike,
    measured: Path | Sequence[Path],
    overrides: Sequence[str] = (),
    label: str | None = None,
) -> list[Trial]:
    """Checks every case before any is simulated."""
    has_workload = apply_overrides(read_source(experiment), overrides).settings.get("workload") is not None
    cases = read_measured(measured)

    @cache
    def planned(*changes: str) -> PlannedRun:
        return _choose(plan(experiment, [*overrides, *changes]), label)

    trials = []
    for case in cases:
        if case.workload is None and case.requests is None and not has_workload:
            raise InputError(
                f"this key is required, since {case.name} lacks the load, the count or the lengths of its "
                "requests. Or give a result with every request: vLLM's with --save-detailed, or AIPerf's "
                "profile_export.jsonl.",
                ("workload",),
            )
        # One workload cannot stand for several runs, nor for a row that states its own.
        may_stand = has_workload and len(cases) == 1 and case.seats is None
        is_replaced = case.workload is not None and not (may_stand and _describes(planned(), case))
        size = (
            {"hardware.tensor_parallel_size": case.tensor_parallel_size} if case.tensor_parallel_size else {}
        )
        run = planned(*[_ANY_WORKLOAD] * is_replaced, *(f"{key}={value}" for key, value in size.items()))
        has_seats = "max_num_seqs" in type(run.scenario().pools[0].policy).model_fields
        if case.seats and has_seats and "max_num_seqs" not in run.settings["policy"]:
            run = run.with_settings({"policy.max_num_seqs": case.seats})
        if is_replaced:
            run = run.with_settings({"workload": case.workload, **size})
            case = case.with_notes(*["The file's traffic replaces the experiment's workload."] * has_workload)
            if case.traffic and not case.traffic.is_exact:
                case = case.with_notes(_GUESSED)
        trials.append(_checked(case, run, is_replaced))
    return trials


def _describes(run: PlannedRun, case: Case) -> bool:
    """Whether the run's own workload may be the measured traffic, in more detail than the file has."""
    own, measured = (
        each.scenario().workload for each in (run, run.with_settings({"workload": case.workload}))
    )
    if own.concurrency != measured.concurrency or (case.requests is not None and len(own) != len(measured)):
        return False
    figures = [
        [each.prompt_tokens.mean(), each.output_tokens.mean(), np.ptp(each.arrival_s) / len(each)]
        for each in (own, measured)
    ]
    return bool(np.allclose(figures[0], figures[1], rtol=0.1 + 1 / len(own) ** 0.5, atol=1e-3))


def _choose(experiment: Experiment, label: str | None) -> PlannedRun:
    runs = {run.label: run for run in experiment.runs}
    if label is None and len(runs) == 1:
        return experiment.runs[0]
    if label is None or label not in runs:
        message = f"say with --run which run was measured. {suggest(label or '', runs)}"
        raise InputError(message, place=experiment.source.file)
    return runs[label]


def _checked(case: Case, run: PlannedRun, has_own_traffic: bool) -> Trial:
    try:
        scenario = run.scenario()
    except InputError as error:
        raise InputError(f"cannot simulate {case.name}: {error}") from None
    num_requests = len(scenario.workload)
    if case.requests is not None and len(case.requests) != num_requests:
        mend = (
            "Remove the workload to replay the file's."
            if case.workload
            else "Give the traffic that was measured."
        )
        raise InputError(
            f"{case.name} has {len(case.requests):,} requests and the workload has {num_requests:,}. {mend}"
        )
    if case.requests is None and case.num_completed not in (None, num_requests):
        note = (
            f"{case.name} completed {case.num_completed:,} requests, and the workload has {num_requests:,}."
        )
        case = case.with_notes(note)
    if case.traffic:
        case = replace(diagnosed(case, scenario), traffic=case.traffic if has_own_traffic else None)
    return Trial(case, replace(run, num_requests=num_requests))


def _latencies(requests: pd.DataFrame) -> dict[str, float]:
    figures = {}
    for latency in LATENCIES:
        values = requests[f"{latency}_ms"].astype(float)
        figures[f"mean_{latency}_ms"] = values.mean()
        figures[f"median_{latency}_ms"] = values.median()
        figures[f"p99_{latency}_ms"] = float(values.quantile(0.99))
    return figures
