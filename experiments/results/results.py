"""What an experiment gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from simkit.core.run import Run
from simkit.experiments.results.tables import to_frame

if TYPE_CHECKING:
    import pandas as pd

_DTYPES = {"meets_slo": "boolean", "overloaded": "boolean", "slo_reason": "string"}


@dataclass(repr=False, eq=False)
class Results:
    """The runs of one experiment."""

    name: str
    runs: Mapping[str, Run]
    """By label. With repeats, a run's summary holds means, and its tables are the first repeat's."""
    experiment: dict[str, Any] = field(default_factory=dict)
    """The settings, with defaults filled in. They run again as they are."""
    swept: tuple[str, ...] = ()
    """The swept keys, each a column of the summary. It is empty for the runs that the key does not sweep."""
    repeats: int = 1
    failures: Mapping[str, str] = field(default_factory=dict)
    """What went wrong, by label, for the runs that are missing."""
    inputs: Mapping[str, str] = field(default_factory=dict)
    """The SHA-256 of each file read, by path."""

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The summary as plain values. A figure that does not apply is None."""
        columns = dict.fromkeys(column for run in self.runs.values() for column in run.summary)
        # So that `wall_s` is the only column that differs between two runs of one experiment.
        columns.pop("causes_s", None)
        return [{column: run.summary.get(column) for column in columns} for run in self.runs.values()]

    @cached_property
    def summary(self) -> "pd.DataFrame":
        """One row per run."""
        frame = to_frame(self.rows)
        return frame.astype({column: dtype for column, dtype in _DTYPES.items() if column in frame})

    def __repr__(self) -> str:
        return f"Results({self.name!r}, runs={list(self.runs)})"
