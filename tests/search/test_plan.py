import json

import pandas as pd
import pytest

import simkit
from tests.experiments.helpers import cli
from tests.search.cases import long_prompts, one_seat, saved

BUDGET = "policy.max_num_batched_tokens"
HELD = {"policy.max_num_seqs": [1]}
SLO = {"max_e2el_ms": 150}
PRICES = {"l4": 0.8, "a100-80gb": 1.9, "h100-sxm": 3.0}


def seats(target, slo=SLO, num_requests=300, **tune):
    """A replica serves ten requests a second."""
    return one_seat(slo, num_requests, tune={"target_load": target, "ranges": HELD, **tune})


def on_gpus(**changes):
    return {
        "model": "llama-3.1-8b",
        "hardware": "h100-sxm",
        "max_model_len": 4096,
        "workload": {
            "num_requests": 80,
            "arrivals": {"kind": "poisson", "rate": 12},
            "prompt_tokens": {"kind": "uniform", "min": 500, "max": 2500},
            "output_tokens": 8,
        },
        "policies": {"chunked": {"kind": "chunked_prefill"}},
        "slo": {"p90_ttft_ms": 400, "p90_tpot_ms": 45},
        "tune": {"budget_s": 0},
    } | changes


@pytest.mark.parametrize(("target", "gpus", "slower"), [(5, 1, 1), (45, 5, 5), (48, 5, 6), (195, 20, 22)])
def test_replicas_and_prices_by_hand(target, gpus, slower):
    [row] = simkit.plan(seats(target, {"max_e2el_ms": 111}, gpu_hour_price=3.6)).rows
    assert (row["gpus"], row["gpus_slower"]) == (gpus, slower)
    assert row["cost_per_hour"] == pytest.approx(3.6 * gpus)
    assert row["cost_per_million_output_tokens"] == pytest.approx(1000 * gpus / target, rel=0.03)


def test_a_short_workload_does_not_hide_a_fleet_that_falls_behind():
    # Two replicas fall behind by one request a second, which 60 requests are too few to show.
    experiment = seats(21, {"mean_e2el_ms": 400}, 60)
    assert simkit.plan(experiment).rows[0]["gpus"] == 2
    assert "too few for this fleet" in " ".join(" ".join(simkit.plan(experiment).lines()).split())
    found = simkit.plan(experiment, overrides={"tune.budget_s": 20})
    assert found.rows[0]["gpus"] == 3
    assert found.rows[0]["num_requests"] >= 2000


def test_flags_meet_a_bound_that_no_number_of_gpus_would():
    found = simkit.plan(long_prompts())
    policy = found.tuned["policies"]["chunked"]
    # 20 prompts a second are 2 s of work, and steps add a quarter.
    assert found.rows[0]["gpus"] <= 3
    assert policy["max_num_batched_tokens"] <= 400
    assert f"--max-num-batched-tokens {policy['max_num_batched_tokens']}" in found.rows[0]["flags"]


def test_flags_save_the_last_replica():
    found = simkit.plan(one_seat(SLO | {"max_e2el_ms": 250}, tune={"target_load": 45}))
    assert found.rows[0]["gpus"] == 1


def test_it_costs_no_more_than_brute_force_on_each_gpu():
    grid = {
        "hardware.gpu": ["a100-80gb", "h100-sxm"],
        "hardware.tensor_parallel_size": [1, 2],
        "fleet.replicas": [1, 2, 3],
        BUDGET: [512, 4096],
    }
    everything = simkit.run(on_gpus(sweep=grid)).summary
    passing = everything[everything["meets_slo"] & ~everything["overloaded"].fillna(False)]
    assert 0 < len(passing) < len(everything)
    fewest = passing.groupby("hardware.gpu")["gpus"].min()
    found = simkit.plan(on_gpus(tune={"budget_s": 0, "ranges": grid, "gpu_hour_price": PRICES}))
    summary = found.summary
    assert all(summary.set_index("gpu")["gpus"][gpu] <= gpus for gpu, gpus in fewest.items())
    assert summary["cost_per_hour"].is_monotonic_increasing
    [rerun] = simkit.run(found.tuned).rows
    assert rerun["meets_slo"]
    assert [rerun[name] for name in ("gpus", "p90_ttft_ms")] == [
        summary[n][0] for n in ("gpus", "p90_ttft_ms")
    ]


