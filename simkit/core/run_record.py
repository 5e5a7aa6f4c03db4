"""All that a finished simulation leaves for the analysis."""

from dataclasses import dataclass

from simkit.core.scenario import Scenario
from simkit.core.state.acceptance import Acceptance
from simkit.core.state.kv.paged import PagedCache
from simkit.core.state.table import RequestTable
from simkit.core.timing.faults import Faults


@dataclass(frozen=True)
class Rank:
    """A replica has one, unless its attention is data-parallel."""

    replica: int
    index: int
    kv: PagedCache
    faults: Faults
    num_cut_batches: int
    metrics: dict[str, float]
    """Its policy's own."""


@dataclass(frozen=True)
class RunRecord:
    """With each rank's `Log`, which is large, and kept apart so that it can be let go of first."""

    scenario: Scenario
    table: RequestTable
    ranks: list[Rank]
    acceptance: Acceptance | None
