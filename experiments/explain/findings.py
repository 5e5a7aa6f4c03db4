"""A run's findings, which `simkit explain` prints and the report leads with."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pandas as pd

from simkit.core.causes import CAUSES
from simkit.core.run import Run
from simkit.experiments.explain.blockers import peculiarity, worst_blockers
from simkit.experiments.explain.gaps import worst_gaps
from simkit.experiments.explain.remedies import policy_options, remedy
from simkit.experiments.explain.tail import (
    before_first_token,
    figure,
    mean_causes,
    measured,
    slowest,
    typical,
)
from simkit.experiments.explain.wording import count, duration, listing, percent, printable

_WORTH_A_WORD = 0.05
"""The least share of a latency, or of the GPU's time, that a sentence names."""
_BEFORE_FIRST_TOKEN = {
    "queued": "queueing",
    "prefill": "prompt steps",
    "skipped": "steps that passed it over",
    "evicted": "eviction",
    "decode": "decoding with nothing streamed",
    "held": "waiting for the batch to end",
    "slow_client": CAUSES["slow_client"],
    "tool_call": CAUSES["tool_call"],
}
_WASTE = {
    "finished_slots": "slots of finished requests",
    "padding": "padding",
    "recomputation": "recomputation",
    "swapping": "swapping",
    "faults": "hardware faults",
}


class Finding(NamedTuple):
    topic: str
    text: str


def find(run: Run, experiment: Mapping[str, Any], num_blockers: int = 3) -> list[Finding]:
    requests = measured(run)
    findings = list(_warnings(run))
    if requests.empty:
        return [
            *findings,
            Finding("Latency", "No request completed within the measured time, so there is none."),
        ]
    causes: list[str] = []
    for explain in (_e2el, _ttft, _gaps):
        for finding, cause in explain(run, requests):
            findings.append(finding)
            causes.append(cause)
    findings += _blockers(run, num_blockers)
    findings += _waste(run)
    options = policy_options(experiment, run.summary)
    for cause in list(dict.fromkeys(cause for cause in causes if cause != "own")) or ["own"]:
        advice = remedy(cause, run.summary["kind"], options)
        findings.append(
            Finding("What to change", f"Time spent on {CAUSES[cause]}: {advice[0].lower()}{advice[1:]}")
        )
    return findings


def split(seconds: "pd.Series[float]", words: Mapping[str, str], most: int = 4) -> str:
    """The main parts of a time, as in "60% on this and 30% on that"."""
    shares = (seconds / seconds.sum()).nlargest(most)
    named = shares[shares >= _WORTH_A_WORD]
    return (
        listing([f"{percent(share)} on {words.get(str(name), name)}" for name, share in named.items()])
        or "no time"
    )


def _warnings(run: Run) -> Iterator[Finding]:
    if figure(run, "overloaded"):
        text = (
            "The queue grows for as long as requests arrive, so these latencies would grow with a longer run."
        )
        yield Finding("Overloaded", f"{text} Lower the load before quoting them.")
    for status in ("rejected", "cancelled"):
        reasons = run.requests.loc[run.requests["status"] == status, "reason"]
        if len(reasons):
            first = f"The first, request {reasons.index[0]}: {printable(reasons.iloc[0]).rstrip('.')}."
            text = f"{len(reasons):,} of {count(len(run.requests), 'request')}, left out of the latencies."
            yield Finding(status.capitalize(), f"{text} {first}" if pd.notna(reasons.iloc[0]) else text)


def _tail_words(tail: pd.DataFrame, verb: str, seconds: float) -> str:
    if len(tail) == 1:
        return f"The slowest request ({tail['id'].iloc[0]}) {verb} {duration(seconds)}"
    return f"The slowest 1% ({count(len(tail), 'request')}) {verb} {duration(seconds)} on average"


def _main_delay(seconds: "pd.Series[float]") -> str:
    delays = seconds.drop("own")
    return str(delays.idxmax()) if delays.max() > _WORTH_A_WORD * seconds.sum() else "own"


