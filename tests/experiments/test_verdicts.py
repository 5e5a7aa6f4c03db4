"""Attainment, the SLOs of classes, hit rates, and comparisons by seed."""

import json

import numpy as np
import pandas as pd
import pytest

import simkit
from simkit.experiments.explain.comparison import compare
from tests.experiments.helpers import cli
from tests.helpers import run

ONE_SEAT = {"kind": "continuous", "max_num_seqs": 1}
QUEUE = [(0, 1, 1)] * 4  # first tokens after 1, 2, 3 and 4 s


@pytest.mark.parametrize(("share", "reason"), [(0.75, None), (0.76, "slo_attainment 0.750 < 0.76")])
def test_attainment_is_the_share_of_good_requests(share, reason):
    summary = run(ONE_SEAT, QUEUE, slo={"per_request": {"ttft_ms": 3000}, "attainment": share}).summary
    assert (summary["slo_attainment"], summary["meets_slo"], summary["slo_reason"]) == (
        0.75,
        not reason,
        reason,
    )


def test_lost_requests_count_against_attainment_and_no_further():
    slo = {"per_request": {"ttft_ms": 9000}, "p99_ttft_ms": 9000}
    assert run(ONE_SEAT, QUEUE, {"timeout_s": 3.5}, slo=slo).summary["slo_reason"] == "1 cancelled"
    summary = run(ONE_SEAT, QUEUE, {"timeout_s": 3.5}, slo=slo | {"attainment": 0.75}).summary
    assert (summary["slo_attainment"], summary["meets_slo"]) == (0.75, True)


def classes(first, second, **experiment):
    requests = [(0, 1, 1, {"class": name}) for name in "aabb"]
    own = {"a": {"slo": first}, "b": {"slo": second, "timeout_s": 3.5}}
    return run(ONE_SEAT, requests, {"classes": own}, **experiment).summary


def test_a_class_is_held_to_its_own_bounds():
    summary = classes({"max_ttft_ms": 1500}, {"max_ttft_ms": 3000})
    assert summary["slo_reason"] == "max_ttft_ms[a] 2000 > 1500; 1 cancelled"
    assert summary["max_ttft_ms[b]"] == 3000


def test_a_classs_attainment_takes_its_own_per_request_and_excuses_its_losses():
    patient = {"per_request": {"ttft_ms": 5000}, "attainment": 0.5}
    summary = classes({"attainment": 0.5}, patient, slo={"per_request": {"ttft_ms": 1000}})
    assert (summary["slo_attainment[a]"], summary["slo_attainment[b]"], summary["meets_slo"]) == (
        0.5,
        0.5,
        True,
    )


@pytest.mark.parametrize(
    ("own", "slo", "message"),
    [
        (None, {"attainment": 0.9}, "slo.attainment: say what a request must meet"),
        (None, {"attainment": 99, "per_request": {"ttft_ms": 1}}, "slo.attainment: .*1"),
        (None, {"slo_attainment": 0.9}, "write attainment"),
        ({"p99_ttft": 1}, None, "classes.a.slo.p99_ttft: .*p99_ttft_ms"),
        ({"kv_efficiency": 1}, None, "a class has no such figure"),
    ],
)
def test_a_bad_slo_is_refused(own, slo, message):
    with pytest.raises(simkit.InputError, match=message):
        classes(own, None, slo=slo)


@pytest.mark.parametrize(("replicas", "hit_rate"), [(1, 128 / 300), (3, 0)])
def test_the_hit_rate_against_that_of_one_unlimited_cache(replicas, hit_rate):
    # Three prompts of 100 tokens share 70: four whole blocks, for each but the first.
    workload = {
        "num_requests": 3,
        "arrivals": {"kind": "evenly_spaced", "rate": 1},
        "system_prompt": {"tokens": 70},
        "prompt_tokens": 30,
        "output_tokens": 1,
    }
    experiment = {"cost_model": {"kind": "linear", "step_ms": 1}, "policies": {"p": ONE_SEAT}}
    settings = {"kv_cache": {"enable_prefix_caching": True}, "fleet": {"replicas": replicas}}
    [row] = simkit.run({**experiment, **settings, "workload": workload}).rows
    assert (row["prefix_hit_rate"], row["max_prefix_hit_rate"]) == (hit_rate, 128 / 300)


