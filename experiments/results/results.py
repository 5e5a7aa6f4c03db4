"""What an experiment gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from simkit.core.run import Run

if TYPE_CHECKING:
    import pandas as pd

_VERDICTS = ("meets_slo", "overloaded")
_TEXTS = ("slo_reason",)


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
        import pandas as pd

        frame = pd.DataFrame(self.rows)
        dtypes = {column: "float64" for column in frame.columns if frame[column].isna().all()}
        dtypes |= {column: "boolean" for column in _VERDICTS if column in frame}
        dtypes |= {column: "string" for column in _TEXTS if column in frame}
        return frame.astype(dtypes)

    def __repr__(self) -> str:
        return f"Results({self.name!r}, runs={list(self.runs)})"
