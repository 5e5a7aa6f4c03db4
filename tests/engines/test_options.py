"""Defaults, the options that size the pool, and what the engines refuse."""

import pytest

import simkit
from simkit import InputError
from simkit.core.deployment import Deployment
from simkit.core.pool import build_pool
from simkit.core.specs.gpu import GIB
from simkit.core.specs.loading import GPUS, MODELS
from simkit.cost_models.linear import Linear
from simkit.policies import POLICIES
from tests.helpers import rows

ENGINES = ["vllm_v0", "trtllm", "tgi", "sglang", "sarathi", "orca"]


def pool(kind, gpu="h100-sxm", model="llama-3.1-8b", context=None, kv_cache=None, **options):
    deployment = Deployment(MODELS.get(model), GPUS.get(gpu), max_model_len=context)
    policy = POLICIES.build({"kind": kind, **options})
    return build_pool(policy, Linear.parse({"step_ms": 1}), deployment, kv_cache or {})


@pytest.mark.parametrize(
    ("kind", "block_size", "caches"),
    [
        ("vllm_v0", 16, False),
        ("trtllm", 32, True),
        ("tgi", 1, True),
        ("sglang", 1, True),
        ("sarathi", 16, False),
        ("orca", 1, False),
    ],
)
def test_each_engine_brings_its_cache(kind, block_size, caches):
    settings = pool(kind).kv_cache
    assert (settings.block_size, settings.enable_prefix_caching) == (block_size, caches)


@pytest.mark.parametrize(("gpu", "size"), [("l4", 4096), ("l40s", 4096), ("h200-sxm", 8192), ("b200", 16384)])
def test_sglangs_chunk_follows_the_gpus_memory(gpu, size):
    assert pool("sglang", gpu, "smollm2-135m").policy.chunked_prefill_size == size


def test_tgis_budget_is_a_second_of_compute():
    # Per layer, 2 x 4096 x (112 x 128 + 3 x 14336) FLOPs; 32 layers; 312 TFLOP/s.
    assert pool("tgi", "a100-80gb").policy.max_batch_prefill_tokens == 20_755
    assert pool("tgi", model="smollm2-135m").policy.max_batch_prefill_tokens == 8192
    assert pool("tgi", None, None).policy.max_batch_prefill_tokens == 4096


@pytest.mark.parametrize(("context", "budget"), [(1024, 2048), (8192, 8192), (131_072, 512)])
def test_vllm_v0s_budget_follows_the_context(context, budget):
    assert pool("vllm_v0", context=context).policy.max_num_batched_tokens == budget


@pytest.mark.parametrize(("given", "share"), [(None, 0.9), (0.5, 0.5)])
def test_trtllms_pool_is_a_share_of_free_memory(given, share):
    plan = pool("trtllm", free_gpu_memory_fraction=given).memory
    free = plan.total_bytes - plan.weight_bytes - plan.activation_bytes - plan.non_torch_bytes
    assert plan.kv_bytes == pytest.approx(share * free, rel=1e-3)


@pytest.mark.parametrize(
    ("given", "share"), [(None, 1 - (512 + 12_288 + 512 + 128) / 1024 / 79.18), (0.7, 0.7)]
)
def test_sglangs_static_fraction_holds_weights_and_kv(given, share):
    plan = pool("sglang", mem_fraction_static=given).memory
    held = plan.weight_bytes + plan.non_torch_bytes + plan.kv_bytes
    assert held == pytest.approx(share * 79.18 * GIB, rel=1e-3)


def test_kv_cache_beats_an_engines_default_but_not_its_option():
    kv_cache = {"gpu_memory_utilization": 0.5, "block_size": 8}
    assert pool("trtllm", kv_cache=kv_cache).kv_cache.model_dump(include=set(kv_cache)) == kv_cache
    chosen = pool("trtllm", kv_cache=kv_cache, free_gpu_memory_fraction=0.9, tokens_per_block=64).kv_cache
    assert chosen.gpu_memory_utilization > 0.9
    assert chosen.block_size == 64


@pytest.mark.parametrize(
    ("kind", "options", "tokens"),
    [
        ("orca", {"n_slots": 1000}, 1000),
        ("tgi", {"max_batch_total_tokens": 1000}, 1000),
        ("trtllm", {"max_tokens": 1000}, 992),
        ("sglang", {"max_total_tokens": 1000, "page_size": 64}, 960),
        ("vllm_v0", {"num_gpu_blocks_override": 10, "block_size": 32}, 320),
    ],
)
def test_a_pool_can_be_given_in_the_engines_words(kind, options, tokens):
    assert pool(kind, **options).kv_capacity_tokens == tokens


def test_a_bound_above_what_memory_holds_changes_nothing():
    assert pool("sglang", max_total_tokens=10**7).kv_capacity_tokens == pool("sglang").kv_capacity_tokens


@pytest.mark.parametrize(
    ("kind", "options", "culprit"),
    [
        ("vllm_v0", {"max_num_batched_tokens": 4096, "context": 8192}, "max_num_batched_tokens"),
        ("vllm_v0", {"max_num_batched_tokens": 128}, "max_num_batched_tokens"),
        ("vllm_v0", {"async_scheduling": True}, "async_scheduling"),
        ("trtllm", {"capacity_scheduler_policy": "EVICT"}, "capacity_scheduler_policy"),
        ("trtllm", {"tokens_per_block": 48}, "tokens_per_block"),
        ("trtllm", {"max_tokens": 31}, "max_tokens"),
        ("trtllm", {"max_num_seqs": 8}, "max_num_seqs"),
        ("tgi", {"max_input_tokens": 100, "max_total_tokens": 100}, "max_input_tokens"),
        ("tgi", {"max_total_tokens": 101, "max_batch_total_tokens": 100}, "max_total_tokens"),
        ("tgi", {"max_batch_prefill_tokens": 101, "max_batch_total_tokens": 100}, "max_batch_prefill_tokens"),
        (
            "tgi",
            {"max_input_tokens": 9, "max_batch_prefill_tokens": 8, "prefill_chunking": False},
            "max_input_tokens",
        ),
        ("tgi", {"max_batch_size": 0}, "max_batch_size"),
        ("sglang", {"chunked_prefill_size": 100, "page_size": 64}, "chunked_prefill_size"),
        ("sglang", {"schedule_policy": "sjf"}, "schedule_policy"),
        ("sarathi", {"enable_dynamic_chunking_schedule": True}, "low_chunk_size"),
        ("sarathi", {"enable_dynamic_chunking_schedule": True, "low_chunk_size": 48}, "low_chunk_size"),
        ("orca", {"reserve": "max_model_len", "model": None}, "reserve"),
    ],
    ids=str,
)
def test_what_the_engine_refuses_is_refused(kind, options, culprit):
    with pytest.raises(InputError) as caught:
        pool(kind, **options)
    assert caught.value.key[-1] == culprit


def test_trtllm_takes_its_policies_in_lower_case_as_its_servers_do():
    policy = pool("trtllm", capacity_scheduler_policy="max_utilization").policy
    assert policy.capacity_scheduler_policy == "MAX_UTILIZATION"


def test_the_resolved_experiment_runs_again_to_the_same_results():
    workload = {"requests": rows((0, 700, 5), (0.01, 30, 9))}
    policies = {kind: {"kind": kind} for kind in ENGINES}
    first = simkit.run(
        {"model": "llama-3.1-8b", "hardware": "l40s", "workload": workload, "policies": policies}
    )
    again = simkit.run(first.experiment)
    columns = ["kv_capacity_tokens", "mean_e2el_ms"]
    assert again.summary[columns].equals(first.summary[columns])
