"""Results of the three benchmarks, and what a fit makes of them."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import simkit
from benchmarks.fit_recovery import SERVER, bench_result, check
from simkit.core.errors import InputError
from simkit.experiments.validation.measured import compare, plan_trials
from simkit.experiments.validation.measured_files import read_measured
from simkit.experiments.validation.measured_fit import fit_to_measured
from tests.profiles.test_validate import BY_HAND, TOTALS, validate  # noqa: F401

CASES = Path(__file__).parent / "cases"


@pytest.fixture
def save(tmp_path):
    def save(*records):
        (path := tmp_path / "result.json").write_text("\n".join(map(json.dumps, records)))
        return path

    return save


def trials_of(name, file="result.json"):
    return plan_trials(CASES / f"bench-{name}/experiment.yaml", CASES / f"bench-{name}" / file)


def sent(case):
    return [row["arrival_s"] for row in case.workload["requests"]]


def test_gaps_that_cover_several_tokens_are_not_compared(save):
    detailed = json.loads((CASES / "bench-chunked-gaps/result.json").read_text())
    totals = {key: value for key, value in detailed.items() if not isinstance(value, list)}
    for result in (detailed, totals):
        comparison = compare(plan_trials(SERVER, save(result)))
        assert "covers about 10 tokens" in " ".join(comparison.notes)
        assert "mean_tpot_ms" in comparison.metrics
        assert "mean_itl_ms" not in comparison.metrics


def test_cached_prompts_and_failures_are_told_and_do_not_bend_the_fit():
    trials = trials_of("cached-and-failed")
    assert [trial.is_sound("mean_ttft_ms") for trial in trials[1:]] == [True, False, False, True, True, True]
    assert "prefix cache" in trials[2].case.notes[-1]
    assert trials[6].case.notes[0].startswith("76 of the measured requests failed")
    assert 1.0 <= fit_to_measured(trials[:5], "five runs").profile.scale <= 1.1


def test_a_server_that_is_faster_at_everything_is_not_said_to_hit_a_cache(save):
    workload = {
        "num_requests": 20,
        "prompt_tokens": 2000,
        "output_tokens": 20,
        "arrivals": {"kind": "all_at_once"},
    }
    result = bench_result(
        SERVER | {"workload": workload, "cost_model": {"kind": "profile", "scale": 0.4}}, False
    )
    assert plan_trials(SERVER, save(result))[0].case.unsound == ()


def test_aiperfs_summary_is_one_client_by_littles_law(save):
    (trial,) = trials_of("aiperf", "profile_export_aiperf.json")
    assert (trial.case.figures["mean_tpot_ms"], trial.run.scenario().workload.concurrency) == (6.709, 1)
    summary = json.loads((CASES / "bench-aiperf/profile_export_aiperf.json").read_text())
    summary["request_throughput"]["avg"] = 0.7
    with pytest.raises(InputError, match=r"profile_export\.jsonl"):
        plan_trials(SERVER, save(summary))
    summary["input_config"] = {
        "phases": [{"name": "warmup", "concurrency": 9}, {"type": "constant", "rate": 4}]
    }
    assert sent(read_measured(save(summary))[0])[:3] == pytest.approx([0, 0.25, 0.5], abs=1e-3)


def aiperf(start_s, phase="profiling", **others):
    metrics = {
        "input_sequence_length": {"value": 8, "unit": "tokens"},
        "output_sequence_length": {"value": 5, "unit": "tokens"},
        "time_to_first_token": {"value": 20, "unit": "ms"},
        "request_latency": {"value": 0.052, "unit": "s"},
    }
    metadata = {"request_start_ns": 1_790_000_000 * 10**9 + round(start_s * 1e9), "benchmark_phase": phase}
    return {"metadata": metadata, "metrics": metrics, **others}


def guidellm(start_s, **others):
    times = {"time_to_first_token_ms": 20, "inter_token_latency_ms": 8, "time_per_output_token_ms": 10.4}
    return {"request_start_time": 1.79e9 + start_s, "prompt_tokens": 8, "output_tokens": 5, **times, **others}


def test_each_benchmarks_requests_give_the_same_errors(save):
    requests = {"successful": [guidellm(1), guidellm(0)], "errored": [{}], "incomplete": [guidellm(2)]}
    for records in (
        [aiperf(-5, "warmup"), aiperf(1), aiperf(0), aiperf(2, error={"code": 500})],
        [{"benchmarks": [{"requests": requests}]}],
    ):
        comparison = compare(plan_trials(BY_HAND, save(*records)))
        errors = [comparison.error("result.json", f"mean_{name}_ms") for name in ("ttft", "tpot", "e2el")]
        assert errors == pytest.approx([10 / 20 - 1, 10 / 8 - 1, 50 / 52 - 1])
        assert comparison.notes[0].startswith("1 of the measured requests failed")


def test_requests_with_a_missing_figure_are_counted_and_left_out_of_both_sides(save):
    # The second has no TTFT. It comes 5 ms into a step, so its simulated one is 15 ms and the first's is 10.
    done = [
        guidellm(0),
        guidellm(0.005, time_to_first_token_ms=None, request_latency=0.06),
        guidellm(1, prompt_tokens=None),
        guidellm(2, request_start_time=None, time_to_first_token_ms=None),
        guidellm(3, output_tokens=0),
    ]
    comparison = compare(plan_trials(BY_HAND, save({"benchmarks": [{"requests": {"successful": done}}]})))
    assert comparison.error("result.json", "mean_ttft_ms") == pytest.approx(10 / 20 - 1)
    assert [note.replace("of the measured requests ", "").split()[:2] for note in comparison.notes[:3]] == [
        ["1", "failed,"],
        ["2", "lack"],
        ["1", "were"],
    ]


def test_a_bad_figure_is_placed_by_its_request(save):
    done = [guidellm(0), guidellm(1, prompt_tokens="n/a")]
    with pytest.raises(InputError, match=r"result.json, benchmark 1, successful request 2: prompt_tokens: "):
        read_measured(save({"benchmarks": [{"requests": {"successful": done}}]}))
    with pytest.raises(InputError, match=r"result.json, record 3: metrics.request_latency.value: "):
        read_measured(
            save(aiperf(0, "warmup"), aiperf(1), aiperf(2, metrics={"request_latency": {"value": -1}}))
        )


def test_guidellms_totals_stand_in_for_a_sample_of_its_requests(save):
    means = {
        "prompt_token_count": 8,
        "output_token_count": 5,
        "inter_token_latency_ms": 8,
        "request_latency": 0.052,
    }
    metrics = {name: {"successful": {"mean": mean, "std_dev": 0}} for name, mean in means.items()}
    benchmark = {
        "config": {"strategy": {"type_": "concurrent", "streams": 3}},
        "metrics": metrics | {"request_totals": {"successful": 30}},
        "requests": {"successful": [guidellm(0)]},
    }
    (case,) = read_measured(save({"benchmarks": [benchmark]}))
    assert case.figures == pytest.approx({"mean_tpot_ms": 8, "mean_e2el_ms": 52})
    assert (len(sent(case)), case.workload["arrivals"]) == (30, {"kind": "closed_loop", "concurrency": 3})


def test_requests_that_each_follow_anothers_end_are_a_closed_loop(save):
    closed = [aiperf(turn * 0.0525 + client * 0.001) for turn in range(5) for client in range(2)]
    assert read_measured(save(*closed))[0].workload["arrivals"] == {"kind": "closed_loop", "concurrency": 2}
    assert (
        read_measured(save(*(aiperf(n * 0.03) for n in range(10))))[0].workload["arrivals"]["kind"] == "trace"
    )


def test_timed_ramped_and_capped_results_keep_their_load(save):
    unlimited = TOTALS | {"max_concurrency": None}
    lists = {"input_lens": [8, 8], "output_lens": [2, 2], "ttfts": [0.1, 0.1], "itls": [[0.1], [0.1]]}
    assert sent(read_measured(save(unlimited | lists | {"start_times": [70, 75]}))[0]) == [0, 5]
    ramp = {
        "ramp_up_strategy": "exponential",
        "ramp_up_start_rps": 1,
        "ramp_up_end_rps": 8,
        "burstiness": "inf",
    }
    (ramped,) = read_measured(save(unlimited | ramp | {"completed": 4}))
    assert np.diff(sent(ramped)) == pytest.approx([1 / 2, 1 / 4, 1 / 8], rel=1e-3)
    (timed,) = read_measured(save(unlimited | {"completed": 8, "duration": 80, "max_concurrent_requests": 2}))
    assert 50 < sent(timed)[-1] < 80
    (capped,) = read_measured(save(TOTALS | {"request_rate": 5}))
    assert capped.workload["arrivals"] == {"kind": "trace", "max_concurrency": 1}


def test_a_workload_that_cannot_be_the_measured_traffic_gives_way_to_it(save):
    workload = {"num_requests": 50, "prompt_tokens": 8, "output_tokens": 5}
    for clients, count in ((1, 50), (4, 2)):
        experiment = BY_HAND | {
            "workload": workload | {"arrivals": {"kind": "closed_loop", "concurrency": clients}}
        }
        assert plan_trials(experiment, save(TOTALS))[0].run.num_requests == count


PRINTED = """\
{before}
============ Serving Benchmark Result ============
Successful requests:                     4
{within}
Benchmark duration (s):                  9.00
Total input tokens:                      4,000
Total generated tokens:                  20
Total generated tokens (retokenized):    19
Peak output token throughput (tok/s):    7.00
---------------Time to First Token----------------
Mean TTFT (ms):                          20.50
P99 TPOT (ms):                           8.00
Mean E2E Latency (ms):                   52.00
==================================================
"""


def test_printed_tables_read_as_saved_results(tmp_path):
    runs = [
        ("Traffic request rate: inf\nMaximum request concurrency: 2", ""),
        (
            "Burstiness factor: inf (Gamma distribution)",
            "Failed requests: 3\nRequest rate configured (RPS): 0.50",
        ),
        ("", "Traffic request rate: inf\nMax request concurrency: not set"),
        ("", "Failed requests: 0"),
        ("", ""),
    ]
    (path := tmp_path / "bench.txt").write_text("".join(PRINTED.format(before=a, within=b) for a, b in runs))
    closed, paced, at_once, recent, unknown = cases = read_measured(path)
    for case in cases:
        assert case.figures == {"mean_ttft_ms": 20.5, "p99_tpot_ms": 8, "mean_e2el_ms": 52}
    assert closed.workload["arrivals"] == {"kind": "closed_loop", "concurrency": 2}
    assert closed.workload["requests"][0] == {"arrival_s": 0, "prompt_tokens": 1000, "output_tokens": 5}
    assert sent(paced) == pytest.approx([0, 2, 4, 6], abs=1e-3)
    assert paced.notes[0].startswith("3 of the measured requests failed")
    assert sent(at_once) == sent(recent) == [0] * 4
    assert unknown.workload is None
    path.write_text(PRINTED.format(before="", within="").replace(" ", "\u00a0"), encoding="utf-8")
    assert read_measured(path)[0].figures == closed.figures
    path.write_text(PRINTED.format(before="", within="Median TTFT (ms): 20,5"))
    with pytest.raises(InputError, match="line 4 should end in a number"):
        read_measured(path)


def test_numbers_may_be_text_but_times_keep_their_unit(save):
    assert read_measured(save(TOTALS | {"mean_ttft_ms": "20.5"}))[0].figures["mean_ttft_ms"] == 20.5
    with pytest.raises(InputError, match="request_start_time: should be in seconds"):
        read_measured(save({"benchmarks": [{"requests": {"successful": [guidellm(1.79e12)]}}]}))


def test_sglangs_result_has_its_own_name_for_e2el(save):
    (case,) = read_measured(save(TOTALS | {"request_rate": float("inf"), "p99_e2e_latency_ms": 77}))
    assert case.figures["p99_e2el_ms"] == 77


def test_several_files_are_several_runs(validate, tmp_path):  # noqa: F811
    (tmp_path / "more.json").write_text("Run 2\n" + json.dumps(TOTALS, indent=2))
    for options in (["more.json"], ["--measured", "more.json"]):
        rows = json.loads(validate(BY_HAND, TOTALS, *options, "--json", "--no-plots").stdout)
        assert {row["case"] for row in rows} == {"run.txt", "more.json"}


@pytest.mark.parametrize(
    ("scale", "load", "is_detailed"), [(0.8, "light-open", True), (1.5, "heavy-open", False)]
)
def test_one_run_gives_the_scale_and_the_front_end(tmp_path, scale, load, is_detailed):
    profile, tpot_error = check(tmp_path, 3, scale, 30, load, "uniform", is_detailed, num_requests=150)
    assert profile.scale == pytest.approx(scale, rel=0.05)
    assert abs(tpot_error) < 0.05
    assert "scale cannot be told" in " ".join(profile.notes)  # Host overhead might have done the same.
    if is_detailed:
        assert profile.front_end.latency_ms + profile.front_end.prompt_token_us == pytest.approx(30, abs=2)


def closed_loop(clients, count):
    arrivals = {"kind": "closed_loop", "concurrency": clients}
    lengths = {"prompt_tokens": "chat", "output_tokens": "chat", "max_tokens": "exact"}
    return {"workload": {"num_requests": count, "arrivals": arrivals, **lengths}}


@pytest.mark.parametrize("heavy", [(96, 300), (256, 600)])
def test_a_light_and_a_heavy_run_tell_overhead_from_scale(save, tmp_path, heavy):
    truth = SERVER | {
        "cost_model": {"kind": "profile", "scale": 1.2, "launch_ms": 2.5},
        "front_end": {"latency_ms": 40},
    }
    results = [bench_result(truth | closed_loop(*each), True) for each in ((1, 20), heavy)]
    fit = fit_to_measured(plan_trials(SERVER, save(*results)), "two runs")
    assert (fit.profile.scale, fit.profile.overhead.launch_s) == pytest.approx((1.2, 3e-3), rel=0.05)
    assert "scale cannot be told" not in " ".join(fit.after.notes)
    fit.profile.save(tmp_path / "fitted.json")
    fitted = SERVER | {"cost_model": {"kind": "profile", "path": tmp_path / "fitted.json"}}
    ours, real = (simkit.run(each | closed_loop(8, 60)).summary.iloc[0] for each in (fitted, truth))
    assert (ours.mean_ttft_ms, ours.mean_tpot_ms) == pytest.approx(
        (real.mean_ttft_ms, real.mean_tpot_ms), rel=0.03
    )


@pytest.mark.parametrize(("real", "given", "words"), [(20_000, None, "about"), (None, 20_000, "at least")])
def test_a_wrong_pool_is_sized_and_the_step_times_are_left_alone(save, real, given, words):
    result = bench_result(SERVER | closed_loop(32, 100) | {"kv_cache": {"num_tokens": real}}, True)
    fit = fit_to_measured(plan_trials(SERVER | {"kv_cache": {"num_tokens": given}}, save(result)), "a run")
    size = int(re.search(rf"{words} ([\d,]+) would fit", " ".join(fit.after.notes))[1].replace(",", ""))
    assert size == pytest.approx(real, rel=0.1) if real else size > 2 * given
    assert fit.profile.scale == pytest.approx(1, abs=0.03)
