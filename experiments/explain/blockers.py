"""The requests that delayed others most, and what was special about them."""

from typing import NamedTuple

from simkit.core.causes import column
from simkit.core.run import Run
from simkit.experiments.explain.tail import CAUSE_COLUMNS, NOTABLE, measured, phases_of
from simkit.experiments.explain.wording import count, duration, listing, number

_UNUSUAL = 2
"""A length is worth a remark from this multiple of the median."""


class Blocker(NamedTuple):
    id: int
    num_victims: int
    """Requests that name it as their blocker."""
    cause: str
    """The largest cause of delay among them."""
    lost_s: float
    """Their time on that cause. The blocker is its main culprit, not always the only one."""


def worst_blockers(run: Run, most: int) -> list[Blocker]:
    """Worst first, leaving out those whose victims hardly noticed."""
    requests = measured(run)
    names = [name for name in CAUSE_COLUMNS if name != column("own")]
    groups = requests.groupby("blocker_id")
    delays = groups[names].sum()
    lost_s = delays.max(axis="columns")
    worst = lost_s[lost_s >= NOTABLE * groups["e2el_ms"].sum() / 1e3].nlargest(most)
    sizes, causes = groups.size()[worst.index], delays.loc[worst.index].to_numpy().argmax(axis=1)
    return [
        Blocker(int(blocker), int(size), CAUSE_COLUMNS[names[cause]], float(seconds))
        for blocker, size, cause, seconds in zip(worst.index, sizes, causes, worst, strict=True)
    ]


def peculiarity(run: Run, request_id: int) -> str:
    """A sentence on what set a request apart."""
    rows = run.requests.iloc[[request_id]]
    prompt, output = rows["prompt_tokens"].iloc[0], rows["generated_tokens"].iloc[0]
    traits = []
    for name, noun, tokens in (("prompt_tokens", "a prompt", prompt), ("output_tokens", "an output", output)):
        ratio = tokens / run.requests[name].median()
        if ratio >= _UNUSUAL:
            times = number(round(ratio, 1 if ratio < 10 else 0))
            traits.append(f"{noun} of {count(tokens, 'token')} ({times} times the median)")
    # From its phases, since in a lockstep batch its causes also hold the other members' pauses.
    phases = phases_of(run, rows)
    for pause, words in (("slow_client", "a client that paused it for"), ("tool_call", "tool calls of")):
        if paused_s := (phases["end_s"] - phases["start_s"])[phases["phase"] == pause].sum():
            traits.append(f"{words} {duration(paused_s)}")
    if traits:
        return f"It had {listing(traits)}."
    return f"Its lengths were ordinary: {count(prompt, 'token')} of prompt and {output:,} of output."
