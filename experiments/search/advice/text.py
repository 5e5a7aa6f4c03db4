"""What `advise` and `explain` print of the changes that were tried."""

import json
import shlex
from collections.abc import Iterator

from simkit.experiments.config.tree import show
from simkit.experiments.explain.wording import count, listing, percent, printable
from simkit.experiments.search.advice.adviser import SEEDS, Advice, Attempt
from simkit.experiments.search.advice.api import Advised, caveats
from simkit.experiments.search.load.curve import Probe
from simkit.experiments.search.output.text import figure_text, show_settings
from simkit.experiments.terminal.layout import bold, wrap

_MOST_SHOWN = 5
_NEAREST_SHOWN = 2


def advice_lines(advised: Advised) -> Iterator[str]:
    for advice in advised.advice:
        if advice is not advised.advice[0]:
            yield ""
        yield bold(f"What brings {advice.run.label} within {advice.run.slo.describe()}")
        yield wrap(f"{_figures(advice, advice.as_written)}.", "  As it is: ", 4)
        yield wrap(_outcome(advice), "  ")
        for place, attempt in enumerate(_shown(advice), 1):
            yield wrap(show_settings(attempt.settings), f"  {place}. ")
            remarks = "".join(f" It {remark}." for remark in _remarks(attempt))
            yield wrap(f"{_figures(advice, attempt.probe)}.{remarks}", "     ")
            overrides = advised.overrides(advice.run, attempt).items()
            flags = (f"--set {shlex.quote(f'{key}={_yaml(value)}')}" for key, value in overrides)
            yield f"     {printable(' '.join(flags))}"  # On one line, to paste.
        if advice.crashes:
            failed = count(len(advice.crashes), "change")
            yield wrap(f"The run failed under {failed}. The first: {advice.crashes[0]}", "  ")


def _shown(advice: Advice) -> list[Attempt]:
    """Without those that only add to a cure above them, or that cost more GPUs and no less of a catch."""
    shown: list[Attempt] = []
    for cure in advice.cures:
        if not any(_outdoes(each, cure) for each in shown):
            shown.append(cure)
    return shown[:_MOST_SHOWN] or list(advice.attempts[:_NEAREST_SHOWN])


def _outdoes(better: Attempt, other: Attempt) -> bool:
    is_simpler = better.topics < other.topics or (better.gpus < other.gpus and better.catch <= other.catch)
    return bool(better.holds) and is_simpler


def _outcome(advice: Advice) -> str:
    tried, gpus = count(len(advice.attempts), "change"), advice.as_written.figures["gpus"]
    if not advice.cures:
        nearest = " These came nearest:" * bool(advice.attempts)
        return f"Nothing that was tried works, of {tried}. `simkit plan` also tries other GPUs.{nearest}"
    if advice.cures[0].gpus > gpus:
        return f"Of {tried} simulated, none works on the same GPUs. With more:"
    return f"Of {tried} simulated, these work best:"


def _figures(advice: Advice, probe: Probe) -> str:
    figures = probe.figures
    parts = [f"{column} {figure_text(column, figures[column])}" for column in advice.run.slo.bounds]
    parts += [miss.reason for miss in probe.misses if miss.column not in advice.run.slo.bounds]
    text = f"{listing(parts)}, on {count(figures['gpus'], 'GPU')}"
    if ceiling := figures["max_prefix_hit_rate"]:
        text += f". Prefix hit rate {percent(figures['prefix_hit_rate'])}, of a possible {percent(ceiling)}"
    return text


def _remarks(attempt: Attempt) -> Iterator[str]:
    yield from caveats(attempt)
    if attempt.probe.passes and attempt.holds is False:
        yield f"passes by luck: on the means of {SEEDS} seeds, it does not"


def _yaml(value: object) -> str:
    """JSON is YAML, and leaves no doubt about what is text."""
    return json.dumps(value, default=show) if isinstance(value, dict | list) else show(value)