def test_an_unlimited_cache_reaches_the_ceiling_on_conversations():
    workload = {
        "num_requests": 200,
        "arrivals": {"kind": "poisson", "rate": 2},
        "system_prompt": {"tokens": 96, "count": 3},
        "conversation": {"turns": {"kind": "exponential", "mean": 4}, "think_s": 1},
        "prompt_tokens": {"kind": "uniform", "min": 20, "max": 300},
        "output_tokens": 9,
    }
    experiment = {"cost_model": {"kind": "linear", "step_ms": 1}, "policies": {"p": ONE_SEAT}}
    [row] = simkit.run({**experiment, "kv_cache": {"enable_prefix_caching": True}, "workload": workload}).rows
    assert 0.5 < row["prefix_hit_rate"] <= row["max_prefix_hit_rate"] < row["prefix_hit_rate"] + 0.005


PAIR = {
    "cost_model": {"kind": "linear", "step_ms": 100},
    "workload": {
        "num_requests": 40,
        "prompt_tokens": 1,
        "output_tokens": 2,
        "arrivals": {"kind": "poisson", "rate": 4},
    },
    "policies": {"near": ONE_SEAT, "far": ONE_SEAT | {"front_end": {"latency_ms": 7}}},
    "slo": {"p99_ttft_ms": 900},
    "seed": 3,
    "repeats": 4,
}


def test_samples_are_the_runs_at_each_seed_and_are_stored(tmp_path):
    samples = simkit.run(PAIR, out=tmp_path, plots=False).samples
    assert list(samples["seed"]) == [3, 4, 5, 6] * 2
    alone = simkit.run(PAIR | {"seed": 5, "repeats": 1}).samples
    same = samples[samples["seed"] == 5].reset_index(drop=True)
    pd.testing.assert_frame_equal(same.drop(columns="wall_s"), alone.drop(columns="wall_s"))
    pd.testing.assert_frame_equal(simkit.load(tmp_path).samples, samples)

    manifest = json.loads((tmp_path / "manifest.json").read_text())
    del manifest["by_repeat"], manifest["checksum"]  # as the first release wrote it
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    assert list(simkit.load(tmp_path).samples["p99_ttft_ms"]) == list(samples["p99_ttft_ms"])


def test_pairing_by_seed_cancels_chance():
    results = simkit.run(PAIR)
    assert results.summary["mean_ttft_ms_ci95"].min() > 50
    assert list(results.compare("far", "near").loc["mean_ttft_ms"]) == pytest.approx([7, 0], abs=1e-6)
    assert np.isnan(simkit.run(PAIR | {"repeats": 1}).compare("far", "near").loc["mean_ttft_ms", "ci95"])
    with pytest.raises(simkit.InputError, match="Did you mean 'near'"):
        results.compare("far", "naer")
    assert "far" in repr(results)


@pytest.mark.parametrize(("gaps", "is_named"), [([90, 110, 100, 100], True), ([-200, 400, -100, 300], False)])
def test_no_run_is_named_on_a_difference_within_noise(gaps, is_named):
    results, column = simkit.run(PAIR), "p99_ttft_ms"
    for near, far, gap in zip(*results.by_repeat.values(), gaps, strict=True):
        far[column] = near[column] + gap
    results.runs["far"].summary[column] = results.runs["near"].summary[column] + 100
    text = dict(compare(results))["p99 time to first token"]
    assert ("under near" in text, "within noise" in text) == (is_named, not is_named)


def test_the_table_shows_attainment(tmp_path):
    slo = "slo={attainment: 0.5, per_request: {ttft_ms: 1.0e+9}}"
    assert (
        "100.00%"
        in cli("run", "compare", "--set", slo, "--set", "workload.num_requests=20", "--no-plots").stdout
    )
