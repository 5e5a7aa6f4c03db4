import math

import pandas as pd
import pytest

import simkit
from simkit.experiments.config.experiment import plan
from simkit.experiments.config.slo import Miss
from simkit.experiments.plots.view import View
from simkit.experiments.search.load.curve import Curve, Probe
from simkit.experiments.search.load.scan import scan
from tests.search.cases import long_prompts, one_seat, passes


def answer(experiment):
    return simkit.capacity(experiment).rows[0]


def test_the_rate_is_within_two_percent_of_the_edge():
    assert 10 / 1.02 <= answer(one_seat({"max_e2el_ms": 100.001}))["max_rate"] <= 10


def test_the_rate_passes_and_five_percent_more_does_not():
    budgets = {str(n): {"kind": "chunked_prefill", "max_num_batched_tokens": n} for n in (384, 2048)}
    experiment = long_prompts(policies=budgets, repeats=2)
    rows = simkit.capacity(experiment).rows
    assert [row["limited_by"] for row in rows] == ["p99_ttft_ms", "p99_max_itl_ms"]
    for row in rows:
        assert passes(experiment, row["run"], row["max_rate"])
        assert not passes(experiment, row["run"], row["max_rate"] * 1.05)


def test_a_loose_slo_is_limited_by_overload():
    row = answer(one_seat({"p99_e2el_ms": 1e9}, 1000))
    assert row["limited_by"] == "overloaded"
    assert row["max_rate"] == pytest.approx(10, rel=0.02)


def test_a_static_batch_passes_only_in_a_narrow_window():
    # The first of ten waits nine gaps and a step: under 195 ms from 94.7 req/s. At 100 the engine is full.
    static = {"static": {"kind": "static", "batch_size": 10}}
    found = simkit.capacity(one_seat({"max_e2el_ms": 195}, 1000, policies=static))
    assert 98 <= found.rows[0]["max_rate"] <= 100.5
    assert any("A lower load can miss too" in note for note in found.by_run["static"].notes)


class Ragged(Curve):
    """Passes up to 4.8, and again on two islands that the grid steps over."""

    def saturated_rate(self):
        return 10

    def _probe(self, load):
        is_met = load <= 4.8 or 4.95 <= load <= 5.05 or 5.2 <= load <= 5.3
        misses = () if is_met else (Miss("overloaded", ""),)
        return Probe(load, {"overloaded": not is_met}, misses, 0.5 if is_met else math.inf, 0)


def test_an_island_five_percent_up_is_climbed():
    curve = Ragged(plan(one_seat({"p99_e2el_ms": 1})).runs[0], 1, lambda: None)
    scan(curve)
    assert 5.2 <= curve.best.load <= 5.3


def test_it_says_why_no_load_passes():
    policies = {"whole": {"kind": "dynamic"}, "streamed": {"kind": "dynamic", "stream": True}}
    found = simkit.capacity(long_prompts(policies=policies, slo={"p99_ttft_ms": 100, "p99_max_itl_ms": 50}))
    assert found.summary["max_rate"].isna().all()
    assert list(found.summary["limited_by"]) == ["p99_ttft_ms + p99_max_itl_ms", "p99_ttft_ms"]
    assert all(row["reason"].startswith("no load passes") for row in found.rows)
    assert "stream: true" in found.by_run["whole"].notes[0]


@pytest.mark.parametrize(
    "experiment",
    [
        one_seat({"p99_e2el_ms": 5000}, 10),
        one_seat({"p99_e2el_ms": 5000}, 10, "closed_loop"),
        one_seat({"p99_e2el_ms": 5000}, policies={"wide": {"kind": "continuous", "max_num_seqs": 1000}}),
    ],
)
def test_a_workload_that_passes_as_one_burst_gets_no_figure(experiment):
    row = answer(experiment)
    assert row.get("max_rate") is row.get("max_concurrency") is None
    assert row["limited_by"] == "workload too short"


def test_a_limit_on_a_nearly_idle_engine_is_explained_and_drawn_in_the_reports_colours():
    # Any whole prompt makes a gap of 60 ms or more, so continuous passes only while requests do not meet.
    policies = {
        "chunked": {"kind": "chunked_prefill", "max_num_batched_tokens": 256},
        "whole": {"kind": "continuous"},
    }
    experiment = long_prompts(policies=policies)
    found = simkit.capacity(experiment)
    [note] = [note for note in found.by_run["whole"].notes if "nearly idle" in note]
    assert "use kind chunked_prefill" in note
    assert not any("nearly idle" in note for note in found.by_run["chunked"].notes)
    colors = [handle.get_color() for handle, _ in found.chart().legend[:2]]
    assert colors == [look.color for look in View(simkit.run(experiment)).looks.values()]


def test_a_closed_loop_gives_a_concurrency():
    assert answer(one_seat({"max_e2el_ms": 750}, arrivals="closed_loop"))["max_concurrency"] == 7


def test_sweeps_and_fleets_and_a_swept_load():
    sweep = {"fleet.replicas": [1, 3], "workload.arrivals.rate": [1, 2]}
    summary = simkit.capacity(one_seat({"max_e2el_ms": 100.001}, sweep=sweep)).summary
    assert list(summary["fleet.replicas"]) == list(summary["gpus"]) == [1, 3]
    assert list(summary["max_rate"]) == pytest.approx([10, 30], rel=0.02)


def test_workers_give_the_same_answers():
    experiment = long_prompts(sweep={"policy.max_num_batched_tokens": [320, 384]})
    pd.testing.assert_frame_equal(
        simkit.capacity(experiment).probes, simkit.capacity(experiment, jobs=2).probes
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"slo": {"per_request": {"ttft_ms": 5}}}, "slo: a search needs bounds"),
        ({"workload.arrivals": "all_at_once"}, "all_at_once has no load to vary"),
    ],
)
def test_what_cannot_be_searched_is_refused(overrides, message):
    with pytest.raises(simkit.InputError, match=message):
        simkit.capacity(long_prompts(), overrides=overrides)
