import json

import pytest
import yaml
from typer.testing import CliRunner

import simkit
from simkit.cost_models.profile import Profile
from simkit.experiments.cli import app

BY_HAND = {"cost_model": {"kind": "linear", "step_ms": 10}, "policies": {"c": {"kind": "continuous"}}}
"""Every step takes 10 ms, so a lone request of 5 tokens has a TTFT and TPOT of 10 ms and an E2EL of 50."""
TWO_REQUESTS = {"requests": [{"arrival_s": at, "prompt_tokens": 8, "output_tokens": 5} for at in (0, 1)]}
TIMES = "id,arrival_s,first_token_s,finish_s\n0,0,0.02,0.052\n1,1,1.02,1.052\n"
TOTALS = {
    "completed": 2,
    "total_input_tokens": 16,
    "total_output_tokens": 10,
    "request_rate": "inf",
    "max_concurrency": 1,
    "mean_ttft_ms": 20.0,
    "mean_tpot_ms": 8.0,
    "request_goodput": None,
}
EXPECTED = {"mean_ttft_ms": -0.5, "mean_tpot_ms": 0.25}


@pytest.fixture
def validate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(experiment, measured, *options, status=0):
        (tmp_path / "e.yaml").write_text(yaml.safe_dump(experiment))
        (tmp_path / "run.txt").write_text(measured if isinstance(measured, str) else json.dumps(measured))
        result = CliRunner().invoke(app, ["validate", "e.yaml", "--measured", "run.txt", *options])
        assert result.exit_code == status, result.output
        return result

    return invoke


def errors(result, *metrics):
    return {row["metric"]: row["error"] for row in json.loads(result.stdout) if row["metric"] in metrics}


def test_times_per_request_give_signed_errors_and_a_plot(validate, tmp_path, drawn_points):
    result = validate({**BY_HAND, "workload": TWO_REQUESTS}, TIMES)
    rows = {line.split()[0]: line.split()[1:] for line in result.stdout.splitlines() if line.strip()}
    assert rows["mean_ttft_ms"] == ["20", "10", "-50.0%"]
    assert rows["p99_tpot_ms"] == ["8", "10", "+25.0%"]
    assert rows["median_e2el_ms"] == ["52", "50", "-3.8%"]
    assert (tmp_path / "results/e-validation/errors.png").read_bytes().startswith(b"\x89PNG")
    assert {-0.5, 0.25, -0.038} <= {round(error, 3) for error, _ in drawn_points[0]}
    validate({**BY_HAND, "workload": TWO_REQUESTS}, TOTALS, "--no-plots")
    assert [file.name for file in (tmp_path / "results/e-validation").iterdir()] == ["errors.json"]


@pytest.mark.parametrize(
    "measured",
    [
        "Run 7\n\nID;Arrival_s;First_token_s;Finish_s\n1;101;101,02;101,052\n0;100;100,02;100,052\n",
        f"```csv\n{TIMES}# the end\n```\n",
        TOTALS,
        json.dumps({**TOTALS, "request_rate": 1, "max_concurrency": None, "burstiness": float("inf")}),
    ],
)
def test_other_forms_of_the_same_run(validate, measured):
    has_traffic = "completed" in str(measured)
    result = validate(
        BY_HAND if has_traffic else {**BY_HAND, "workload": TWO_REQUESTS}, measured, "--json", "--no-plots"
    )
    assert errors(result, *EXPECTED) == pytest.approx(EXPECTED)


def test_a_result_that_does_not_describe_its_traffic_needs_a_workload(validate):
    figures = {**TOTALS, "request_rate": None, "completed": 3}
    assert "workload: this key is required" in validate(BY_HAND, figures, status=2).stderr
    result = validate({**BY_HAND, "workload": TWO_REQUESTS}, figures, "--json", "--no-plots")
    assert errors(result, *EXPECTED) == pytest.approx(EXPECTED)
    assert "completed 3 requests, and the workload has 2" in result.stderr


def test_a_detailed_result_is_replayed_without_its_failures(validate):
    detailed = {
        **TOTALS,
        "request_rate": 1.0,
        "max_concurrency": None,
        "failed": 1,
        "input_lens": [8, 8, 8],
        "output_lens": [9, 0, 1],
        "start_times": [501.0, 500.5, 500.0],
        "ttfts": [0.02, 0.0, 0.02],
        "itls": [[0.008] * 8, [], []],
    }
    result = validate(BY_HAND, detailed, "--json", "--no-plots")
    expected = {**EXPECTED, "mean_e2el_ms": (90 + 10) / (84 + 20) - 1, "output_throughput": 1.084 / 1.09 - 1}
    assert errors(result, *expected) == pytest.approx(expected)
    assert "1 of the measured requests failed" in result.stderr


def test_appended_results_and_sweep_rows_each_bring_their_traffic(validate, drawn_points):
    experiment = {**BY_HAND, "cost_model": {"kind": "linear", "decode_seq_ms": 4, "prefill_token_ms": 1}}
    appended = "\n".join(json.dumps({**TOTALS, "max_concurrency": clients}) for clients in (1, 2))
    rows = json.loads(validate(experiment, appended, "--json", "--no-plots").stdout)
    assert [row["simulated"] for row in rows] == pytest.approx([8, 4, 16, 8])

    sweep = "isl,osl,concurrency,range_ratio,ttft_ms,tpot_ms\n" + "".join(
        f"8,5,{n},1,8,4\n" for n in range(1, 9)
    )
    rows = json.loads(validate(experiment, sweep, "--json").stdout)
    assert [row["error"] for row in rows] == pytest.approx([n for n in range(8) for _ in EXPECTED])
    for points, measured in zip(drawn_points, (8, 4), strict=True):  # after the diagonal's two ends
        assert points[2:] == [pytest.approx((measured, measured * clients)) for clients in range(1, 9)]


