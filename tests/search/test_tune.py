import pytest

import simkit
from simkit.core.markers import Range
from simkit.experiments.config.experiment import plan
from simkit.experiments.search.load.curve import Curve, probe_together
from simkit.experiments.search.tuning.flags import engine_flags
from simkit.experiments.search.tuning.knobs import spread
from tests.experiments.helpers import PLUGIN, write
from tests.search.cases import long_prompts, one_seat, passes

BUDGET = "policy.max_num_batched_tokens"
FP8 = {"name": "llama-3.1-8b", "dtype": "fp8", "kv_cache_dtype": "fp8"}


@pytest.fixture(scope="module")
def tuned():
    return simkit.tune(long_prompts(tune={"gpu_hour_price": 3.6}))


def test_it_finds_the_largest_budget_that_the_gap_allows(tuned):
    row = tuned.rows[0]
    assert tuned.settings["chunked"][BUDGET] == 384
    assert row["max_rate"] > 10 * row["max_rate_as_written"]
    assert "--max-num-batched-tokens 384" in row["flags"]


def test_the_tuned_experiment_runs_at_its_edge(tuned):
    rate = tuned.rows[0]["max_rate"]
    assert tuned.tuned["workload"]["arrivals"]["rate"] == rate
    assert passes(tuned.tuned, "chunked", rate)
    assert not passes(tuned.tuned, "chunked", rate * 1.05)


def test_a_winner_on_the_edge_of_the_gap_does_not_survive_slower_steps(tuned):
    # A full step of 384 takes about 48 ms, and 10% more is over the bound.
    row = tuned.rows[0]
    assert row["survives"] is False
    assert row["max_rate_slower"] < row["max_rate"] / 5 < row["max_rate"] < row["max_rate_faster"]
    assert tuned.contests[0].stresses[0].best.settings[BUDGET] == 320


def test_it_prints_only_what_changes(tuned):
    text = " ".join(" ".join(tuned.lines()).split())
    assert "chunked max_num_batched_tokens=384;" in text
    assert "With max_num_batched_tokens=320 it carries" in text
    assert "the winner" in text
    assert "so the target needs" in text


def test_the_front_trades_one_figure_for_the_other(tuned):
    front = tuned.front
    assert len(front) > 2
    assert front["p99_ttft_ms"].is_monotonic_increasing
    assert front["p99_max_itl_ms"].is_monotonic_decreasing
    assert (front["rate"] == tuned.rows[0]["max_rate"]).all()


def test_sizes_and_prices_by_hand():
    settings = {"ranges": {"policy.max_num_seqs": [1, 2]}, "gpu_hour_price": 3.6, "target_load": 50}
    row = simkit.tune(one_seat({"max_e2el_ms": 200}, 600, tune=settings)).rows[0]
    # Two seats serve 20 requests a second, each of 8 + 1 tokens, for 0.001 a second.
    assert row["max_rate"] == pytest.approx(20, rel=0.02)
    assert row["gpus_needed"] == 3
    assert row["cost_per_million_output_tokens"] == pytest.approx(50, rel=0.03)
    assert row["cost_per_million_tokens"] == pytest.approx(50 / 9, rel=0.03)
    assert row["survives"] is True
    assert row["max_rate_slower"] == pytest.approx(20 / 1.1, rel=0.03)


def test_users_ranges_match_a_full_sweep():
    grid = {BUDGET: [320, 1024], "policy.max_num_seqs": [1, 4]}
    full = simkit.capacity(long_prompts(sweep=grid)).summary
    found = simkit.tune(long_prompts(tune={"ranges": grid}))
    assert found.rows[0]["max_rate"] == pytest.approx(full["max_rate"].max(), rel=0.02)
    assert list(found.settings["chunked"]) == list(grid)


def test_seats_give_way_to_a_budget_below_them():
    held = {"policy.long_prefill_token_threshold": [0], "policy.enable_chunked_prefill": [True]}
    experiment = long_prompts(policies={"vllm": {"kind": "vllm", "max_num_seqs": 1024}}, sweep=held)
    [settings] = simkit.tune(experiment).settings.values()
    assert settings["policy.max_num_seqs"] <= settings[BUDGET] == 384


