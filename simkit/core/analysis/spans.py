"""Each DECODE mark's steps and tokens. In a pipeline, a request is only in the rows of its own cohort."""

import numpy as np

from simkit.core.analysis.arrays import Array, running_sum


class Spans:
    """`rows` are the rows with decodes, cohort by cohort. Span i has `rows[starts[i]:ends[i]]`."""

    def __init__(
        self, rows: Array, cohorts: Array | None, first_rows: Array, end_rows: Array, own: Array
    ) -> None:
        """`cohorts` has each row's, and `own` each span's."""
        keys = rows
        if cohorts is not None:
            keys = np.sort((cohorts[rows] << 32) + rows)
            rows, base = keys & (2**32 - 1), own.astype(np.int64) << 32
            first_rows, end_rows = base + first_rows, base + end_rows
        self.rows, self.starts, self.ends = rows, keys.searchsorted(first_rows), keys.searchsorted(end_rows)

    def total(self, per_row: Array) -> Array:
        """Each span's sum over its rows."""
        sums = running_sum(per_row[self.rows])
        return np.asarray(sums[self.ends] - sums[self.starts])
