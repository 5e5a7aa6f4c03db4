"""Durations, caps on requests in flight, classes with arrivals of their own, and columns of the user's."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from simkit.workloads import build as building
from simkit.workloads import limits
from simkit.workloads.build import build_workload, own_load, with_load
from simkit.workloads.describe import reusable_tokens
from simkit.workloads.settings import WorkloadSettings
from tests.experiments.helpers import cli
from tests.workloads.helpers import build, generated, refusal, row, simulate

LENGTHS = {"prompt_tokens": 10, "output_tokens": 5}


def even(rate, **others):
    return {"kind": "evenly_spaced", "rate": rate, **others}


def poisson(rate, **others):
    return {"kind": "poisson", "rate": rate, **others}


def times_of(workload, name):
    return workload.arrival_s[workload.class_index == workload.class_names.index(name)]


def test_a_duration_keeps_exactly_the_requests_that_come_within_it():
    every = generated(5000, prompt_tokens="chat")
    timed = build(duration_s=300, prompt_tokens="chat", output_tokens=5, arrivals=poisson(4))
    count = (every.arrival_s < 300).sum()
    assert timed.arrival_s.tolist() == every.arrival_s[:count].tolist()
    assert timed.prompt_tokens.tolist() == every.prompt_tokens[:count].tolist()


def test_conversations_that_start_within_the_duration_are_played_to_their_end():
    workload = build(duration_s=10, **LENGTHS, arrivals=even(3), conversation={"turns": 3, "think_s": 60})
    assert np.unique(workload.session_id, return_counts=True)[1].tolist() == [3] * 10
    later = np.flatnonzero(workload.follows >= 0)
    assert (workload.session_id[workload.follows[later]] == workload.session_id[later]).all()


def test_a_duration_cuts_rows_and_says_if_they_end_first():
    rows = [row(time) for time in range(10)]
    assert build(requests=rows, duration_s=2, arrivals={"rate": 2}).arrival_s.tolist() == [0, 0.5, 1, 1.5]
    assert "end before duration_s" in build(requests=rows, duration_s=60).notes[0]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"num_requests": 5, "arrivals": poisson(1)}, "in place of"),
        ({"arrivals": {"kind": "closed_loop", "concurrency": 2}}, "depends on the policy"),
        ({"arrivals": "all_at_once"}, "takes no time"),
        ({"arrivals": poisson(1e-5)}, "the first request comes after"),
        ({"arrivals": poisson(1e9)}, "10,000,000,000 requests"),
    ],
)
def test_a_duration_that_settles_no_requests_is_refused(settings, words):
    error = refusal(duration_s=10, **LENGTHS, **settings)
    assert error.key == ("duration_s",)
    assert words in error.message


def test_each_class_follows_its_own_arrivals():
    classes = {"a": {"arrivals": even(1)}, "b": {"arrivals": even(3)}, "c": {"share": 1}, "d": {"share": 0}}
    for size in ({"num_requests": 60}, {"duration_s": 10}):
        workload = build(**size, **LENGTHS, arrivals=even(2), classes=classes)
        for name, rate in {"a": 1, "b": 3, "c": 2, "d": 0}.items():
            assert times_of(workload, name) == pytest.approx(np.arange(10 * rate) / (rate or 1))


def test_one_classs_rate_leaves_the_others_requests_alone():
    def mix(rate):
        classes = {"a": {"arrivals": poisson(2)}, "b": {"arrivals": poisson(rate)}}
        return build(duration_s=500, **LENGTHS, classes=classes)

    assert times_of(mix(1), "a").tolist() == times_of(mix(9), "a").tolist()
    assert times_of(mix(2), "a")[0] != times_of(mix(2), "b")[0]


def test_a_load_scales_every_stream_and_keeps_the_requests():
    classes = {"a": {"arrivals": even(1)}, "b": {"arrivals": even(3)}}
    settings = WorkloadSettings.parse({"duration_s": 10, **LENGTHS, "classes": classes})
    faster = with_load(settings, 8)
    assert (own_load(settings), own_load(faster)) == (4, 8)
    swept = build(num_requests=40, **LENGTHS, classes=classes, arrivals={"rate": 8})
    for workload in (build_workload(faster, seed=0, folder=Path()), swept):
        assert times_of(workload, "b") == pytest.approx(np.arange(30) / 6)


def test_a_class_of_recorded_rows_can_be_sent_anew():
    rows = [row(time, **{"class": "ab"[time % 2]}) for time in range(6)]
    workload = build(requests=rows, classes={"b": {"arrivals": even(10)}})
    assert times_of(workload, "a").tolist() == [0, 2, 4]
    assert times_of(workload, "b").tolist() == [0, 0.1, 0.2]


@pytest.mark.parametrize(
    ("own", "key"),
    [
        ({"arrivals": poisson(1), "share": 2}, "share"),
        ({"arrivals": {"kind": "closed_loop", "concurrency": 2}}, "arrivals"),
    ],
)
def test_a_class_needs_one_rate(own, key):
    assert refusal(generated, classes={"a": own}).key == ("classes", "a", key)


@pytest.mark.parametrize("leap", [True, False])
def test_a_cap_holds_requests_at_the_client_and_their_clocks_start_when_sent(leap):
    # Each takes five steps of 0.1 s, and two may be in flight.
    run = simulate({"num_requests": 5, **LENGTHS, "arrivals": even(10, max_concurrency=2)}, leap=leap)
    assert run.requests["arrival_s"].tolist() == pytest.approx([0, 0.1, 0.5, 0.6, 1.0])
    assert run.requests["e2el_ms"].tolist() == pytest.approx([500] * 5)
    assert any("held back 3 requests, for up to 0.6 s" in note for note in run.notes)


def test_a_growing_queue_at_the_client_is_overload():
    for rate, is_overloaded in ((2, False), (8, True)):
        run = simulate({"num_requests": 400, **LENGTHS, "arrivals": even(rate, max_concurrency=2)})
        assert run.summary["overloaded"] is is_overloaded


@pytest.mark.parametrize("policy", [{"kind": "chunked_prefill"}, {"kind": "static", "batch_size": 8}])
def test_a_classs_cap_and_the_workloads_both_hold(policy):
    classes = {
        "a": {"arrivals": poisson(30, max_concurrency=2)},
        "b": {"arrivals": poisson(30), "timeout_s": 0.3},
    }
    workload = {"num_requests": 80, **LENGTHS, "classes": classes, "arrivals": {"max_concurrency": 5}}
    requests = simulate(workload, policy).requests

    def most_in_flight(part):
        return max(((part.arrival_s <= t) & (part.finish_s > t + 1e-9)).sum() for t in part.arrival_s)

    assert (most_in_flight(requests), most_in_flight(requests[requests["class"] == "a"])) == (5, 2)


def test_extra_columns_follow_their_rows(tmp_path):
    path = tmp_path / "trace.csv"
    path.write_text(
        "arrival_s,prompt_tokens,output_tokens,Tenant,weight,n,zip\n2,9,9,x,0.5,3,007\n1,9,9,y,,4,1\n"
    )
    workload = build(trace=path, extra_columns=["tenant", "weight", "n", "zip"])
    assert repr(workload.extra_of(0)) == "{'tenant': 'y', 'weight': None, 'n': 4, 'zip': '1'}"
    assert repr(workload.extra_of(1)) == "{'tenant': 'x', 'weight': 0.5, 'n': 3, 'zip': '007'}"
    assert refusal(trace=path, extra_columns=["tenent"]).key == ("extra_columns", 0)


def test_rows_may_have_only_the_extra_columns_that_are_listed():
    rows = [row(1, tenant="x", **{"class": "c"}), row(0)]
    workload = build(requests=rows, extra_columns=["tenant"])
    assert [workload.extra_of(id) for id in (0, 1)] == [{"tenant": None}, {"tenant": "x"}]
    assert [workload.class_of(id) for id in (0, 1)] == ["other", "c"]
    assert refusal(requests=rows).key == ("requests", 0, "tenant")
    assert len(simulate({"requests": pd.DataFrame(rows), "extra_columns": ["tenant"]}).requests) == 2


def test_agents_hold_long_conversations_that_fit_128k_tokens():
    workload = generated(prompt_tokens="agentic", output_tokens="agentic")
    assert 15 < len(workload) / len(np.unique(workload.session_id)) < 40
    assert workload.prompt_tokens.min() > 12_800
    assert 120_000 < (workload.prompt_tokens + workload.output_tokens).max() <= 128_000
    pauses = workload.think_s[workload.follows >= 0]
    assert (pauses.mean(), np.median(pauses)) == pytest.approx((50, 50 / np.exp(1.5**2 / 2)), rel=0.06)
    few = generated(500, prompt_tokens="agentic", output_tokens="agentic")
    assert reusable_tokens(few) > 0.9 * few.prompt_tokens.sum()


def test_a_full_context_starts_a_new_conversation():
    conversation = {"turns": 5, "max_context_tokens": 50}
    workload = generated(5, conversation=conversation, system_prompt={"tokens": 5}, arrivals="all_at_once")
    assert workload.prompt_tokens.tolist() == [15, 30, 45, 15, 30]


@pytest.mark.parametrize(
    ("case", "words"),
    [("days", "after 1,157 days"), ("requests", r"needs about \d\d\.\d GB of memory, and there are 6\.0")],
)
def test_too_much_is_refused_in_one_line_before_anything_is_drawn(monkeypatch, case, words):
    monkeypatch.setattr(limits, "memory_bytes", lambda: 6e9)
    monkeypatch.setattr(building, "class_of_each", None)
    result = cli("run", str(Path(__file__).parent / f"cases/too-many-{case}/experiment.yaml"))
    assert result.exit_code == 2
    assert re.fullmatch(rf"Error: .*, line \d: workload\..*{words}.*\n", result.output)


def test_copies_of_hash_ids_count_towards_memory(monkeypatch):
    monkeypatch.setattr(limits, "memory_bytes", lambda: 1e9)
    assert len(build(requests=[row(0, 16_000)], repeat=50_000)) == 50_000
    error = refusal(requests=[row(0, 16_000, hash_ids=list(range(1000)))], repeat=50_000)
    assert (error.key, "needs about 2.2 GB" in error.message) == (("repeat",), True)


def test_generated_prefixes_count_towards_memory(monkeypatch):
    monkeypatch.setattr(limits, "memory_bytes", lambda: 1e9)
    talks = {"conversation": {"turns": 2}, "system_prompt": {"tokens": 20}, "output_tokens": 1}
    error = refusal(generated, count=1000, prompt_tokens=10_000_000, **talks)
    # 500 conversations of 20 million tokens, with 8 bytes for every 20 tokens: 4 GB, and the program itself.
    assert error.key == ("num_requests",)
    assert re.search(r"needs about 4\.\d GB of memory, and there are 1\.0 GB", error.message)


def test_verifications_count_towards_memory(monkeypatch):
    monkeypatch.setattr(limits, "memory_bytes", lambda: 1e9)
    monkeypatch.setattr(limits, "_BYTES_PER_VERIFICATION", 10)
    changes = [
        "--set=workload={num_requests: 10000, prompt_tokens: 1, output_tokens: 45000, arrivals: all_at_once}",
        "--set=speculative={method: ngram, num_speculative_tokens: 1, acceptance_rate: 0.5}",
    ]
    case = str(Path(__file__).parent / "cases/too-many-requests/experiment.yaml")
    # 450 million tokens, at 1.5 a verification, take 3 GB.
    assert re.search(
        r"workload: .* with speculation needs about 3\.\d GB", cli("inspect", case, *changes).output
    )
    assert cli("inspect", case, changes[0]).exit_code == 0


@pytest.mark.parametrize(
    ("arrivals", "gb"),
    [
        ("{kind: closed_loop, concurrency: 1}", "10.2"),  # a step for each token
        ("{kind: closed_loop, concurrency: 10}", "2.2"),  # five decodes in each of two batches
        ("{kind: poisson, rate: 0.08}", "2.2"),  # 100 s each, so eight others run: four in its batch
    ],
)
def test_a_pipelines_steps_count_towards_memory(monkeypatch, arrivals, gb):
    monkeypatch.setattr(limits, "memory_bytes", lambda: 1e9)
    monkeypatch.setattr(limits, "_BYTES_PER_PIPELINE_STEP", 100)
    changes = [
        "--set=workload={num_requests: 10000, prompt_tokens: 1, output_tokens: 10000}",
        f"--set=workload.arrivals={arrivals}",
        "--set=cost_model={kind: linear, step_ms: 10}",
        "--set=hardware={gpu: h100-sxm, pipeline_parallel_size: 2}",
    ]
    case = str(Path(__file__).parent / "cases/too-many-requests/experiment.yaml")
    assert f"with a pipeline needs about {gb} GB" in cli("inspect", case, *changes).output
    assert cli("inspect", case, *changes[:3]).exit_code == 0


def test_too_many_classes_and_title_lines_are_counted(tmp_path):
    assert "1,001 classes" in refusal(generated, classes={f"c{n}": {} for n in range(1001)}).message
    path = tmp_path / "trace.csv"
    path.write_text("A title\n" * 250 + "arrival_s,prompt_tokens,output_tokens\n0,1,1\n")
    assert "line 251: trace: the header has 250 lines above it" in str(refusal(trace=path))
    path.write_text("A title\n" * 250 + '{"arrival_s": 0, "prompt_tokens": 1, "output_tokens": 1}\n')
    assert "line 251: trace: the header has 250 lines above it" in str(refusal(trace=path))
    named = [row(0, **{"class": f"c{n}"}) for n in range(1001)]
    assert "names 1,001 classes, and the limit is 1,000." in refusal(requests=named).message


def test_a_trace_of_text_is_told_to_give_counts(tmp_path):
    (path := tmp_path / "trace.jsonl").write_text(
        '{"session_id": "a", "turns": [{"text": "Hi", "delay": 9}]}'
    )
    assert "has no tokenizer" in refusal(trace=path).message
