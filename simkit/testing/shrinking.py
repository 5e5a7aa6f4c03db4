"""Makes a failing case smaller, for as long as it fails in the same way."""

from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from typing import Any

import numpy as np

from simkit.core.scenario import Scenario
from simkit.core.workload import Workload
from simkit.testing.trial import Failure, try_scenario

_MOST_TRIES = 300
_OPTIONAL = ("timeout_s", "concurrency", "hash_ids", "priority", "deadline_ms")
_SIZES = ("prompt_tokens", "output_tokens", "arrival_s")


class _Search:
    def __init__(self, scenario: Scenario, failure: Failure) -> None:
        self.scenario, self.failure, self.tries_left = scenario, failure, _MOST_TRIES

    def follow(self, changes: Callable[[Scenario], Iterator[Scenario]]) -> bool:
        """Take the first of these that still fails, again and again. True if any did."""
        start = self.scenario
        while any(map(self._take, changes(self.scenario))):
            pass
        return self.scenario is not start

    def _take(self, smaller: Scenario) -> bool:
        self.tries_left -= 1
        outcome = try_scenario(smaller) if self.tries_left >= 0 else None
        if not isinstance(outcome, Failure) or outcome.kind != self.failure.kind:
            return False
        self.scenario, self.failure = smaller, outcome
        return True


def shrink(scenario: Scenario, failure: Failure) -> tuple[Scenario, Failure]:
    search, is_smaller = _Search(scenario, failure), True
    while is_smaller:
        is_smaller = search.follow(_plainer) | search.follow(_fewer)
        for name in _SIZES:
            for id in range(len(search.scenario.workload)):
                is_smaller |= search.follow(_shorter(name, id))
    return search.scenario, search.failure


def _plainer(scenario: Scenario) -> Iterator[Scenario]:
    for dropped in scenario.disturbances:
        yield replace(scenario, disturbances=tuple(d for d in scenario.disturbances if d is not dropped))
    for name in _OPTIONAL:
        if getattr(scenario.workload, name) is not None:
            yield _with(scenario, **{name: None})


def _fewer(scenario: Scenario) -> Iterator[Scenario]:
    """Without half of the requests, then a quarter, and so on."""
    ids = np.arange(len(scenario.workload))
    size = len(ids) // 2
    while size:
        for start in reversed(range(0, len(ids), size)):
            yield replace(
                scenario, workload=_take(scenario.workload, np.delete(ids, np.s_[start : start + size]))
            )
        size //= 2


def _shorter(name: str, id: int) -> Callable[[Scenario], Iterator[Scenario]]:
    def changes(scenario: Scenario) -> Iterator[Scenario]:
        workload = scenario.workload
        column = getattr(workload, name)
        if name == "arrival_s":
            if gap := column[id] - (column[id - 1] if id else 0):
                yield _with(scenario, arrival_s=(column - gap * (np.arange(len(column)) >= id)).round(6))
            return
        for value in sorted({1, column[id] // 2, column[id] * 7 // 8} - {0, column[id]}):
            columns = {name: np.where(np.arange(len(column)) == id, value, column)}
            if name == "output_tokens" and workload.max_tokens_rule == "exact":
                columns["max_tokens"] = columns[name]
            yield _with(scenario, **columns)

    return changes


def _with(scenario: Scenario, **columns: Any) -> Scenario:
    return replace(scenario, workload=replace(scenario.workload, **columns))


def _take(workload: Workload, ids: Any) -> Workload:
    columns = {field.name: getattr(workload, field.name) for field in fields(workload)}
    taken: dict[str, Any] = {name: own[ids] for name, own in columns.items() if isinstance(own, np.ndarray)}
    return replace(
        workload,
        **taken,
        hash_ids=workload.hash_ids and [workload.hash_ids[id] for id in ids],
        extra={name: column[ids] for name, column in workload.extra.items()},
    )
