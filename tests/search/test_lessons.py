"""Each tuning, fleet and paper recipe shows what its comments say."""

import pytest

import simkit


def summary(recipe, overrides=()):
    return simkit.run(recipe, overrides=overrides).summary.set_index("run")


def test_a_short_window_pays_only_in_bursts():
    runs = summary(
        "batching-window", {"sweep.policy.max_wait_ms": [0, 60, 500], "workload.num_requests": 600}
    )
    ttft = runs.pivot(
        index="policy.max_wait_ms", columns="workload.arrivals.burstiness", values="median_ttft_ms"
    )
    assert ttft[0.05][60] < 0.7 * min(ttft[0.05][0], ttft[0.05][500])
    assert ttft[1].min() > 0.9 * ttft[1][0]


def test_only_middling_budgets_meet_both_bounds():
    runs = summary("chunk-size", {"sweep.policy.max_num_batched_tokens": [192, 512, 4096]})
    missed = [reason.split()[0] for reason in runs["slo_reason"].fillna("none")]
    assert missed == ["p99_ttft_ms", "none", "p99_max_itl_ms", "p99_max_itl_ms"]


def test_seats_trade_queueing_for_token_time_until_they_stop_binding():
    runs = summary(
        "max-num-seqs", {"sweep.policy.max_num_seqs": [16, 128, 512], "workload.num_requests": 400}
    )
    tpot, ttft = list(runs["median_tpot_ms"]), list(runs["median_ttft_ms"])
    assert tpot[0] < tpot[1] == tpot[2]
    assert ttft[0] > ttft[1] == ttft[2]


def test_block_size_has_an_optimum_only_with_the_assumed_cost():
    sweep = {"sweep.kv_cache.block_size": [1, 16, 256], "workload.num_requests": 500}
    small, middle, large = summary("block-size", overrides=sweep)["output_throughput"]
    assert middle > 1.05 * max(small, large)
    free = summary("block-size", overrides=sweep | {"kv_cache.block_allocation_us": 0})
    assert free["output_throughput"].is_monotonic_decreasing


def test_paging_beats_reserving():
    context, limit, paged = summary("paged-vs-contiguous")["output_throughput"]
    assert context < limit / 2 < paged / 4


def test_routing_by_cache_does_best_and_chance_worst():
    runs = summary("routing")
    ttft = runs["mean_ttft_ms"]
    assert ttft.idxmax() == "random"
    assert ttft["prefix-aware"] < 0.6 * ttft.drop("prefix-aware").min()
    assert runs["cached_tokens"]["prefix-aware"] > 1.5 * runs["cached_tokens"]["round-robin"]


def test_both_cures_work_if_the_split_suits():
    runs = summary("chunked-vs-disaggregated")
    assert list(runs["meets_slo"]) == [False, True, True, False]
    assert runs["p99_itl_ms"]["split-2-2"] < runs["p99_itl_ms"]["chunked"] / 1.5


def test_anyscale_ranks_its_engines_as_published():
    static, tgi, vllm = summary("paper-anyscale")["total_token_throughput"]
    assert 3 * static < tgi < vllm


def test_the_vllm_papers_batch_of_seven():
    results = simkit.run("paper-vllm", overrides={"workload.num_requests": 600})
    assert results.runs["orca-max"].steps["running"].max() == 15_700 // 2048 == 7
    useful = results.summary.set_index("run")["kv_efficiency"]
    assert useful["orca-max"] == pytest.approx(0.204, abs=0.05)
    assert useful["vllm"] > 0.96


def test_sarathi_carries_what_its_baselines_cannot():
    runs = summary("paper-sarathi", overrides={"workload.num_requests": 400, "workload.arrivals.rate": 1})
    assert list(runs["meets_slo"]) == [False, False, True]


def test_hybrid_batches_alone_do_not_bound_the_gaps():
    gaps = summary("paper-sarathi-table-4", overrides={"repeats": 1})["p99_itl_ms"]
    assert gaps["hybrid-only"] > 5 * gaps["both"]
