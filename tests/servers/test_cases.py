"""Commands and logs made after real ones, with the values that the engines' sources give them."""

import csv

import pytest

import simkit
from simkit.experiments.config.experiment import plan
from tests.servers.helpers import CASES, planned, pool_of

RIGHT = {
    "cmd-vllm": {"max_num_batched_tokens": 16384, "max_num_seqs": 96, "enable_prefix_caching": False},
    "cmd-sglang-dp": {
        **{"gpus": 16, "tensor_parallel_size": 8, "data_parallel_size": 2},
        **{"chunked_prefill_size": 4096, "max_running_requests": 24, "schedule_conservativeness": 0.3},
    },
    "cmd-sglang-spec": {"method": "eagle", "num_drafts": 3},
    "cmd-trtllm": {
        **{"tensor_parallel_size": 2, "max_batch_size": 24, "max_num_tokens": 4096},
        **{"free_gpu_memory_fraction": 0.8, "enable_chunked_prefill": True, "enable_prefix_caching": False},
    },
    "cmd-tgi": {
        "gpus": 2,
        "max_input_tokens": 6000,
        "max_batch_prefill_tokens": 6000,
        "max_total_tokens": 7000,
    },
    "log-prefix": {"kv_capacity_tokens": 412_944, "max_num_batched_tokens": 2048, "block_size": 16},
    "log-window": {"kv_cache_gib": pytest.approx(45.32, abs=0.005), "gpus": 4},
    "log-dp": {
        "name": "deepseek-v3",
        "data_parallel_size": 8,
        "expert_parallel_size": 8,
        "kv_capacity_tokens": 366_656,
    },
    "log-pp": {"kv_capacity_tokens": 46_800, "pipeline_parallel_size": 2, "kv_cache_dtype": "fp8"},
    "log-old": {"kv_capacity_tokens": 198_784, "gpus": 4},
}


@pytest.mark.parametrize("case", RIGHT)
def test_a_case_gives_its_settings_and_runs(case):
    pool, run = pool_of(plan(CASES / case)), simkit.run(CASES / case).runs["p"]
    parts = (pool.kv_cache, pool.policy, pool.deployment, pool.deployment.model, pool.deployment.speculation)
    for name, right in RIGHT[case].items():
        assert next((getattr(p, name) for p in parts if hasattr(p, name)), run.summary.get(name)) == right
    assert run.summary["completed"] == 4
    assert any("0.8.5" in note for note in run.notes) == (case == "log-old")


def test_a_server_that_never_started_is_refused():
    with pytest.raises(simkit.InputError, match=r"line 4: policies\.p\.server: .*never started.*max seq len"):
        plan(CASES / "log-failed")


def test_real_logs_give_their_settings_and_pools_exactly(shared_data):
    folder = shared_data / "server-logs"
    logged = [row for row in csv.DictReader((folder / "pools.csv").read_text().splitlines()) if row["log"]]
    assert len(logged) == 8
    for row in logged:
        experiment = planned({"server": {"log": str(folder / row["log"])}}, hardware="h100-sxm")
        pool = pool_of(experiment)
        deployment, policy = pool.deployment, pool.policy
        assert pool.kv_capacity_tokens == int(row["kv_tokens"])
        assert pool.weights_gib == pytest.approx(float(row["weights_gib"]), rel=0.1)
        assert pool.kv_cache.gpu_memory_utilization == float(row["gpu_memory_utilization"])
        assert deployment.model.kv_cache_dtype == (row["kv_cache_dtype"] or "bf16")
        for name in ("tensor_parallel_size", "pipeline_parallel_size", "max_model_len"):
            assert getattr(deployment, name) == int(row[name])
        assert (policy.version, policy.max_num_seqs, policy.max_num_batched_tokens) == ("0.19.0", 1024, 8192)
        assert not pool.kv_cache.enable_prefix_caching
        assert not experiment.runs[0].notes
