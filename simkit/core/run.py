"""What one simulated run gives."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

TABLES = ("requests", "steps", "phases", "ledgers", "replicas", "classes", "halts")


def _empty() -> "pd.DataFrame":
    import pandas as pd

    return pd.DataFrame(
        columns=["replica", "rank", "start_s", "end_s", "cause", "kv_used_tokens", "culprit_id"]
    )


@dataclass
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