def test_spare_cores_try_rivals_at_once_and_change_no_answer(monkeypatch):
    monkeypatch.setattr("simkit.experiments.execution.workers._worthwhile_workers", len)
    experiment = one_seat({"max_e2el_ms": 200}, 100, tune={"ranges": {"policy.max_num_seqs": [1, 2, 3]}})
    curves = [Curve(plan(experiment).runs[0], 1, lambda: None) for _ in range(2)]
    probe_together([(curves[0], 5), (curves[1], 20)], cores=2)
    assert [[probe.passes for probe in curve.probes] for curve in curves] == [[True], [False]]
    assert simkit.tune(experiment, jobs=2).rows == simkit.tune(experiment).rows


def test_a_plug_in_is_tuned_over_the_users_ranges(tmp_path):
    write(tmp_path / "mine.py", PLUGIN)
    experiment = one_seat({"max_e2el_ms": 200}, 150, policies={"mine": {"kind": "mine.py:Mine"}})
    assert "Nothing was tuned" in simkit.tune(experiment).by_run["mine"].best.capacity.notes[0]
    found = simkit.tune(experiment, overrides=["tune.ranges.policy.seats={min: 2, max: 4}"])
    assert found.settings == {"mine": {"policy.seats": 4}}
    assert found.rows[0]["max_rate_as_written"] == pytest.approx(10, rel=0.02)


def test_a_lockstep_policy_that_passes_nowhere_is_rescued():
    slo = {"p99_ttft_ms": 2000, "p99_max_itl_ms": 50}
    found = simkit.tune(long_prompts(policies={"static": {"kind": "static"}}, slo=slo))
    assert found.rows[0]["max_rate_as_written"] is None
    assert found.settings["static"]["policy.stream"] is True
    assert found.rows[0]["max_rate"] > 2


def test_the_split_follows_the_work():
    # A prompt takes 100 ms on a prefill replica, and its one decode 25 ms on a decode replica: 4 to 1.
    experiment = one_seat(
        {"p99_e2el_ms": 400},
        cost_model={"kind": "linear", "prefill_token_ms": 12.5, "decode_seq_ms": 25},
        fleet={"prefill": {"replicas": 1}, "decode": {"replicas": 4}},
        tune={"ranges": {"policy.max_num_seqs": [1]}},
    )
    found = simkit.tune(experiment, overrides={"workload.output_tokens": 2})
    assert (found.settings["seat"]["fleet.prefill.replicas"], found.rows[0]["gpus"]) == (4, 5)
    assert found.rows[0]["max_rate"] == pytest.approx(40, rel=0.05)


def test_a_range_of_hardware_leaves_the_flags_to_be_searched():
    found = simkit.tune(long_prompts(tune={"ranges": {"fleet.replicas": [1, 2]}}))
    assert found.settings["chunked"][BUDGET] == 384


def test_drafts_are_searched_if_the_run_speculates():
    # Every draft is accepted, and is free: the most are the best.
    speculative = {"method": "ngram", "num_speculative_tokens": 1, "acceptance_rate": 1}
    experiment = one_seat({"max_e2el_ms": 1000}, 60, speculative=speculative)
    ranges = {"workload.output_tokens": 9, "tune.ranges": {"policy.max_num_seqs": [1]}}
    assert (
        simkit.tune(experiment, overrides=ranges).settings["seat"]["speculative.num_speculative_tokens"] == 7
    )


def test_no_winner_is_named_among_equals():
    policies = {
        name: {"kind": "continuous", "max_num_seqs": seats} for name, seats in [("a", 2), ("b", 2), ("c", 1)]
    }
    tune = {"ranges": {"policy.order": ["fcfs"]}}
    found = simkit.tune(one_seat({"max_e2el_ms": 200}, 100, policies=policies, tune=tune))
    assert list(found.summary["winner"]) == [True, True, False]
    text = " ".join(" ".join(found.lines()).split())
    assert "No clear winner: a and b" in text
    assert "a as tuned" in text
    assert "the winner" not in text
    assert {"a", "b", "a as tuned", "the front"} <= {label for _, label in found.chart().legend}


