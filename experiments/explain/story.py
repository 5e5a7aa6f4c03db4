"""One request's story, phase by phase."""

from typing import Any

import pandas as pd

from simkit.core.causes import CAUSES, column
from simkit.core.errors import InputError
from simkit.core.run import Run
from simkit.experiments.explain.blockers import peculiarity
from simkit.experiments.explain.findings import STALL, Finding, in_its_terms, median_gap_s
from simkit.experiments.explain.gaps import describe_gap, worst_gaps
from simkit.experiments.explain.tail import mean_causes, measured, phases_of
from simkit.experiments.explain.wording import count, duration, percent, printable, spent_on

_MAX_PHASES = 24
_PHASES = {
    "queued": "Waited in the queue",
    "prefill": "Computed {} of prompt",
    "decode": "Generated {}",
    "skipped": "Was passed over by the steps that ran",
    "held": "Was finished, with its slot still computed until the batch ended",
    "evicted": "Was evicted, and waited to resume",
    "slow_client": "Paused for its slow client",
    "tool_call": "Paused for a tool call",
    "handoff": "Meanwhile, kept its KV where it was computed",
    "queued_decode": "Waited for a decode replica to take it",
    "transfer": "Had its KV sent over, and waited for the next step",
    "kv_load": "Had its prefix loaded from host memory",
}


def tell(run: Run, request_id: int) -> list[Finding]:
    if not 0 <= request_id < len(run.requests):
        raise InputError(
            f"there is no request {request_id}. Choose from 0 to {len(run.requests) - 1}.", ("--request",)
        )
    rows = run.requests.iloc[[request_id]]
    request = rows.iloc[0]
    arrival = (
        f"Request {request_id} arrived at {request['arrival_s']:,.3f} s with a prompt of "
        f"{count(request['prompt_tokens'], 'token')} and {request['output_tokens']:,} to generate."
    )
    story = [Finding("Arrival", arrival)]
    if (passed_s := request[column("front_end")]) > 0:
        story.append(
            Finding(f"{request['arrival_s']:,.3f} s", f"Passed the front end: {duration(passed_s)}.")
        )
    places = ["replica"] * (len(run.replicas) > 1) + ["rank"] * bool(run.requests["rank"].max() > 0)
    story += _phases(_with_halts(run, rows), places)
    if request["status"] != "completed":
        reason = f": {printable(request['reason']).rstrip('.')}" if pd.notna(request["reason"]) else ""
        story.append(Finding("Outcome", f"It was {request['status']}{reason}."))
    else:
        story += [Finding("Outcome", _outcome(run, request)), *_causes(run, rows)]
    num_victims = (run.requests["blocker_id"] == request_id).sum()
    if num_victims:
        text = f"It is the main blocker of {count(num_victims, 'request')}. {peculiarity(run, request_id)}"
        story.append(Finding("Its effect", text))
    return in_its_terms(run, story)


def _with_halts(run: Run, rows: pd.DataFrame) -> pd.DataFrame:
    """The request's phases, each with the time that its replica stood still while it decoded."""
    phases, halted = phases_of(run, rows), run.halts
    halted = halted.drop_duplicates(["replica", "start_s"])  # ranks stand still together
    middle_s, length_s = (halted["start_s"] + halted["end_s"]) / 2, halted["end_s"] - halted["start_s"]
    halted_s = [
        length_s[
            middle_s.between(phase["start_s"], phase["end_s"]) & (halted["replica"] == phase["replica"])
        ].sum()
        if phase["phase"] == "decode"
        else 0
        for phase in phases.to_dict("records")
    ]
    return phases.assign(halted_s=halted_s)


def _phases(phases: pd.DataFrame, places: list[str]) -> list[Finding]:
    half = _MAX_PHASES // 2
    if len(phases) > _MAX_PHASES + 1:
        middle = phases.iloc[half:-half]
        seconds = (middle["end_s"] - middle["start_s"]).groupby(middle["phase"].astype(str)).sum()
        parts = ", ".join(f"{phase} {duration(spent)}" for phase, spent in seconds.items())
        between = Finding("...", f"{len(middle):,} more phases, in all: {parts}.")
        return [*_phases(phases.head(half), places), between, *_phases(phases.tail(half), places)]
    lines = []
    for phase in phases.to_dict("records"):
        text = _PHASES[phase["phase"]].format(count(phase["tokens"], "token"))
        if phase["padding_tokens"]:
            text += f" and {phase['padding_tokens']:,} of padding"
        if places and pd.notna(phase["replica"]):
            text += f" ({', '.join(f'{place} {phase[place]}' for place in places)})"
        text += f": {duration(phase['end_s'] - phase['start_s'])}"
        if phase["halted_s"]:
            text += f", of which its whole batch stood still for {duration(phase['halted_s'])}"
        lines.append(Finding(f"{phase['start_s']:,.3f} s", f"{text}."))
    return lines


def _outcome(run: Run, request: Any) -> str:
    first, last = duration(request["ttft_ms"] / 1e3), duration(request["e2el_ms"] / 1e3)
    text = f"Its first token came after {first} and its last after {last}"
    if request["ttft_ms"] == request["e2el_ms"]:
        text = f"Its whole reply came after {last}"
    others = measured(run)["e2el_ms"].drop(request.name, errors="ignore")
    if len(others):
        text += f", slower than {percent((others < request['e2el_ms']).mean())} of the other requests"
    text += "."
    if request["cached_tokens"]:
        text += f" The prefix cache held {count(request['cached_tokens'], 'token')} of its prompt."
    if request["generated_tokens"] < request["output_tokens"]:
        text += f" Its output was cut at {count(request['generated_tokens'], 'token')}."
    return text


def _causes(run: Run, rows: pd.DataFrame) -> list[Finding]:
    seconds = mean_causes(rows).sort_values(ascending=False)
    lines = [
        Finding(
            "Why", spent_on(f"{duration(spent)} ({percent(spent / seconds.sum())})", CAUSES[str(cause)]) + "."
        )
        for cause, spent in seconds[seconds >= 1e-6].items()
    ]
    for _, gap in worst_gaps(run, rows).iterrows():
        reason = f": {describe_gap(run, gap)}" if gap["gap_s"] >= STALL * median_gap_s(run) else ""
        lines.append(Finding("Worst gap", f"{duration(gap['gap_s'])}{reason}."))
    blocker = rows["blocker_id"].iloc[0]
    if pd.notna(blocker):
        lines.append(
            Finding("Blocker", f"Request {blocker} delayed it most. {peculiarity(run, int(blocker))}")
        )
    return lines
