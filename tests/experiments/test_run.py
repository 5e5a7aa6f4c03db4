"""`simkit.run`: summaries, verdicts, repeats and plug-ins."""

import numpy as np
import pandas as pd
import pytest

import simkit
from tests.experiments.helpers import BY_HAND, PLUGIN, assert_same, experiment, write


def test_a_run_by_hand_writes_no_files(tmp_path):
    results = simkit.run(write(tmp_path / "hand.yaml", BY_HAND))
    assert list(results.summary.columns[:5]) == ["run", "policy", "kind", "gpus", "cost_model"]
    assert results.summary["kind"].tolist() == ["static", "chunked_prefill"]
    assert results.summary["mean_e2el_ms"].tolist() == pytest.approx([125, 125])
    assert results.runs["chunked"].requests["ttft_ms"].tolist() == pytest.approx([10, 10])
    assert results.summary["meets_slo"].isna().all()
    assert "causes_s" not in results.summary
    assert (results.name, [file.name for file in tmp_path.iterdir()]) == ("hand", ["hand.yaml"])


@pytest.mark.parametrize(
    ("changes", "reasons"),
    [
        ({"slo": {"max_e2el_ms": 200}}, [None, None]),
        ({"slo": {"max_ttft_ms": 199.99}}, ["max_ttft_ms 200.0 > 199.99", None]),
        ({"slo": {"p99_max_itl_ms": 50}}, ["p99_max_itl_ms is empty", None]),
        ({"slo": {"max_e2el_ms": 999}, "kv_cache": {"num_blocks": 1}}, ["2 rejected", "1 rejected"]),
        (
            {"slo": {"max_e2el_ms": 999}, "max_model_len": 100, "workload.requests.0.prompt_tokens": 100},
            [None] * 2,
        ),
    ],
)
def test_the_slo_verdict_and_its_reason(tmp_path, changes, reasons):
    rows = simkit.run(write(tmp_path / "e.yaml", BY_HAND), overrides=changes).rows
    assert [row["meets_slo"] for row in rows] == [reason is None for reason in reasons]
    assert [row["slo_reason"] and row["slo_reason"].split("; ")[-1] for row in rows] == reasons


def test_per_request_bounds_define_goodput(tmp_path):
    overrides = {"slo.per_request.e2el_ms": 100}
    summary = simkit.run(write(tmp_path / "e.yaml", BY_HAND), overrides=overrides).summary
    assert summary["request_goodput"].tolist() == pytest.approx([1 / 1.2] * 2)


def test_every_policy_faces_the_same_requests():
    results = simkit.run(experiment(sweep={"policy.batch_size": [2, 8]}))
    first, *others = (
        run.requests[["arrival_s", "prompt_tokens", "output_tokens"]] for run in results.runs.values()
    )
    assert len(others) == 2
    assert all(first.equals(other) for other in others)
    assert results.swept == ("policy.batch_size",)
    np.testing.assert_equal(results.summary["policy.batch_size"].to_numpy(), [2, 8, np.nan])


def test_repeats_give_the_mean_and_students_interval():
    results = simkit.run(experiment(repeats=3, seed=7))
    singles = [simkit.run(experiment(seed=seed)) for seed in (7, 8, 9)]
    values = np.array([single.summary["mean_e2el_ms"] for single in singles])
    t_for_two_degrees = 4.302653
    assert results.summary["mean_e2el_ms"].tolist() == pytest.approx(values.mean(axis=0))
    half_widths = t_for_two_degrees * values.std(axis=0, ddof=1) / 3**0.5
    assert results.summary["mean_e2el_ms_ci95"].tolist() == pytest.approx(half_widths)
    pd.testing.assert_frame_equal(results.runs["static"].requests, singles[0].runs["static"].requests)


def test_repeats_of_a_fixed_workload_say_so(tmp_path):
    results = simkit.run(write(tmp_path / "e.yaml", BY_HAND + "repeats: 2\n"))
    assert any("Every repeat gave the same" in note for note in results.runs["static"].notes)


def test_a_plugin_by_file_module_or_class(tmp_path, monkeypatch):
    write(tmp_path / "in/my_policy_module.py", PLUGIN)
    monkeypatch.syspath_prepend(tmp_path / "in")
    kinds = ["in/my_policy_module.py:Mine", "my_policy_module:Mine", __import__("my_policy_module").Mine]
    policies = {f"p{n}": {"kind": kind, "seats": 2} for n, kind in enumerate(kinds)}
    results = simkit.run(
        experiment(policies=policies | {"built in": {"kind": "continuous", "max_num_seqs": 2}})
    )
    assert results.summary["mean_e2el_ms"].nunique() == 1
    assert results.summary["kind"].tolist() == [*kinds[:2], "Mine", "continuous"]


def test_cost_models_and_routers_plug_in_too(tmp_path):
    class Flat(simkit.CostModel):
        needs_hardware = False
        ms: float = 1.0

        def tokens_s(self, num_tokens):
            return self.ms / 1000

    class Last(simkit.Router):
        def choose(self, request, replicas, random):
            return len(replicas) - 1

    overrides = {"cost_model": {"kind": Flat, "ms": 2}, "fleet": {"replicas": 3, "router": Last}}
    results = simkit.run(write(tmp_path / "e.yaml", BY_HAND), overrides=overrides, jobs=2)
    requests = results.runs["chunked"].requests
    assert requests["e2el_ms"].tolist() == pytest.approx([10, 40])
    assert requests["replica"].tolist() == [2, 2]


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("idle", simkit.InputError, "run bad failed: .*Mine"),
        ("raise", simkit.RunError, r"mine.py, line 17.*slip"),
    ],
)
def test_a_failed_run_is_named_and_loses_no_other(tmp_path, fault, error, message):
    write(tmp_path / "mine.py", PLUGIN)
    policies = {"bad": {"kind": "mine.py:Mine", "fault": fault}, "good": "continuous"}
    with pytest.raises(error, match=message) as raised:
        simkit.run(experiment(policies=policies))
    assert list(raised.value.results.runs) == ["good"]
    assert list(raised.value.results.failures) == ["bad"]


@pytest.mark.parametrize(
    "changes",
    [
        {"sweep": {"policy.max_num_batched_tokens": [16, 512], "kv_cache.block_size": [8]}},
        {"sweep": {"hardware": ["a40", "h100-sxm"], "model.dtype": ["fp8"]}},
        {"sweep": {"policy.kv_cache.kind": ["paged", "contiguous"]}, "max_model_len": 1000},
        {"fleet": {"prefill": {"hardware": "l40s"}, "decode": {"policy": {"max_num_seqs": 2}}}},
        {"fleet": {"replicas": 2}, "disturbances": [{"kind": "tool_call", "share": 0.5, "duration_ms": 5}]},
    ],
)
def test_the_resolved_experiment_gives_the_same_runs(changes):
    policies = {"chunked": "chunked_prefill", "vllm": "vllm"}
    settings = experiment(model="llama-3.1-8b", hardware="h100-sxm", cost_model=None, policies=policies)
    results = simkit.run(settings | changes)
    again = simkit.run(results.experiment)
    assert_same(results, again)
    assert again.experiment == results.experiment
    assert results.experiment["policies"]["chunked"]["order"] == "fcfs"