def test_runs_compete_per_gpu_and_only_on_the_same_task():
    policies = {
        "many": {"kind": "continuous", "max_num_seqs": 1, "fleet": {"replicas": 3}},
        "wide": {"kind": "continuous", "max_num_seqs": 2},
    }
    experiment = one_seat(
        {},
        100,
        policies=policies,
        sweep={"slo.max_e2el_ms": [200, 300]},
        tune={"ranges": {"policy.order": ["fcfs"]}},
    )
    found = simkit.tune(experiment)
    assert list(found.summary["winner"]) == [False, False, True, True]
    assert found.summary["max_rate"].idxmax() < 2
    assert found.tuned is None


@pytest.mark.parametrize(
    ("tune", "message"),
    [
        ({"ranges": {"policy.max_num_seq": [1]}}, "tune.ranges.policy.max_num_seq: .*Did you mean"),
        ({"ranges": {"kv_cache.blocks": [1]}}, "tune.ranges.kv_cache.blocks: .*unknown key"),
        ({"ranges": {BUDGET: [512, 0]}}, "cannot take 0"),
        ({"ranges": {BUDGET: []}}, "one or more values"),
        ({"ranges": {BUDGET: 512}}, "a list or a range"),
        ({"ranges": {BUDGET: {"min": 9, "max": 2}}}, "max: 2 is not above min"),
        ({"ranges": {"workload.num_requests": [5]}}, "Move this under sweep"),
        ({"ranges": {"policy.max_num_seqs": [5]}}, "sweep sets this too"),
        ({"gpu_hour_price": {"h100-sxm": 2}}, "names no hardware"),
        ({"gpu_hour_price": -1}, "greater than 0"),
    ],
)
def test_bad_settings_are_refused(tune, message):
    with pytest.raises(simkit.InputError, match=message):
        simkit.tune(long_prompts(tune=tune, sweep={"policy.max_num_seqs": [8]}))


def test_ranges_spread_over_round_numbers():
    assert spread(Range(min=100, max=512)) == [100, 112, 128, 160, 192, 224, 256, 320, 384, 448, 512]
    assert spread(Range(min=0.8, max=0.96)) == [0.8, 0.82, 0.84, 0.86, 0.88, 0.9, 0.92, 0.94, 0.96]
    assert spread(Range(min=0, max=3)) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("policy", "text", "left_over"),
    [
        (
            {"kind": "vllm", "async_scheduling": False, "kv_cache": {"block_size": 32}},
            "vllm serve MODEL --block-size 32 --max-num-seqs 1024 --max-num-batched-tokens 8192 "
            "--enable-chunked-prefill --long-prefill-token-threshold 0 "
            "--no-async-scheduling --tensor-parallel-size 2",
            [],
        ),
        (
            {"kind": "trtllm", "max_batch_size": 64, "capacity_scheduler_policy": "MAX_UTILIZATION"},
            """echo '{"scheduler_config": {"capacity_scheduler_policy": "MAX_UTILIZATION"}}' """
            "> simkit-options.yaml && trtllm-serve MODEL --max_batch_size 64 --max_num_tokens 8192 "
            "--tp_size 2 --extra_llm_api_options simkit-options.yaml",
            [],
        ),
        (
            {"kind": "dynamic", "max_wait_ms": 2.5},
            "max_batch_size: 32 dynamic_batching { max_queue_delay_microseconds: 2500 }",
            ["tensor_parallel_size=2"],
        ),
        (
            {"kind": "tgi", "max_batch_prefill_tokens": 512, "model": FP8},
            "text-generation-launcher --model-id MODEL --max-concurrent-requests 128 "
            "--max-batch-prefill-tokens 512 --quantize fp8 --kv-cache-dtype fp8_e4m3fn --num-shard 2",
            [],
        ),
        (
            {"kind": "sglang", "max_running_requests": 64, "enable_mixed_chunk": True, "model": FP8},
            "python -m sglang.launch_server --model-path MODEL --chunked-prefill-size 8192 "
            "--enable-mixed-chunk --max-running-requests 64 --quantization fp8 --kv-cache-dtype fp8_e4m3 "
            "--tp-size 2",
            [],
        ),
    ],
)
def test_flags_are_the_engines(policy, text, left_over):
    hardware = {"gpu": "h100-sxm", "tensor_parallel_size": 2}
    run = plan(long_prompts(policies={"p": policy}, model="llama-3.1-8b", hardware=hardware)).runs[0]
    (flags,) = engine_flags(run)
    assert (flags.text, flags.left_over) == (text, left_over)
