"""The requests that delayed others most, and what was special about them."""

from typing import NamedTuple

import pandas as pd

from simkit.core.causes import column
from simkit.core.run import Run
from simkit.experiments.explain.tail import CAUSE_COLUMNS, measured
from simkit.experiments.explain.wording import count, duration, listing, number

_UNUSUAL = 2
"""A length is worth a remark from this multiple of the median."""


class Blocker(NamedTuple):
    id: int
    num_victims: int
    """Requests that name it as their blocker."""
    lost_s: float
    """The sum of their largest causes of delay. It is the main culprit of each, not always the only one."""
    cause: str


def worst_blockers(run: Run, most: int) -> list[Blocker]:
    requests = measured(run)
    victims = requests[requests["blocker_id"].notna()]
    delays = victims[[name for name in CAUSE_COLUMNS if name != column("own")]]
    lost_s = delays.max(axis="columns")
    blockers = []
    for blocker, total in lost_s.groupby(victims["blocker_id"]).sum().nlargest(most).items():
        own = delays[victims["blocker_id"] == blocker]
        cause = lost_s[own.index].groupby(own.idxmax(axis="columns")).sum().idxmax()
        blockers.append(Blocker(int(str(blocker)), len(own), total, CAUSE_COLUMNS[str(cause)]))
    return blockers


def peculiarity(run: Run, request_id: int) -> str:
    """A sentence on what set a request apart."""
    request = run.requests.iloc[request_id]
    traits = []
    for name, noun in (("prompt_tokens", "a prompt"), ("output_tokens", "an output")):
        tokens = request["generated_tokens" if name == "output_tokens" else name]
        ratio = tokens / run.requests[name].median()
        if ratio >= _UNUSUAL:
            traits.append(f"{noun} of {count(tokens, 'token')} ({number(round(ratio, 1))} times the median)")
    for cause, words in (("slow_client", "a client that paused it for"), ("tool_call", "tool calls of")):
        if pd.notna(request[column(cause)]) and request[column(cause)] > 0:
            traits.append(f"{words} {duration(request[column(cause)])}")
    if traits:
        return f"It had {listing(traits)}."
    return (
        f"Its lengths were ordinary: {request['prompt_tokens']:,} prompt tokens "
        f"and {request['generated_tokens']:,} of output."
    )