def _e2el(run: Run, requests: pd.DataFrame) -> Iterator[tuple[Finding, str]]:
    tail = slowest(requests, "e2el_ms")
    slow, usual = mean_causes(tail), mean_causes(typical(requests, "e2el_ms"))
    words = CAUSES if len(tail) == 1 else {**CAUSES, "own": "their own steps"}
    text = f"{_tail_words(tail, 'took', slow.sum())}: {split(slow, words)}."
    if len(requests) > 1:
        text += f" A median request took {duration(usual.sum())}: {split(usual, CAUSES, 3)}."
    yield Finding("End to end", text), _main_delay(slow)


def _ttft(run: Run, requests: pd.DataFrame) -> Iterator[tuple[Finding, str]]:
    tail = slowest(requests, "ttft_ms")
    if tail.empty:
        return
    seconds = before_first_token(run, tail)
    text = (
        f"{_tail_words(tail, 'waited', tail['ttft_ms'].mean() / 1e3)}: {split(seconds, _BEFORE_FIRST_TOKEN)}."
    )
    cause = "own"
    queueing = mean_causes(tail).filter(like="queue_").drop("queue_decode")
    if seconds.get("queued", 0) > _WORTH_A_WORD * seconds.sum() and queueing.max() > 0:
        cause = str(queueing.idxmax())
        text += f" The main reason to queue was {CAUSES[cause]}."
    if seconds.get("prefill", 0) > seconds.sum() / 2:
        text += (
            f" The prompts there average {count(tail['prompt_tokens'].mean(), 'token')}, "
            f"against a median of {requests['prompt_tokens'].median():,.0f}."
        )
    yield Finding("First token", text), cause


def _gaps(run: Run, requests: pd.DataFrame) -> Iterator[tuple[Finding, str]]:
    gaps = worst_gaps(run, slowest(requests, "max_itl_ms"))
    median_ms = figure(run, "median_itl_ms")
    if gaps.empty or median_ms is None:
        return
    worst = gaps.iloc[int(gaps["gap_s"].argmax())]
    text = (
        f"The median gap is {duration(median_ms / 1e3)} and the worst {duration(float(gaps['gap_s'].max()))}"
    )
    if gaps["gap_s"].max() * 1e3 < 2 * median_ms:
        yield Finding("Token gaps", f"{text}: no request stalled."), "own"
        return
    text += f", in request {worst.name}: {describe_gap(run, worst)}."
    shares = gaps["cause"].value_counts(normalize=True)
    if len(gaps) > 1:
        reasons = [
            f"{CAUSES[str(cause)]} ({percent(share)} of them)" for cause, share in shares.head(3).items()
        ]
        text += (
            f" The worst 1% of requests each saw a gap of {duration(float(gaps['gap_s'].min()))} or more, "
            f"from {listing(reasons)}."
        )
    yield Finding("Token gaps", text), str(shares.idxmax())


def describe_gap(run: Run, gap: Any) -> str:
    """A row of `worst_gaps` as a clause."""
    cause = CAUSES[gap["cause"]]
    if gap["cause"] == "others_prefill" and pd.notna(gap["culprit_id"]):
        culprit = int(gap["culprit_id"])
        cause = f"the {run.requests['prompt_tokens'].iloc[culprit]:,}-token prompt of request {culprit}"
    elif gap["cause"] == "others_decode":
        cause = "a slow decode step"
    return f"at {gap['start_s']:,.3f} s it was held up by {cause}"


def _blockers(run: Run, most: int) -> Iterator[Finding]:
    for blocker in worst_blockers(run, most):
        text = (
            f"Request {blocker.id} is the main blocker of {count(blocker.num_victims, 'request')}, "
            f"which spent "
            f"{duration(blocker.lost_s)} in all on {CAUSES[blocker.cause]}. {peculiarity(run, blocker.id)}"
        )
        yield Finding("Blocker" if most == 1 else "Blockers", text)


def _waste(run: Run) -> Iterator[Finding]:
    ledger = run.ledgers[run.ledgers["ledger"] == "gpu_time"]
    wasted = ledger[ledger["item"].isin(list(_WASTE)) & (ledger["share"] >= _WORTH_A_WORD)]
    parts = [
        f"{percent(share)} on {_WASTE[item]}"
        for item, share in zip(wasted["item"], wasted["share"], strict=True)
    ]
    if parts:
        yield Finding("Waste", f"Of the GPU's time, the run spent {listing(parts)}.")
