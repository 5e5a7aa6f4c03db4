"""Each DECODE mark's steps. In a pipeline, a request is only in the rows of its own cohort."""

import numpy as np

from simkit.core.analysis.arrays import Array, blocks, range_sums, running_sum_of
from simkit.core.analysis.rows import RowTable
from simkit.core.state.column import Column


class Spans:
    """`rows` are the rows with decodes, cohort by cohort. Span i has `rows[starts[i]:ends[i]]`."""

    def __init__(
        self, table: RowTable, cohorts: Array | None, first_rows: Array, end_rows: Array, own: Array
    ) -> None:
        """`cohorts` has each row's, and `own` each span's."""
        keys = rows = np.flatnonzero(table["decode_seqs"][:] > 0)
        if cohorts is not None:
            keys = np.sort((cohorts[rows] << 32) + rows)
            rows, base = keys & (2**32 - 1), own.astype(np.int64) << 32
            first_rows, end_rows = base + first_rows, base + end_rows
        self.rows = Column.of(rows)
        self.starts, self.ends = (Column.of(keys.searchsorted(edges)) for edges in (first_rows, end_rows))
        del keys, rows
        self.steps_before = Column.of(self._sums(table["num_steps"]))
        """For each place in `rows`, and for the end."""
        self.steps = Column.of(range_sums(self.steps_before, self.starts, self.ends))

    def total(self, per_row: Array | Column) -> Array:
        """Each span's sum over its rows."""
        return range_sums(self._sums(per_row), self.starts, self.ends)

    def _sums(self, per_row: Array | Column) -> Array:
        size = len(self.rows)
        return running_sum_of((per_row[self.rows[part]] for part in blocks(0, size)), size)
