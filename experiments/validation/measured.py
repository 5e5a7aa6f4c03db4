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
from simkit.experiments.config.experiment import Experiment, plan
from simkit.experiments.config.overrides import apply_overrides
from simkit.experiments.config.planned import PlannedRun
from simkit.experiments.config.source import ExperimentLike, read_source
from simkit.experiments.execution.meter import Meter
from simkit.experiments.validation.errors import LATENCIES, Comparison
from simkit.experiments.validation.measured_files import Case, read_measured

_ARRIVAL_SLACK_S = 0.25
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

    def with_settings(self, values: Mapping[str, object]) -> Self:
        return replace(self, run=self.run.with_settings(values))

    def outcomes(self) -> tuple[Outcome, Outcome, list[str]]:
        """What was measured, what is simulated, and notes on the two."""
        case, run = self.case, self.run.simulate()
        notes = [*case.notes, *run.notes]
        if missing := len(run.requests) - run.summary["completed"]:
            notes.append(f"{case.name}: {missing} simulated requests did not complete. Check the settings.")
        if case.requests is None:
            return Outcome(case.figures, None), Outcome(run.summary, None), notes
        measured, simulated = case.requests, run.requests
        is_open = self.run.scenario().workload.concurrency is None
        gap_s = np.abs(measured.arrival_s - (simulated.arrival_s - simulated.arrival_s.min())).max()
        if is_open and gap_s > _ARRIVAL_SLACK_S:
            notes.append(
                f"{case.name}: the workload's arrivals are up to {gap_s:.3g} s from the measured ones."
            )
        tokens = measured.get("output_tokens", simulated.generated_tokens)
        tpot_ms = (measured.e2el_ms - measured.ttft_ms) / (tokens - 1).where(tokens > 1)
        measured = measured.assign(output_tokens=tokens, tpot_ms=tpot_ms)
        if self.part is not None or simulated.warmup.any():
            kept = simulated.index[self.part or slice(None)].difference(simulated.index[simulated.warmup])
            measured, simulated = measured.loc[kept], simulated.loc[kept]
            return Outcome(_latencies(measured), measured), Outcome(_latencies(simulated), simulated), notes
        duration_s = (measured.arrival_s + measured.e2el_ms / 1e3).max()
        figures = {"output_throughput": tokens.sum() / duration_s, **_latencies(measured), **case.figures}
        return Outcome(figures, measured), Outcome(run.summary, simulated), notes


def compare(trials: list[Trial], title: str = "", progress: bool = False) -> Comparison:
    comparison = Comparison(title)
    with closing(Meter(len(trials), sum(trial.run.num_requests for trial in trials), progress)) as meter:
        for trial in trials:
            measured, simulated, notes = trial.outcomes()
            comparison.add(trial.case.name, measured.figures, simulated.figures)
            if measured.requests is not None and simulated.requests is not None:
                comparison.requests[trial.case.name] = (measured.requests, simulated.requests)
            comparison.notes = list(dict.fromkeys([*comparison.notes, *notes]))
            meter.finish_job(trial.run.num_requests)
    if not comparison.errors:
        raise InputError(" ".join(["no figure was both measured and simulated.", *comparison.notes]))
    return comparison


def plan_trials(
    experiment: ExperimentLike, measured: Path, overrides: Sequence[str] = (), label: str | None = None
) -> list[Trial]:
    """Checks every case before any is simulated."""
    has_workload = apply_overrides(read_source(experiment), overrides).settings.get("workload") is not None
    cases = read_measured(measured)

    @cache
    def planned(*changes: str) -> PlannedRun:
        return _choose(plan(experiment, [*overrides, *changes]), label)

    trials = []
    for case in cases:
        # One workload cannot stand for several runs, nor for a row that states its own.
        is_replaced = case.workload is not None and not (
            has_workload and len(cases) == 1 and case.seats is None
        )
        size = (
            {"hardware.tensor_parallel_size": case.tensor_parallel_size} if case.tensor_parallel_size else {}
        )
        run = planned(*[_ANY_WORKLOAD] * is_replaced, *(f"{key}={value}" for key, value in size.items()))
        has_seats = "max_num_seqs" in type(run.scenario().pools[0].policy).model_fields
        if case.seats and has_seats and "max_num_seqs" not in run.settings["policy"]:
            run = run.with_settings({"policy.max_num_seqs": case.seats})
        if is_replaced:
            run = run.with_settings({"workload": case.workload, **size})
            notes = ["The file's traffic replaces the experiment's workload."] * has_workload
            case = replace(case, notes=(*case.notes, *notes))
        trials.append(_checked(case, run, measured))
    return trials


def _choose(experiment: Experiment, label: str | None) -> PlannedRun:
    runs = {run.label: run for run in experiment.runs}
    if label is None and len(runs) == 1:
        return experiment.runs[0]
    if label is None or label not in runs:
        message = f"say with --run which run was measured. {suggest(label or '', runs)}"
        raise InputError(message, place=experiment.source.file)
    return runs[label]


def _checked(case: Case, run: PlannedRun, measured: Path) -> Trial:
    try:
        num_requests = len(run.scenario().workload)
    except InputError as error:
        raise InputError(f"cannot simulate {case.name}: {error}", place=str(measured)) from None
    if case.requests is not None and len(case.requests) != num_requests:
        mend = (
            "Remove the workload to replay the file's."
            if case.workload
            else "Give the traffic that was measured."
        )
        raise InputError(
            f"{measured} has {len(case.requests):,} requests and the workload has {num_requests:,}. {mend}"
        )
    if case.requests is None and case.num_completed not in (None, num_requests):
        note = (
            f"{case.name} completed {case.num_completed:,} requests, and the workload has {num_requests:,}."
        )
        case = replace(case, notes=(*case.notes, note))
    return Trial(case, replace(run, num_requests=num_requests))


def _latencies(requests: pd.DataFrame) -> dict[str, float]:
    figures = {}
    for latency in LATENCIES:
        values = requests[f"{latency}_ms"].astype(float)
        figures[f"mean_{latency}_ms"] = values.mean()
        figures[f"median_{latency}_ms"] = values.median()
        figures[f"p99_{latency}_ms"] = float(values.quantile(0.99))
    return figures
