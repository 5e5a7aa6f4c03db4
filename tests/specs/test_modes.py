"""Memory and utilisation under speculation, ranks, stages and offload."""

import json

import pytest

import simkit
from simkit.core.specs.gpu import GIB
from simkit.experiments.config.experiment import plan
from tests.experiments.helpers import cli
from tests.helpers import rows
from tests.specs import test_cases as cases

EAGLE = {"method": "eagle", "num_speculative_tokens": 3, "acceptance_rate": 0.7}
LLAMA_LAYER = 4096 * (4096 + 2 * 1024 + 4096) + 3 * 4096 * 14336
"""Parameters in the matrices of one of Llama-3.1-8B's 32 layers."""
STEPS = {"cost_model": {"kind": "linear", "step_ms": 10}}


def experiment(requests=((0, 5, 5),), policy="chunked_prefill", **settings):
    return {
        "model": "llama-3.1-8b",
        "hardware": "h100-sxm",
        "workload": {"requests": rows(*requests)},
        "policies": {"p": policy},
    } | settings


def pool(**settings):
    return plan(experiment(**settings)).runs[0].scenario().pools[0]


def run(*requests, **settings):
    return simkit.run(experiment(requests, **settings)).runs["p"]


def split(gpu="h100-sxm", **sizes):
    return {"gpu": gpu} | {f"{name}_parallel_size": size for name, size in sizes.items()}


def test_logged_shares_by_position_give_the_logged_length():
    row, _ = cases.run("spec-positions")
    assert row["mean_acceptance_length"] == pytest.approx(1 + 0.7296 + 0.5208 + 0.3545, rel=0.005)


def test_each_stage_keeps_the_kv_of_its_own_layers():
    assert cases.pool("pp-pool").kv_capacity_tokens == 5 * GIB // (32 * 2048) == 81_920
    # Three stages have 21, 22 and 21 layers, and the pool is the least of theirs.
    uneven = cases.pool("pp-pool", "hardware.pipeline_parallel_size=3")
    assert uneven.kv_capacity_tokens == 5 * GIB // (22 * 2048) // 16 * 16


def test_an_evicted_prefix_is_loaded_and_not_computed():
    runs = simkit.run(cases.CASES / "offload/experiment.yaml").runs
    load_ms = 10_000 * 147_456 / 44.16e6
    assert runs["plain"].requests["ttft_ms"][3:].tolist() == pytest.approx([5 + 10_010 * 0.025] * 3)
    assert runs["host"].requests["ttft_ms"][3:].tolist() == pytest.approx([load_ms + 5 + 10 * 0.025] * 3)


@pytest.mark.parametrize("policy", ["vllm", "sglang", "chunked_prefill"])
def test_eight_ranks_keep_latent_kv_once_and_tensor_parallelism_eight_times(policy):
    tensor, data = (
        pool(model="deepseek-v3", hardware=hardware, policy=policy)
        for hardware in (split("h200-sxm", tensor=8), split("h200-sxm", data=8, expert=8))
    )
    for each in (tensor, data):
        assert each.cache.block_bytes / each.cache.block_size == 61 * (512 + 64) * 2
    # Less than eight times, since each rank holds all weights but the experts'.
    assert 4 < 8 * data.kv_capacity_tokens / tensor.kv_capacity_tokens < 8


def test_ranks_share_the_experts_and_copy_the_rest():
    experts = 48 * 128 * 3 * 2048 * 768 * 2 / GIB
    whole = pool(model="qwen3-30b-a3b").weights_gib
    for ep in (1, 4):
        shared = pool(model="qwen3-30b-a3b", hardware=split(data=4, expert=ep)).weights_gib
        assert shared == pytest.approx(whole - experts * 3 / 4)


def test_an_eagle_drafter_is_one_more_layer_of_weights_and_of_kv():
    plain, drafting = pool(), pool(speculative=EAGLE)
    assert drafting.weights_gib - plain.weights_gib == pytest.approx(2 * LLAMA_LAYER / GIB, rel=1e-3)
    assert drafting.cache.block_bytes == plain.cache.block_bytes * 33 / 32
    assert pool(speculative=EAGLE | {"method": "ngram"}).kv_capacity_tokens == plain.kv_capacity_tokens


def test_an_mtp_drafter_has_experts_and_an_eagle_drafter_only_their_active_width():
    def added(method):
        drafting = pool(model="qwen3-30b-a3b", speculative=EAGLE | {"method": method})
        return drafting.weights_gib - pool(model="qwen3-30b-a3b").weights_gib

    attention, expert = 2048 * (2 * 4096 + 2 * 512), 3 * 2048 * 768
    assert added("mtp") == pytest.approx(2 * (attention + 128 * expert) / GIB, rel=1e-3)
    assert added("eagle") == pytest.approx(2 * (attention + 8 * expert) / GIB, rel=1e-3)


def test_a_draft_model_brings_all_its_weights_and_layers():
    plain = pool()
    drafting = pool(speculative=EAGLE | {"method": "draft_model", "model": "llama-3.2-1b"})
    assert drafting.weights_gib - plain.weights_gib == pytest.approx(2 * 1_235_814_400 / GIB)
    assert (drafting.cache.block_bytes - plain.cache.block_bytes) / plain.cache.block_size == 16 * 2 * 512 * 2


