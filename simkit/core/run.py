"""What one simulated run gives."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    from numpy.typing import NDArray

    from simkit.core.tokens import Tokens

TABLES = ("requests", "steps", "phases", "ledgers", "replicas", "classes", "halts", "verifications")
Maker = Callable[[], Iterable["pd.DataFrame"]]


def _empty() -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(
        columns=["replica", "rank", "start_s", "end_s", "cause", "kv_used_tokens", "culprit_id"]
    )


def no_verifications() -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame({"tokens": pd.Series(dtype="int8")})


@dataclass(repr=False)
class Run:
    """A run's figures and tables. `docs/concepts.md` defines their columns."""

    summary: dict[str, Any]
    """The run's row of the summary. A figure that does not apply is None."""
    notes: list[str]
    """Sentences that the user should read before quoting the figures."""
    requests: "pd.DataFrame"
    """One row per request, in id order."""
    steps: "pd.DataFrame"
    """One row per stretch of like steps."""
    phases: "pd.DataFrame"
    """One row per stretch of time that a request spent in one state."""
    ledgers: "pd.DataFrame"
    """Where GPU time and KV memory went."""
    replicas: "pd.DataFrame"
    """One row per replica."""
    classes: "pd.DataFrame"
    """One row per class of requests; none if the workload names no classes."""
    halts: "pd.DataFrame" = field(default_factory=_empty)
    """One row per time that a replica had work and ran no step."""
    verifications: "pd.DataFrame" = field(default_factory=no_verifications)
    """Under speculation, the tokens that each decode gave, in the order of `phases`."""

    def token_times(self, id: int) -> "NDArray[np.float64]":
        """When each of this request's tokens reached its client, in seconds."""
        return self._tokens.times(id)

    def service(self, interval_s: float) -> "pd.DataFrame":
        """Prompt and output tokens served, by `class` and by the interval from `start_s`.

        A prompt counts once, with its first token.
        """
        return self._tokens.service(interval_s)

    @cached_property
    def _tokens(self) -> "Tokens":
        from simkit.core.tokens import Tokens

        return Tokens(self.requests, self.steps, self.phases, self.verifications)

    def __repr__(self) -> str:
        names = ("completed", "request_throughput", "p99_ttft_ms", "p99_tpot_ms")
        figures = [f"{name}={value:.5g}" for name in names if (value := self.summary.get(name)) is not None]
        label = [repr(self.summary["run"])] if "run" in self.summary else []
        return f"Run({', '.join([*label, *figures])})"


class LazyRun(Run):
    """A run whose tables are made when they are first used. They take more memory than its record."""

    def __init__(
        self,
        summary: dict[str, Any],
        notes: list[str],
        makers: Mapping[str, Maker] = {},
        **tables: "pd.DataFrame",
    ) -> None:
        """`dataclasses.replace` gives `tables`."""
        self.summary, self.notes, self.makers = summary, notes, makers
        vars(self).update(tables)

    def __dir__(self) -> Iterable[str]:
        return {*super().__dir__(), *TABLES}

    def __getattr__(self, table: str) -> "pd.DataFrame":
        import pandas as pd

        if table not in TABLES:
            raise AttributeError(table)
        blocks = list(self.makers[table]())
        frame = blocks[0] if len(blocks) == 1 else pd.concat(blocks, ignore_index=True)
        setattr(self, table, frame)
        return frame

    def whole(self) -> Run:
        return Run(self.summary, self.notes, **{table: getattr(self, table) for table in TABLES})

    def __copy__(self) -> "LazyRun":
        twin = LazyRun(self.summary, self.notes, self.makers)
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets the tables, since the engine's objects cannot be sent."""
        return Run, tuple(getattr(self, each.name) for each in fields(Run))


def blocks_of(run: Run, table: str) -> Iterable["pd.DataFrame"]:
    """A table in one block or more, so that a large one is never held whole."""
    if isinstance(run, LazyRun) and table not in vars(run):
        return run.makers[table]()
    return [getattr(run, table)]
