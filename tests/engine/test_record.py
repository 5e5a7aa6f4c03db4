"""The record: analysis only reads it, its terms add up, and it keeps the halts."""

import importlib

import pandas as pd
import pytest

import simkit
from simkit.core.analysis.analysis import Analysis
from simkit.core.analysis.tables import tabulate
from simkit.core.analysis.timeline import Timeline
from simkit.core.fleet.fleet import Fleet
from simkit.core.state.column import Column
from simkit.core.streams import stream
from simkit.experiments.results.upgrade import halts_between_steps
from simkit.policies import POLICIES
from simkit.testing import random_scenario
from tests.helpers import run


def finished(case):
    policy = POLICIES.build({"kind": "chunked_prefill", "max_num_batched_tokens": 32})
    return Fleet(random_scenario(policy, stream(0, "case", case))).run()


@pytest.mark.parametrize("case", range(4))
def test_a_record_can_be_analysed_again_and_again(case):
    record, logs = finished(case)
    line = Timeline(logs, len(record.scenario.workload))
    first, second = Analysis(record, line), Analysis(record, line)
    first.explain()
    tables, again = (tabulate(analysis, analysis.explain()) for analysis in (first, second))
    assert all(pd.concat(tables[name]()).equals(pd.concat(again[name]())) for name in tables)


def test_time_that_no_term_names_is_an_error():
    record, (log,) = finished(0)
    first = log.rows["first"][:].copy()
    first[log.rows["decode_seqs"][:].argmax()] += 1
    log.rows["first"] = Column.of(first)
    analysis = Analysis(record, Timeline([log], len(record.scenario.workload)))
    with pytest.raises(AssertionError, match="terms do not add up"):
        analysis.explain()


def test_a_swap_is_a_halt():
    # Both hold 3 tokens after two steps, and the pool has no seventh. The later one goes out, and comes back.
    result = run(
        {"kind": "continuous", "preemption": "swap"},
        [(0, 2, 3), (0, 2, 3)],
        kv_cache={"block_size": 1, "num_blocks": 6},
        cost_model={"kind": "linear", "step_ms": 1000, "swap_token_ms": 100},
    )
    halts = result.halts
    assert halts.cause.tolist() == ["preempted"] * 2
    assert [*halts.start_s, *halts.end_s] == pytest.approx([2, 3.3, 2.3, 3.6])


def test_a_batch_halts_for_its_member_and_older_results_show_the_same():
    tool = {"kind": "tool_call", "share": 1, "duration_ms": 500}
    result = run({"kind": "static", "batch_size": 2}, [(0, 1, 1), (0, 1, 2)], disturbances=[tool])
    for halts in (result.halts, halts_between_steps(result)):
        assert halts[["start_s", "end_s", "cause", "culprit_id"]].values.tolist() == [
            [1, 1.5, "tool_call", 1]
        ]


@pytest.mark.parametrize(
    ("module", "name"),
    [("engine.request", "Request"), ("engine.step", "Step"), ("kv.settings", "KVSettings")],
)
def test_the_paths_that_released_policies_import_from_still_work(module, name):
    assert getattr(importlib.import_module(f"simkit.core.{module}"), name).__name__ == name


def test_a_promise_about_chunks_is_accepted():
    class Chunks(simkit.Policy):
        def plan(self, step):
            step.grant(step.waiting.head or step.running[0], 1)
            step.allow_repeat(chunk=True)

    assert run({"kind": Chunks}, [(0, 3, 2)]).requests.finish_s[0] == 4