def test_an_eagle_checkpoint_is_read_and_resuming_sees_it_change(tmp_path):
    config = {
        "model_type": "llama", "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 1,
        "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256,
        "max_position_embeddings": 2048, "torch_dtype": "bfloat16",
    }  # fmt: skip
    settings = {"speculative": EAGLE | {"model": str(tmp_path)}}
    digests = set()
    for head in (0, 32000):
        (tmp_path / "config.json").write_text(json.dumps(config | {"draft_vocab_size": head}))
        added = pool(**settings).weights_gib - pool().weights_gib
        assert added == pytest.approx(2 * (LLAMA_LAYER + head * 4096) / GIB, rel=1e-3)
        digests.add(plan(experiment(**settings)).runs[0].digest())
    assert len(digests) == 2
    assert "Contexts passed the 2,048 tokens" in " ".join(run((0, 3000, 20), **settings).notes)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hardware": split(tensor=2, expert=2)}, "expert_parallel_size: llama-3.1-8b has no experts"),
        ({"model": "mixtral-8x7b", "hardware": split(tensor=4, expert=3)}, "choose from: 1, 2, 4"),
        ({"model": "mixtral-8x7b", "hardware": split(tensor=8, data=2, expert=16)}, "only 8 experts"),
        ({"hardware": split(pipeline=33)}, "pipeline_parallel_size: llama-3.1-8b has 32 layers"),
        ({"model": "deepseek-v3", "hardware": split(data=8)}, "fit with hardware.data_parallel_size: 16"),
        ({"model": "llama-3.1-405b", "hardware": split(tensor=4, pipeline=2)}, "pipeline_parallel_size: 3"),
        ({"speculative": EAGLE | {"method": "eagle3"}}, "speculative.method: write eagle"),
        ({"speculative": EAGLE | {"method": "draft_model"}}, "speculative.model: draft_model needs it"),
        ({"speculative": EAGLE | {"model": "llama-3.1-8b"}}, "speculative.model: .* no EAGLE checkpoint"),
        ({"speculative": EAGLE | {"acceptance_rate": [0.5, 0.6, 0.1]}}, "cannot rise"),
        ({"kv_cache": {"offload_gb_per_s": 5}}, "nothing is offloaded"),
    ],
)
def test_what_cannot_work_is_refused_with_its_mend(settings, message):
    with pytest.raises(simkit.InputError, match=message):
        pool(**settings)


@pytest.mark.parametrize(
    ("settings", "note"),
    [
        ({"hardware": split(data=2)}, "use fleet.replicas"),
        ({"kv_cache": {"offload_gib": 8, "enable_prefix_caching": True}}, "Host memory had no effect"),
        ({"speculative": {"method": "mtp", "num_speculative_tokens": 1}}, "Assumed an acceptance rate"),
        (
            {
                "speculative": EAGLE,
                "policy": {"kind": "chunked_prefill", "max_num_batched_tokens": 2, "max_num_seqs": 1},
            },
            "No step verified all 3 drafts",
        ),
    ],
)
def test_what_has_no_effect_or_is_assumed_gets_one_note(settings, note):
    [only] = [n for n in run((0, 5, 50), **STEPS, **settings).notes if not n.startswith("Accuracy: ")]
    assert note in only


def test_real_execution_refuses_by_name(tmp_path):
    (tmp_path / "real.yaml").write_text(json.dumps(experiment(speculative=EAGLE)))
    result = cli("validate", str(tmp_path / "real.yaml"), "--out", str(tmp_path / "out"))
    assert result.exit_code == 2
    assert "real execution cannot run speculative decoding" in " ".join(result.output.split())


def totals(result):
    """FLOPs and bytes over the whole run."""
    row = result.summary
    gpu_s = row["gpus"] * row["duration_s"]
    return row["flop_utilization"] * gpu_s * 989e12, row["bandwidth_utilization"] * gpu_s * 3.35e12


@pytest.mark.parametrize(
    "settings",
    [
        {"policy": {"kind": "static", "batch_size": 2}},
        {"speculative": EAGLE},
        {"hardware": split(data=2)},
        {"hardware": split(tensor=2, pipeline=2)},
        {"fleet": {"prefill": {}, "decode": {}}},
        {"kv_cache": {"num_tokens": 368, "block_size": 16}},
    ],
)
def test_only_the_flops_that_requests_need_count_as_use(settings):
    result = run((0, 100, 200), (0, 10, 160), **STEPS, **settings)
    assert result.summary["preemptions"] == ("kv_cache" in settings)
    lengths = (100 + 199, 10 + 159)
    pairs = sum(length * (length + 1) / 2 for length in lengths)
    needed = 2 * 32 * LLAMA_LAYER * sum(lengths) + 2 * 128_256 * 4096 * 360 + 32 * 4 * 4096 * pairs
    assert totals(result)[0] == pytest.approx(needed, rel=0.002)


def test_a_rank_with_no_request_still_reads_its_experts():
    one, two = (
        totals(run((0, 1, 100), model="qwen3-30b-a3b", hardware=hardware, **STEPS))[1]
        for hardware in (split(), split(data=2, expert=2))
    )
    assert two == pytest.approx(one, rel=0.001)


def test_each_draft_reads_the_drafter_and_the_head():
    never = EAGLE | {"acceptance_rate": 0}
    plain, drafting = (totals(run((0, 1, 100), speculative=each, **STEPS))[1] for each in (None, never))
    assert drafting - plain == pytest.approx(100 * 3 * 2 * (LLAMA_LAYER + 128_256 * 4096), rel=0.02)
