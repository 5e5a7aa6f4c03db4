"""Advice is simulated, and its overrides give its figures."""

import json
import shlex

import pytest

import simkit
from tests.experiments.helpers import cli
from tests.search.cases import long_prompts, one_seat, saved
from tests.search.test_markers import own

FEW = {"workload.num_requests": 40, "workload.arrivals.rate": 4}


def first(experiment, **overrides):
    """The best advice, after checking it by `run`."""
    row = simkit.advise(experiment, overrides=overrides).iloc[0]
    summary = simkit.run(experiment, overrides=overrides | row["overrides"]).summary
    again = summary[summary["policy"] == row["run"].partition(",")[0]].iloc[0]
    for column in ("gpus", "meets_slo", *experiment["slo"]):
        assert again[column] == row[column]
    return row


def test_a_budget_that_keeps_the_gap_is_advised():
    # A step takes 10 ms, and 0.1 ms for each token of a prompt.
    row = first(long_prompts(), **FEW)
    assert (row["meets_slo"], row["holds"], row["gpus"], row["may_change_output"]) == (True, True, 1, False)
    assert max(row["overrides"].values()) <= 400


def test_changes_are_combined_if_none_is_enough():
    # One seat queues the requests, and more seats let whole prompts stall the decodes.
    policies = {"p": {"kind": "chunked_prefill", "max_num_seqs": 1}}
    row = first(long_prompts(policies=policies), **FEW, **{"workload.output_tokens": 40})
    assert (row["meets_slo"], row["gpus"], len(row["overrides"])) == (True, 1, 2)


def test_gpus_are_added_if_nothing_else_works():
    # A prompt takes 100 ms however it is batched, and 25 come each second.
    costs = {"kind": "linear", "prefill_token_ms": 12.5}
    row = first(one_seat({"p99_e2el_ms": 150}, 60, cost_model=costs), **{"workload.arrivals.rate": 25})
    assert row["overrides"] == {"policies.seat.fleet.replicas": 3}


def test_it_says_when_nothing_works(tmp_path):
    file = saved(one_seat({"p99_e2el_ms": 99}, 10), tmp_path / "e.yaml")
    assert not simkit.advise(file)["meets_slo"].any()
    assert "Nothing that was tried works" in cli("advise", file).stdout


def test_a_run_that_meets_its_slo_gets_none_and_one_without_is_refused():
    table = simkit.advise(one_seat({"p99_e2el_ms": 101}, 10))
    assert table.empty
    assert {"run", "overrides", "gpus", "meets_slo"} <= set(table)
    with pytest.raises(simkit.InputError, match="advice needs bounds"):
        simkit.advise(one_seat(None, 10))


def conversations(**changes):
    """A turn of 1,000 new tokens takes 100 ms if its history is cached, and up to 400 if not."""
    workload = {
        "num_requests": 24,
        "arrivals": {"kind": "evenly_spaced", "rate": 0.4},
        "conversation": {"turns": 4, "think_s": 1},
        "prompt_tokens": 1000,
        "output_tokens": 1,
    }
    return long_prompts(workload=workload, slo={"p99_ttft_ms": 130}, **changes)


def test_prefix_caching_and_a_router_are_advised_for_conversations():
    assert first(conversations())["overrides"] == {"policies.chunked.kv_cache.enable_prefix_caching": True}
    row = first(conversations(kv_cache={"enable_prefix_caching": True}, fleet={"replicas": 3}))
    assert "fleet." in row["change"]
    assert (row["gpus"], row["prefix_hit_rate"]) == (3, row["max_prefix_hit_rate"])


def test_a_smaller_cache_type_is_marked():
    # The pool holds one request of 1,000 tokens at 128 KiB each, and two come at once.
    workload = {"num_requests": 2, "arrivals": "all_at_once", "prompt_tokens": 990, "output_tokens": 10}
    settings = {"model": "llama-3.1-8b", "kv_cache": {"memory_bytes": 1100 * 2**17}, "workload": workload}
    row = first(one_seat({"p99_ttft_ms": 100}, policies={"p": {"kind": "continuous"}}, **settings))
    assert (row["change"], row["may_change_output"], row["gpus"]) == ("model.kv_cache_dtype=fp8", True, 1)


def test_a_swept_option_is_advised_past_its_sweep():
    experiment = one_seat({"p99_e2el_ms": 200}, 40, sweep={"policy.max_num_seqs": [1]})
    assert first(experiment, **{"workload.arrivals.rate": 15})["meets_slo"]


def test_a_lockstep_batch_gets_a_timeout_or_another_kind():
    experiment = one_seat({"p99_e2el_ms": 200}, 20, policies={"p": {"kind": "static", "batch_size": 8}})
    cures = simkit.advise(experiment).query("meets_slo")
    assert {"timeout_ms=0", "batch_size=1", "policy={kind: chunked_prefill}"} <= set(cures["change"])
    assert simkit.run(experiment, overrides=cures["overrides"].iloc[-1]).rows[0]["meets_slo"]


def test_a_users_policy_is_advised_by_its_roles_but_explain_runs_none_of_its_code(tmp_path):
    # `slots` has a role, and no values to search.
    experiment = one_seat({"p99_e2el_ms": 200}, 40, policies=own(tmp_path, slots=1))
    assert first(experiment, **{"workload.arrivals.rate": 15})["change"].startswith("slots=")
    simkit.run(experiment, overrides={"workload.arrivals.rate": 15}, out="out", plots=False)
    (tmp_path / "sliced.py").write_text("open('ran', 'w')")
    assert "To try them: simkit advise out/experiment.yaml" in cli("explain", "out").stdout
    assert not (tmp_path / "ran").exists()


def test_explain_prints_flags_that_can_be_pasted(tmp_path):
    file = saved(one_seat({"p99_e2el_ms": 200}, 40), tmp_path / "e.yaml")
    load = ["--set", "workload.arrivals.rate=15"]
    cli("run", file, *load, "--out", "out", "--no-plots")
    text = cli("explain", "out").stdout
    assert "What to try" not in text
    flags = next(shlex.split(line) for line in text.splitlines() if line.strip().startswith("--set"))
    [row] = json.loads(cli("run", file, *load, *flags, "--no-plots", "--json").stdout)
    assert row["meets_slo"]
    assert f"p99_e2el_ms {row['p99_e2el_ms']:.0f}," in text
    untried = " ".join(cli("explain", "out", "--no-advice").stdout.split())
    assert untried.endswith("None of this was simulated. `simkit advise` tries it, and more.")
