"""A run's findings, which `simkit explain` prints and the report leads with."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import pandas as pd

from simkit.core.causes import CAUSES
from simkit.core.markers import Role, declared
from simkit.core.policy import Policy
from simkit.core.run import Run
from simkit.experiments.config.option_roles import option_roles
from simkit.experiments.explain.blockers import peculiarity, worst_blockers
from simkit.experiments.explain.gaps import describe_gap, worst_gaps
from simkit.experiments.explain.kinds import is_lockstep, setup_of
from simkit.experiments.explain.remedies import Setup, advise
from simkit.experiments.explain.tail import (
    NOTABLE,
    before_first_token,
    mean_causes,
    measured,
    slowest,
    typical,
)
from simkit.experiments.explain.wording import count, duration, listing, number, percent, printable, spent_on

UNTRIED = "What to try"
"""The topic of the advice that follows from the causes, and was not simulated."""
STALL = 2
"""A wait is worth explaining from this multiple of the median gap between tokens."""
_WORTH_ADVICE = 0.15
_BEFORE_FIRST_TOKEN = {
    "queued": "waiting in the queue",
    "prefill": "prompt steps",
    "skipped": "waiting between chunks",
    "evicted": "eviction",
    "kv_load": CAUSES["kv_load"],
    "front_end": CAUSES["front_end"],
}
_WASTE = {
    "finished_slots": "the slots of finished requests",
    "padding": "padding",
    "recomputation": "recomputation",
    "swapping": "swapping",
    "faults": "hardware faults",
    "rejected_drafts": "verifying drafts that were rejected",
    "rank_wait": "waiting for the slowest rank",
    "bubbles": "pipeline bubbles",
}


class Finding(NamedTuple):
    topic: str
    text: str


class _Tail(NamedTuple):
    text: str
    causes: list[str]
    """Those that advice should be about."""


def find(run: Run, experiment: Mapping[str, Any], num_blockers: int = 3) -> list[Finding]:
    requests = measured(run)
    findings = list(_warnings(run))
    if requests.empty:
        return [
            *findings,
            Finding("Latency", "There is none to explain: no request that counts has completed."),
        ]
    tails = {
        "End to end": _e2el(requests),
        "First token": _ttft(run, requests),
        "Token gaps": _gaps(run, requests),
    }
    findings += [Finding(topic, tail.text) for topic, tail in tails.items() if tail]
    findings += [*_blockers(run, num_blockers), *_prefix_cache(run), *_speculation(run), *_waste(run)]
    causes = dict.fromkeys(cause for tail in tails.values() if tail for cause in tail.causes)
    advice = advise(list(causes), setup_of(run, experiment))
    if run.summary.get("slo_reason"):
        advice.append("None of this was simulated. `simkit advise` tries it, and more.")
    return in_its_terms(run, findings + [Finding(UNTRIED, sentence) for sentence in advice])


def explain_gaps(run: Run, policy: Policy) -> str:
    """Sentences on the worst gaps between tokens, and on what to try against them."""
    tail = _gaps(run, measured(run))
    if tail is None or not tail.causes:
        return ""
    roles = option_roles(declared(type(policy), Role))
    setup = Setup(policy.model_dump(by_alias=True), roles, policy.is_lockstep)
    return " ".join([tail.text, *advise(tail.causes, setup)])


def in_its_terms(run: Run, findings: list[Finding]) -> list[Finding]:
    """One cause covers the wait for a step and for a batch. Under a given policy it is only one of them."""
    unit = "batch" if is_lockstep(run.summary) else "step"
    return [Finding(topic, text.replace("step or batch to end", unit)) for topic, text in findings]


def median_gap_s(run: Run) -> float:
    """Zero where no tokens are streamed."""
    return float(run.summary["median_itl_ms"] or 0) / 1e3


def _split(seconds: "pd.Series[float]", words: Mapping[str, str], most: int = 4) -> str:
    """The main parts of a time, as in "60% on this and 30% on that"."""
    shares = (seconds / seconds.sum()).nlargest(most)
    named = shares[shares >= NOTABLE].items()
    parts = [spent_on(percent(share), words.get(str(name), str(name))) for name, share in named]
    return listing(parts) or "no time at all"


def _warnings(run: Run) -> Iterator[Finding]:
    if run.summary["overloaded"]:
        text = "The backlog grows for as long as requests arrive, so a longer run would show worse latencies."
        yield Finding("Overloaded", f"{text} Lower the load, or add replicas, before quoting these.")
    if run.summary.get("slo_reason"):
        yield Finding("SLO missed", f"{printable(run.summary['slo_reason']).rstrip('.')}.")
    for status in ("rejected", "cancelled"):
        reasons = run.requests.loc[run.requests["status"] == status, "reason"]
        if len(reasons):
            text = f"{len(reasons):,} of {count(len(run.requests), 'request')}, left out of the latencies."
            first = f"The first was request {reasons.index[0]}: {printable(reasons.iloc[0]).rstrip('.')}."
            yield Finding(status.capitalize(), f"{text} {first}" if pd.notna(reasons.iloc[0]) else text)


def _tail_words(tail: pd.DataFrame, verb: str, seconds: float) -> str:
    if len(tail) == 1:
        return f"The slowest, request {tail['id'].iloc[0]}, {verb} {duration(seconds)}"
    return f"The slowest 1% ({count(len(tail), 'request')}) {verb} {duration(seconds)} on average"


def _e2el(requests: pd.DataFrame) -> _Tail:
    tail = slowest(requests, "e2el_ms")
    slow, usual = mean_causes(tail), mean_causes(typical(requests, "e2el_ms"))
    words = CAUSES if len(tail) == 1 else {**CAUSES, "own": "their own steps"}
    text = f"{_tail_words(tail, 'took', slow.sum())}: {_split(slow, words)}."
    if len(requests) > 2:
        text += f" Those around the median took {duration(usual.sum())}: "
        text += f"{_split(usual, {**CAUSES, 'own': 'their own steps'}, 3)}."
    delays = slow.drop("own").nlargest(2)
    return _Tail(text, list(delays.index[delays > _WORTH_ADVICE * slow.sum()]))


def _ttft(run: Run, requests: pd.DataFrame) -> _Tail | None:
    if requests["max_itl_ms"].isna().all() and (requests["generated_tokens"] > 1).any():
        return _Tail("Nothing is streamed, so the first token comes with the last.", [])
    tail = slowest(requests, "ttft_ms")
    seconds = before_first_token(run, tail)
    if not seconds.sum() > 0:
        return None
    text = f"{_tail_words(tail, 'waited', seconds.sum())}: {_split(seconds, _BEFORE_FIRST_TOKEN)}."
    causes = []
    queueing = mean_causes(tail).filter(like="queue_").drop("queue_decode")
    if seconds.get("queued", 0) > max(_WORTH_ADVICE * seconds.sum(), STALL * median_gap_s(run)):
        causes.append(str(queueing.idxmax()))
        text += f" The queueing was mainly {CAUSES[causes[0]]}."
    causes += [name for name in ("kv_load", "front_end") if seconds.get(name, 0) > seconds.sum() / 2]
    own, usual = tail["prompt_tokens"].mean(), requests["prompt_tokens"].median()
    if seconds.get("prefill", 0) > seconds.sum() / 2 and own > 2 * usual:
        whose = "Its prompt has" if len(tail) == 1 else "Their prompts average"
        text += f" {whose} {count(own, 'token')}, against a median of {usual:,.0f}."
    return _Tail(text, causes)


def _gaps(run: Run, requests: pd.DataFrame) -> _Tail | None:
    gaps = worst_gaps(run, slowest(requests, "max_itl_ms"))
    if gaps.empty:
        return None
    worst = gaps.iloc[int(gaps["gap_s"].argmax())]
    text = f"The median gap is {duration(median_gap_s(run))} and the worst {duration(worst['gap_s'])}"
    if worst["gap_s"] < STALL * median_gap_s(run):
        return _Tail(f"{text}: no request stalled.", [])
    text += f", in request {worst.name}: {describe_gap(run, worst)}."
    counts = gaps["cause"].value_counts()
    if len(gaps) > 1:
        reasons = [f"{CAUSES[str(cause)]} ({size:,})" for cause, size in counts.head(3).items()]
        text += f" The worst 1% of requests each saw a gap of {duration(gaps['gap_s'].min())} or more, "
        text += f"from {listing(reasons)}." if len(counts) > 1 else f"all from {CAUSES[counts.index[0]]}."
    return _Tail(text, [counts.index[0]])


def _blockers(run: Run, most: int) -> Iterator[Finding]:
    for blocker in worst_blockers(run, most):
        lost = spent_on(duration(blocker.lost_s), CAUSES[blocker.cause])
        victims = count(blocker.num_victims, "request")
        text = f"Request {blocker.id} is the main blocker of {victims}, which spent a total of {lost}."
        yield Finding("Worst blocker" if most == 1 else "Blockers", f"{text} {peculiarity(run, blocker.id)}")


def _gpu_shares(run: Run) -> "pd.Series[float]":
    return run.ledgers[run.ledgers["ledger"] == "gpu_time"].set_index("item")["share"]


def _prefix_cache(run: Run) -> Iterator[Finding]:
    hit_rate, ceiling = (
        run.summary.get(column) or 0 for column in ("prefix_hit_rate", "max_prefix_hit_rate")
    )
    if ceiling:
        text = f"The hit rate was {percent(hit_rate)}. One unlimited cache would reach {percent(ceiling)}"
        if ceiling - hit_rate >= NOTABLE:
            text += f", and compute {number((1 - hit_rate) / (1 - ceiling))} times fewer prompt tokens"
        yield Finding("Prefix cache", f"{text}.")


def _speculation(run: Run) -> Iterator[Finding]:
    if drafts := run.steps["draft_tokens"].sum():
        accepted = percent(run.steps["accepted_tokens"].sum() / drafts)
        text = f"Of {count(drafts, 'draft')}, {accepted} were accepted: a verification gave "
        text += (
            f"{number(run.summary['mean_acceptance_length'])} tokens on average, with one gap before them."
        )
        if drafting := _gpu_shares(run)["drafting"]:
            text += f" Drafting took {percent(drafting)} of the GPU's time."
        yield Finding("Speculation", text)


def _waste(run: Run) -> Iterator[Finding]:
    shares = _gpu_shares(run).reindex(list(_WASTE), fill_value=0)
    parts = [
        spent_on(percent(shares[item]), words) for item, words in _WASTE.items() if shares[item] >= NOTABLE
    ]
    if parts:
        yield Finding("Waste", f"Of the GPU's time, the run spent {listing(parts)}.")
