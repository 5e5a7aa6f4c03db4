"""Runs in Chrome's trace event format, for Perfetto: a track of steps per replica, and one per request."""

import json
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd

from simkit.core.causes import column
from simkit.core.files import write_text
from simkit.core.run import Run
from simkit.core.version import SIGNATURE
from simkit.experiments.plots.catalog import CHROME_TRACE
from simkit.experiments.results import Results

FILE_NAME = CHROME_TRACE
MAX_ROWS = 200_000
"""Steps and phases over all runs. Many more make a file that a browser opens slowly, or not at all."""

Event = dict[str, Any]
_FRONT_END = column("front_end")
_STEP_DETAILS = (
    "num_steps",
    "prefill_tokens",
    "decode_seqs",
    "padding_tokens",
    "finished_seqs",
    "stop_reason",
)
_MODE_DETAILS = ("draft_tokens", "accepted_tokens", "pipeline_s")
"""A pipeline's track is its first stage, and `pipeline_s` the rest of the batch's way."""
_COUNTERS = ("waiting", "running", "kv_used_tokens")


def write_chrome_trace(results: Results, labels: Sequence[str], folder: Path) -> list[str]:
    """Returns a sentence for each run that is too long to be there whole."""
    events: list[Event] = []
    cuts = []
    process_ids = count(1)
    for label in labels:
        run = results.runs[label]
        starts = pd.concat([run.steps["start_s"], run.phases["start_s"]])
        most = MAX_ROWS // len(labels)
        until_s = starts.nsmallest(most).max() if len(starts) > most else float("inf")
        if len(starts) > most:
            cuts.append(f"{label}: the trace holds what starts in the first {until_s:,.1f} s.")
        events += _steps(run, label, next(process_ids), until_s)
        events += _requests(run, label, next(process_ids), until_s)
    about = {"generator": SIGNATURE, "cuts": cuts}
    trace = {"traceEvents": events, "displayTimeUnit": "ms", "otherData": about}
    (folder / FILE_NAME).parent.mkdir(exist_ok=True)
    write_text(folder / FILE_NAME, json.dumps(trace, separators=(",", ":")))
    return cuts


def _name(what: str, name: str, pid: int, tid: int = 0) -> Event:
    return {"ph": "M", "name": f"{what}_name", "pid": pid, "tid": tid, "args": {"name": name}}


def _slice(name: str, pid: int, tid: int, start_s: float, end_s: float, details: dict[str, Any]) -> Event:
    # Whole microseconds from both ends, so that neighbours never overlap by rounding.
    start, end = round(start_s * 1e6 + 1e-3), round(end_s * 1e6 + 1e-3)
    details = {name: value for name, value in details.items() if pd.notna(value)}
    return {"ph": "X", "name": name, "pid": pid, "tid": tid, "ts": start, "dur": end - start, "args": details}


def _track(pid: int, number: int) -> int:
    """A thread id that no other track or process has, since Perfetto would take them for one."""
    return 1000 + number * 32 + pid


def _steps(run: Run, label: str, pid: int, until_s: float) -> Iterator[Event]:
    yield _name("process", f"{label}: steps", pid)
    steps = run.steps[run.steps["start_s"] <= until_s]
    num_ranks = int(run.steps["rank"].max()) + 1 if len(steps) else 1
    steps = steps.assign(place=steps["replica"] * num_ranks + steps["rank"])
    places = {
        place: f"replica {place // num_ranks}" + f", rank {place % num_ranks}" * (num_ranks > 1)
        for place in steps["place"].unique().tolist()
    }
    for place, name in places.items():
        yield _name("thread", name, pid, _track(pid, place))
    shown = [*_STEP_DETAILS, "culprit_id", *(detail for detail in _MODE_DETAILS if steps[detail].any())]
    for step in steps.to_dict("records"):
        name = "+".join(
            work for work, size in (("prefill", "prefill_tokens"), ("decode", "decode_seqs")) if step[size]
        )
        details = {detail: step[detail] for detail in shown}
        end_s = step["start_s"] + step["duration_s"]
        event = _slice(name or "empty", pid, _track(pid, step["place"]), step["start_s"], end_s, details)
        yield event
        levels = {counter: step[counter] for counter in _COUNTERS}
        yield {"ph": "C", "name": places[step["place"]], "pid": pid, "ts": event["ts"], "args": levels}


def _requests(run: Run, label: str, pid: int, until_s: float) -> Iterator[Event]:
    yield _name("process", f"{label}: requests", pid)
    # A handoff runs beside other phases, and a track cannot hold slices that overlap.
    phases = run.phases[(run.phases["start_s"] <= until_s) & (run.phases["phase"] != "handoff")]
    for request in phases["id"].unique().tolist():
        yield _name("thread", f"request {request}", pid, _track(pid, request))
    for phase in phases.to_dict("records"):
        details = {detail: phase[detail] for detail in ("replica", "rank", "tokens", "padding_tokens")}
        yield _slice(phase["phase"], pid, _track(pid, phase["id"]), phase["start_s"], phase["end_s"], details)
    sent = run.requests[run.requests["id"].isin(phases["id"]) & (run.requests[_FRONT_END] > 0)]
    for request, start_s, length_s in zip(sent["id"], sent["arrival_s"], sent[_FRONT_END], strict=True):
        yield _slice("front_end", pid, _track(pid, request), start_s, start_s + length_s, {})
