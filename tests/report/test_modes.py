"""What `explain`, the plots and the trace say under each serving mode, against cases worked by hand."""

import json

import pytest

import simkit
from simkit.experiments.explain.story import tell
from simkit.experiments.report import chrome_trace
from tests.report.test_explain import CONTINUOUS, gaps_of, said
from tests.report.test_plots import bars_of, chart_of, texts_of

RANKS = {"hardware": {"data_parallel_size": 2}}
ONE_EACH = [(0, 1, 100), (0, 1, 100), (0.99, 6000, 10)]
"""Each rank decodes one request, and then rank 0 gets a long prompt: 20 + 300 ms."""


@pytest.fixture(scope="module")
def ranks(simulate):
    return simulate(ONE_EACH, CONTINUOUS, **RANKS)


def story(results, request):
    return " ".join(text for _, text in tell(results.runs["p"], request))


def test_a_prompt_on_another_rank_is_named(ranks):
    gaps = gaps_of(ranks).loc[[0, 1]]
    assert gaps["cause"].tolist() == ["others_prefill", "other_ranks"]
    assert gaps["culprit_id"].tolist() == [2, 2]
    assert gaps["gap_s"].tolist() == pytest.approx([0.32, 0.32])
    assert "Generated 99 tokens (rank 1)" in story(ranks, 1)
    assert "held up by the 6,000-token prompt of request 2, on another rank" in story(ranks, 1)
    assert "waiting for the slowest rank" in said(ranks, "Waste")


def test_the_plots_show_the_stall_on_both_ranks(ranks):
    for name in ("step-times", "token-gaps"):
        assert "320 ms: request 2, 6,000-token prompt" in texts_of(chart_of(name, ranks))
    stalled = bars_of(chart_of("timeline", ranks).figure.axes[0], "others_prefill")
    assert [row for row, _, _ in stalled] == [0, 1]


def test_each_rank_has_a_track_and_the_front_end_a_slice(simulate, tmp_path):
    results = simulate(ONE_EACH, CONTINUOUS, front_end={"latency_ms": 5}, **RANKS)
    chrome_trace.write_chrome_trace(results, ["p"], tmp_path)
    events = json.loads((tmp_path / chrome_trace.FILE_NAME).read_text())["traceEvents"]
    tracks = {event["args"]["name"]: event["tid"] for event in events if event["ph"] == "M"}
    for rank in (0, 1):
        own = [
            event
            for event in events
            if event["ph"] == "X" and event["tid"] == tracks[f"replica 0, rank {rank}"]
        ]
        assert sum(event["dur"] for event in own) == 100 * 20_000 + 50 + 300_000
    passes = [(event["ts"], event["dur"]) for event in events if event["name"] == "front_end"]
    assert passes == [(0, 5000), (0, 5000), (990_000, 5000)]


def test_a_prompt_ahead_in_the_pipeline_is_named(simulate):
    results = simulate(ONE_EACH[1:], CONTINUOUS, hardware={"pipeline_parallel_size": 2})
    assert gaps_of(results).loc[0, ["cause", "culprit_id"]].tolist() == ["others_prefill", 1]
    assert "pipeline bubbles" in said(results, "Waste")
    # Half of the step is in each stage.
    assert "320 ms: request 1, 6,000-token prompt" in texts_of(chart_of("step-times", results))


def test_speculation_reports_its_yield():
    results = simkit.run(
        {
            "cost_model": {"kind": "linear", "step_ms": 20, "decode_seq_ms": 5},
            "speculative": {"method": "ngram", "num_speculative_tokens": 4},
            "workload": {
                "requests": [{"arrival_s": 0, "prompt_tokens": 1, "output_tokens": 21, "accepted": [1]}]
            },
            "policies": CONTINUOUS,
        }
    )
    assert "Of 40 drafts, 25% were accepted: a verification gave 2 tokens" in said(results, "Speculation")
    assert "verifying drafts that were rejected" in said(results, "Waste")


def test_the_front_end_is_part_of_the_wait_for_a_first_token(simulate):
    results = simulate([(0, 400, 5)], CONTINUOUS, front_end={"latency_ms": 60})
    assert "waited 100 ms: 60% on the front end and 40% on prompt steps" in said(results, "First token")
    assert "Passed the front end: 60 ms" in story(results, 0)
