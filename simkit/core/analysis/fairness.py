"""Jain's index of the service that the classes got while all of them had requests waiting."""

import numpy as np

from simkit.core.analysis.arrays import Array, running_sum, sum_by
from simkit.core.analysis.timeline import Timeline
from simkit.core.state import record as log
from simkit.core.workload import Workload

OUTPUT_WEIGHT = 2
"""An output token counts as two prompt tokens, as in VTC (Sheng et al., OSDI 2024)."""


def fairness(line: Timeline, workload: Workload) -> float | None:
    """None unless there are several classes, and they were all served while all waited."""
    if workload.class_index is None or len(present := np.unique(workload.class_index)) < 2:
        return None
    classes = present.searchsorted(workload.class_index).astype(np.int16)
    times, backlogged = _backlog(line, classes, len(present))
    if not backlogged.any():
        return None
    shares = np.zeros(line.size)
    for rows in line.row_blocks():
        within = np.interp(rows.start + rows.duration, times, backlogged) - np.interp(
            rows.start, times, backlogged
        )
        shares[rows.where] = within / np.maximum(rows.duration, 1)

    prompts = line.marks_in(log.LAST_CHUNK)
    ids = line.id[prompts]
    tokens = workload.prompt_tokens[ids] * (np.diff(ids, prepend=-1) != 0) + OUTPUT_WEIGHT
    service = sum_by(classes[ids], tokens * shares[line.row[prompts]], len(present))
    shares *= line.rows["num_steps"][:]
    decoded = line.spans.total(shares) * line.span_tokens[:] / np.maximum(line.spans.steps[:], 1)
    service += OUTPUT_WEIGHT * sum_by(classes[line.id[line.decodes[:]]], decoded, len(present))
    return float(service.sum() ** 2 / (len(present) * (service**2).sum())) if service.any() else None


def _backlog(line: Timeline, classes: Array, num_classes: int) -> tuple[Array, Array]:
    """Times, and for how long before each every class had a request waiting."""
    marks = line.marks_in(log.QUEUED, log.QUEUED_DECODE, log.EVICTED)
    times = np.concatenate([line.time_at(marks), line.time_at(marks + 1)])
    changes = np.repeat(np.array([1, -1], np.int8), len(marks))
    # Every class's queue ends empty, so one running sum serves them all.
    order = np.lexsort((times, np.tile(classes[line.id[marks]], 2)))
    turns = np.diff(running_sum(changes[order]) > 0).nonzero()[0]
    times, changes = times[order[turns]], changes[order[turns]]
    order = np.argsort(times, kind="stable")
    times = times[order]
    return times, running_sum(np.diff(times) * (np.cumsum(changes[order])[:-1] == num_classes))