def test_hardware_may_be_left_out_and_a_large_model_is_split():
    # 141 GB of weights need two cards of 80 GB, or eight of 24.
    experiment = on_gpus(model="llama-3.3-70b", slo={"p90_e2el_ms": 60_000})
    changes = {"workload.arrivals.rate": 0.01, "workload.num_requests": 10, "tune.gpu_hour_price": PRICES}
    del experiment["hardware"]
    found = simkit.plan(experiment, overrides=changes).summary
    assert list(zip(found["gpu"], found["gpus"], strict=True)) == [
        ("a100-80gb", 2),
        ("h100-sxm", 2),
        ("l4", 8),
    ]


def test_separate_pools_are_sized_by_their_work():
    # 38 prompts of 100 ms a second need four replicas, and their decodes of 25 ms need one.
    experiment = seats(38, {"max_e2el_ms": 200}) | {
        "cost_model": {"kind": "linear", "prefill_token_ms": 12.5, "decode_seq_ms": 25},
        "fleet": {"prefill": {"replicas": 1}, "decode": {"replicas": 1}},
    }
    fleet = simkit.plan(experiment, overrides={"workload.output_tokens": 2}).tuned["fleet"]
    assert (fleet["prefill"]["replicas"], fleet["decode"]["replicas"]) == (4, 1)


def test_a_closed_loop_is_planned_for_its_clients():
    experiment = one_seat(SLO, arrivals="closed_loop", tune={"target_load": 6, "ranges": HELD})
    assert simkit.plan(experiment).rows[0]["gpus"] == 6


def test_each_swept_load_has_its_own_plan():
    experiment = one_seat(SLO, sweep={"workload.arrivals.rate": [15, 35]}, tune={"ranges": HELD})
    found = simkit.plan(experiment)
    assert list(found.summary["gpus"]) == [2, 4]
    assert found.tuned is None


def test_an_slo_that_nothing_meets_is_said_to_be_so():
    found = simkit.plan(seats(5, {"max_e2el_ms": 50}))
    assert (found.rows[0]["gpus"], found.tuned) == (None, None)
    assert "max_e2el_ms" in found.rows[0]["reason"]
    assert "no winner" in " ".join(found.lines())


def test_the_command_prints_saves_and_draws(tmp_path, drawn_bars):
    file = saved(seats(5), tmp_path / "e.yaml")
    result = cli("plan", file, "--price", 2, "--target", 48, "--out", "out", "--jobs", 1)
    assert result.exit_code == 0
    for words in ("at 10.00 an hour", "Start 5 of these, behind a round_robin router.", "it needs 6 GPUs"):
        assert words in " ".join(result.stdout.split())
    assert {"gpu", "gpus", "cost_per_hour", "settings", "flags"} <= set(pd.read_csv("out/plan.csv"))
    assert (tmp_path / "out" / "plots" / "plan.png").exists()
    assert drawn_bars == [[5 * 2, 6 * 2]]
    assert simkit.run("out/plan-best.yaml").summary["meets_slo"].all()
    assert json.loads(cli("plan", file, "--json", "--no-plots", "--jobs", 1).stdout)[0]["gpus"] == 1


@pytest.mark.parametrize(
    ("tune", "message"),
    [
        ({"gpu_hour_price": {"h100-smx": 2}}, "tune.gpu_hour_price: unknown GPU .*h100-sxm"),
        ({"gpu_hour_price": {"l4": 2}, "ranges": {"hardware.gpu": ["b200"]}}, "b200 has no price"),
        ({"ranges": {"fleet.replicas": [0, 1]}}, "tune.ranges.fleet.replicas: .*from 1"),
        ({"ranges": {"hardware": ["l4"]}}, "such as hardware.gpu"),
        ({"ranges": {BUDGET: [0]}}, "cannot take 0"),
    ],
)
def test_bad_settings_are_refused(tune, message):
    with pytest.raises(simkit.InputError, match=message):
        simkit.plan(on_gpus(tune=tune))
