"""Each recipe shows what its comments and the guide say that it does."""

import simkit

CLIENTS = "workload.arrivals.concurrency"


def test_static_efficiency_falls_with_spread_and_with_size():
    fewer = {"sweep.workload.output_tokens.p90": [110, 200, 400], "workload.num_requests": 256}
    summary = simkit.run("static-efficiency", overrides=fewer).summary
    static = summary[summary["kind"] == "static"]
    table = static.pivot(
        index="workload.output_tokens.p90", columns="policy.batch_size", values="slot_efficiency"
    )
    assert (table.diff(axis="index").iloc[1:] < 0).all(axis=None)
    assert (table.diff(axis="columns").iloc[:, 1:] < 0).all(axis=None)
    assert (summary.loc[summary["kind"] == "continuous", "slot_efficiency"] == 1).all()


def test_head_of_line_trades_gaps_for_first_tokens():
    summary = simkit.run("head-of-line").summary.set_index("run")
    assert not summary["overloaded"].any()
    gap, ttft = summary["p99_max_itl_ms"], summary["p99_ttft_ms"]
    assert gap["chunked"] < gap["capped"] < gap["continuous"] / 10
    assert ttft["continuous"] < ttft["capped"] < ttft["chunked"]


def test_stragglers_hold_up_others_only_in_lockstep():
    results = simkit.run("stragglers")
    assert not results.summary["overloaded"].any()
    paused = {label: (run.requests["why_tool_call_s"] > 0).mean() for label, run in results.runs.items()}
    assert paused["continuous"] < 0.08 < 0.25 < min(paused["static"], paused["dynamic"])
    assert results.runs["static"].requests["why_straggler_s"].median() > 0


def swept(recipe, key, values, num_requests):
    overrides = {f"sweep.{key}": values, "workload.num_requests": num_requests}
    return simkit.run(recipe, overrides=overrides).summary.set_index(["policy", key])


def test_speculation_pays_for_few_clients_and_not_for_many():
    tpot = swept("speculation", CLIENTS, [16, 512], 600)["median_tpot_ms"]
    gain = tpot["plain"] / tpot["3-drafts"]
    assert gain[512] < 1 < 1.3 < gain[16] < 1 + 0.7 + 0.7**2 + 0.7**3


def test_data_parallel_ranks_carry_more_clients_than_tensor_parallelism_has_memory_for():
    rows = swept("tensor-vs-data-parallel", CLIENTS, [512], 700)
    tensor, data = rows.loc["tensor-8", 512], rows.loc["data-8", 512]
    assert data["preemptions"] == 0 < tensor["preemptions"]
    assert data["output_throughput"] > 1.1 * tensor["output_throughput"]


def test_a_pipeline_is_slower_for_few_clients_and_carries_more_of_many():
    rate = swept("tensor-vs-pipeline", CLIENTS, [4], 12)["output_throughput"]
    assert rate["tensor-8-pipeline-2", 4] < rate["tensor-16", 4]
    rate = swept("tensor-vs-pipeline", CLIENTS, [256], 400)["output_throughput"]
    assert rate["tensor-8-pipeline-2", 256] > rate["tensor-16", 256]


def test_host_memory_brings_agents_hit_rate_to_its_ceiling():
    none, plenty = (row for _, row in swept("kv-offload", "kv_cache.offload_gib", [0, 200], 1000).iterrows())
    assert none["prefix_hit_rate"] + 0.05 < plenty["prefix_hit_rate"] > plenty["max_prefix_hit_rate"] - 0.01
    assert plenty["mean_ttft_ms"] < none["mean_ttft_ms"] / 2


def test_the_seats_recipe_leaves_out_the_start_up_burst():
    ttft = swept("max-num-seqs", "policy.max_num_seqs", [256], 1000)["p99_ttft_ms"]
    # The first 128 prompts alone take over a second.
    assert ttft.item() < 300