def test_a_fit_recovers_a_known_overhead_and_scale_from_the_runs_that_it_sees(validate, tmp_path):
    experiment = {"model": "llama-3.1-8b", "hardware": "h100-sxm", "policies": {"v": {"kind": "vllm"}}}
    truth = {**experiment, "cost_model": {"kind": "profile", "scale": 1.2, "launch_ms": 2.5}}
    results = []
    for clients, prompt_tokens, distortion in [(1, 100, 1), (4, 200, 2), (8, 4000, 1)]:
        workload = {
            "num_requests": 8,
            "prompt_tokens": prompt_tokens,
            "output_tokens": 20,
            "max_tokens": "exact",
        }
        workload["arrivals"] = {"kind": "closed_loop", "concurrency": clients}
        row = simkit.run({**truth, "workload": workload}).summary.iloc[0]
        totals = {"completed": 8, "total_input_tokens": 8 * prompt_tokens, "total_output_tokens": 160}
        means = {metric: distortion * row[metric] for metric in EXPECTED}
        results.append({**totals, **means, "request_rate": "inf", "max_concurrency": clients})
    result = validate(experiment, results, "--fit", "new.json", "--json", "--no-plots")
    profile = Profile.load(tmp_path / "new.json")
    assert (profile.scale, profile.overhead.launch_s) == pytest.approx((1.2, 3e-3), rel=0.03)
    # Only the held-out run is reported, and its distortion has not reached the fit.
    assert len(json.loads(result.stdout)) == 2
    assert errors(result, "mean_tpot_ms") == pytest.approx({"mean_tpot_ms": -0.5}, abs=0.01)


@pytest.mark.parametrize(("scale", "is_odd"), [(2.6, True), (0.5, True), (1.1, False)])
def test_a_fit_far_from_its_profile_doubts_the_gpu_and_claims_no_accuracy(validate, scale, is_odd):
    experiment = {"model": "llama-3.1-8b", "hardware": "h100-sxm", "policies": {"c": "continuous"}}
    requests = [
        {"arrival_s": at, "prompt_tokens": 100 + 7900 * (at % 2), "output_tokens": 5} for at in range(4)
    ]
    experiment["workload"] = {"requests": requests}
    truth = simkit.run({**experiment, "cost_model": {"kind": "profile", "scale": scale}}).runs["c"].requests
    times = truth[["arrival_s", "first_token_s", "finish_s"]].to_csv(index=False)
    notes = validate(experiment, times, "--fit", "new.json", "--json", "--no-plots").stderr
    assert ("The GPU may be the wrong one" in notes) is is_odd
    twin = simkit.run({**experiment, "cost_model": {"kind": "profile", "path": "new.json"}}).runs["c"]
    [stated] = [note for note in twin.notes if note.startswith("Accuracy")]
    assert stated.startswith("Accuracy: this profile was fitted")
    assert "%" not in stated


def test_a_fit_to_one_run_is_tested_on_its_later_requests(validate):
    experiment = {
        "model": "llama-3.1-8b",
        "hardware": "h100-sxm",
        "policies": {"c": "continuous"},
        "workload": TWO_REQUESTS,
    }
    times = "arrival_s,first_token_s,finish_s\n0,0.01,0.05\n1,1.02,1.1\n"
    result = validate(experiment, times, "--fit", "new.json", "--json", "--no-plots")
    assert errors(result, "mean_e2el_ms") == pytest.approx({"mean_e2el_ms": -0.5}, abs=0.01)


@pytest.mark.parametrize(
    ("changes", "measured", "options", "message"),
    [
        ({}, TIMES + "2,2,2.1,2.2\n", [], "has 3 requests and the workload has 2"),
        ({}, TIMES.replace("1.052", "0.9"), [], "in data row 2, the times should rise"),
        ({}, TIMES.replace("1.052", "soon"), [], "'soon' is not a number"),
        ({}, TIMES.replace("finish_s", "end"), [], "lacks the column 'finish_s'"),
        ({}, "a,b\n1,2\n", [], "is not a measured run"),
        ({}, json.dumps(TOTALS)[:-30], [], "not whole JSON"),
        ({}, json.dumps(TOTALS)[:-1] + ",}", [], "no trailing comma"),
        ({}, {**TOTALS, "completed": 0}, [], "run.txt: completed"),
        ({"policies": {"a": "continuous", "b": "continuous"}}, TIMES, [], "say with --run which"),
        ({}, TIMES, ["--fit", "new.json"], "only a profile can be fitted"),
        ({}, TIMES, ["--fit", "run.txt"], "exists and is not a profile"),
    ],
)
def test_bad_input_is_explained(validate, changes, measured, options, message):
    result = validate({**BY_HAND, "workload": TWO_REQUESTS, **changes}, measured, *options, status=2)
    assert message in result.stderr
