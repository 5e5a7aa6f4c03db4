import pytest

from simkit.core.deployment import Deployment
from simkit.core.errors import InputError
from simkit.core.specs.loading import GPUS, load_model
from simkit.core.specs.memory import plan_memory

GIB = 2**30


def plan(model, gpu, tp=1, seqs=256, tokens=2048, utilization=0.9):
    return plan_memory(Deployment(load_model(model), GPUS[gpu], tp, None, seqs, tokens), utilization)


# KV bytes per GPU that vLLM reported at start-up; docs/memory.md gives the sources.
@pytest.mark.parametrize(
    ("deployment", "reported", "bound"),
    [
        (("llama-3.1-8b", "h100-sxm", 1, 1024, 8192), 51.38 * GIB, 0.01),
        (("qwen3-32b", "h100-sxm", 1, 1024, 8192), 4.45 * GIB, 0.01),
        (("qwen3-32b", "h100-sxm", 2, 1024, 8192), 34.49 * GIB, 0.01),
        (({"name": "llama-3.3-70b", "dtype": "fp8"}, "h100-sxm", 2, 1024, 8192), 32.00 * GIB, 0.01),
        (("gpt-oss-20b", "h100-sxm", 1, 1024, 8192), 50.28 * GIB, 0.02),
        (("llama-3.1-8b", "rtx-4090", 1, 256, 2048), 2588 * 16 * 131_072, 0.05),
        (("llama-3.1-8b", "rtx-3090", 1, 256, 20_000), 1952 * 16 * 131_072, 0.10),
        (("llama-3.1-8b", "rtx-3090", 1, 256, 29_000), 1478 * 16 * 131_072, 0.10),
        (("llama-2-7b", "a100-80gb", 1, 256, 4096), 7351 * 16 * 524_288, 0.05),
        (("llama-3.1-8b", "rtx-a6000", 1, 256, 8192), 13_248 * 16 * 131_072, 0.05),
        (("mistral-7b", "rtx-a6000", 1, 256, 32_768), 12_735 * 16 * 131_072, 0.05),
        (({"name": "qwen3-235b-a22b", "dtype": "fp8"}, "h100-sxm", 4, 1024, 8192), 8.11 * GIB, 0.25),
    ],
)
def test_against_real_pools(deployment, reported, bound):
    derived = plan(*deployment).kv_bytes
    print(deployment, f"{reported / GIB:.2f} {derived / GIB:.2f} GiB {derived / reported - 1:+.1%}")
    assert derived == pytest.approx(reported, rel=bound)


def test_opt_13b_leaves_the_vllm_papers_12_gb():
    assert plan("opt-13b", "a100-40gb").kv_bytes == pytest.approx(12e9, rel=0.05)


def test_cuda_graphs_count_once_they_outgrow_the_unused_share():
    assert plan("llama-3.1-8b", "h100-sxm").graph_bytes == 0
    assert plan("llama-3.1-8b", "h100-sxm", utilization=1).graph_bytes == GIB // 2


@pytest.mark.parametrize("utilization", [0.9, 1])
def test_the_printed_arithmetic_adds_up(utilization):
    *lines, _ = plan("llama-3.1-70b", "h100-sxm", 4, utilization=utilization).lines()
    usable, *taken, left = (float(value.strip("-= ").split()[0]) for _, value in lines)
    assert usable - sum(taken) == pytest.approx(left, abs=0.03)


def test_a_model_that_does_not_fit_gets_the_arithmetic_and_mends():
    with pytest.raises(InputError) as caught:
        plan("llama-3.1-70b", "h100-sxm")
    assert caught.value.key == ("model",)
    for part in ("131.42 GiB for weights", "71.26 GiB", "tensor_parallel_size: 2", "dtype: fp8", "gpu: b200"):
        assert part in caught.value.message


def test_the_fp8_70b_does_not_fit_one_h100_under_vllms_defaults():
    with pytest.raises(InputError, match="steps of at most 64 sequences"):
        plan({"name": "llama-3.3-70b", "dtype": "fp8"}, "h100-sxm", 1, 1024, 8192)


def test_a_low_utilization_is_named_as_a_cause():
    with pytest.raises(InputError, match=r"gpu_memory_utilization: 0\.9\."):
        plan("llama-3.1-8b", "h100-sxm", utilization=0.09)
