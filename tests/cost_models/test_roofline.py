import copy
import pickle
import random

import numpy as np
import pandas as pd
import pytest

from simkit.core.cost import Reach
from simkit.core.deployment import Deployment
from simkit.core.errors import InputError
from simkit.core.specs.layers.base import AttentionLayer
from simkit.core.specs.loading import GPUS, MODELS
from simkit.cost_models.roofline import Roofline

IDEAL = {
    **dict.fromkeys(("flop_efficiency", "bandwidth_efficiency", "link_efficiency"), 1),
    **dict.fromkeys(("kernel_us", "eager_kernel_us", "host_step_ms", "host_seq_ms"), 0),
    "enforce_eager": True,
}


def roofline(model="llama-3.1-8b", gpu="h100-sxm", tp=1, **options):
    return Roofline.parse(options).bind(Deployment(MODELS[model], GPUS[gpu], tp))


def step_s(cost, chunks=(), decodes=()):
    """`chunks` are (tokens, context) pairs, and `decodes` contexts."""
    window = cost.deployment.model.attention_window or 0
    tokens, seqs = sum(size for size, _ in chunks) + len(decodes), len(chunks) + len(decodes)
    seconds = cost.tokens_s(tokens) + cost.all_reduce_s(tokens) + cost.sequences_s(seqs, bool(chunks))
    parts = [(cost.prefill(size), [context]) for size, context in chunks]
    for attention, contexts in parts + [(cost.decode(len(decodes), bool(chunks)), decodes)] * bool(decodes):
        seconds += attention.fixed_s + attention.context_token_s * sum(contexts)
        seconds += attention.window_token_s * sum(min(context, window) for context in contexts)
    return seconds + cost.launch_s() + cost.host_s(seqs)


def least_work(model, chunks, decodes):
    """FLOPs and bytes that no kernel can avoid, from parameter counts and token by token."""
    head = model.vocab_size * model.hidden_size
    embeddings = head * (2 - model.tied_embeddings) + model.num_learned_positions * model.hidden_size
    weights = (model.num_active_params - embeddings) * 0.995  # Less an allowance for norms and biases.
    visible = np.concatenate([*(np.arange(size) + context + 1 for size, context in chunks), decodes])
    lengths = np.array([size + context for size, context in chunks] + decodes)

    flops = 2 * weights * len(visible) + 2 * head * len(lengths)
    traffic = {"fp8": 1, "mxfp4": 0.5, "int4": 0.5}.get(model.dtype, 2) * weights + 2 * head
    for layer, count in model.layer_counts.items():
        if isinstance(layer, AttentionLayer):
            reach = layer.window or layer.top_k or np.inf
            width = layer.head_dim + (getattr(layer, "value_dim", 0) or layer.head_dim)
            cache = layer.cache(model.shard())
            flops += count * 2 * layer.num_heads * width * np.minimum(visible, reach).sum()
            traffic += count * (cache.window_bytes or cache.full_bytes) * np.minimum(lengths, reach).sum()
    return flops, traffic


@pytest.mark.parametrize("options", [{}, IDEAL], ids=["default", "ideal"])
@pytest.mark.parametrize("name", MODELS)
def test_no_step_beats_the_hardware(name, options):
    model, draw = MODELS[name], random.Random(name)

    def count(most):
        return int(most ** draw.random())

    for gpu in GPUS.values():
        tp = draw.choice([size for size in (1, 1, 2, 4, 8) if model.can_split(size)])
        cost = roofline(name, gpu.name, tp, **options)
        tflops = (any(m.dtype == "fp8" for m in model.matrices()) and gpu.fp8_tflops) or gpu.bf16_tflops
        for _ in range(12):
            chunks = [(count(30_000), count(100_000) - 1) for _ in range(draw.randrange(3))]
            decodes = [count(100_000) for _ in range(count(1024) - bool(chunks))]
            flops, traffic = least_work(model, chunks, decodes)
            seconds = step_s(cost, chunks, decodes)
            assert flops / tp / seconds <= tflops * 1e12
            assert traffic / tp / seconds <= gpu.bandwidth_gb_per_s * 1e9


def test_an_ideal_gpu_comes_close_to_both_roofs():
    cost, model = roofline(**IDEAL), MODELS["llama-3.1-8b"]
    _, traffic = least_work(model, [], [8000] * 4)
    assert step_s(cost, [], [8000] * 4) == pytest.approx(traffic / 3350e9, rel=0.02)
    flops, _ = least_work(model, [(8000, 100_000)], [])
    assert step_s(cost, [(8000, 100_000)]) == pytest.approx(flops / 989e12, rel=0.05)


@pytest.mark.parametrize("name", ["llama-3.1-8b", "gpt-oss-20b", "deepseek-v3", "mistral-7b", "opt-13b"])
@pytest.mark.parametrize("eager", [False, True])
def test_every_term_is_monotone(name, eager):
    cost = roofline(name, tp=2, enforce_eager=eager)
    terms = [
        (
            cost.tokens_s(n),
            cost.all_reduce_s(n),
            cost.sequences_s(n, False),
            cost.host_s(n),
            cost.swap_s(n),
            *cost.prefill(n),
            *cost.decode(n, False),
        )
        for n in (*range(1, 600), *range(600, 20_000, 97))
    ]
    assert np.diff(terms, axis=0).min() >= 0


def test_a_window_caps_the_cost_of_context():
    windowed, full = roofline("mistral-7b"), roofline("mistral-7b-instruct-v0.2")
    assert step_s(windowed, [], [30_000]) == pytest.approx(step_s(full, [], [4096]))
    assert step_s(windowed, [(512, 1000)]) == pytest.approx(step_s(full, [(512, 1000)]))


def test_more_tokens_read_more_experts():
    cost = roofline("mixtral-8x7b", **IDEAL)
    attention, expert = 4096 * (6144 + 4096), 3 * 4096 * 14_336
    for tokens, experts in ((1, 2), (2, 3.5), (32, 8)):
        assert cost.tokens_s(tokens) == pytest.approx(
            32 * 2 * (attention + experts * expert) / 3350e9, rel=0.02
        )


def test_fp8_halves_the_weights_and_where_native_the_arithmetic():
    def ratio(gpu, tokens):
        narrow = Roofline(**IDEAL).bind(Deployment(MODELS["llama-3.1-70b"].with_dtypes("fp8"), GPUS[gpu]))
        return narrow.tokens_s(tokens) / roofline("llama-3.1-70b", gpu, **IDEAL).tokens_s(tokens)

    ratios = [ratio("a100-80gb", 1), ratio("a100-80gb", 8192), ratio("h100-sxm", 8192)]
    assert ratios == pytest.approx([0.5, 1, 0.5], abs=0.04)


def test_all_reduce_by_hand():
    assert roofline().all_reduce_s(1024) == 0
    sent = 1024 * 4096 * 2 * 2 * 3 / 4
    assert roofline(tp=4).all_reduce_s(1024) == pytest.approx(65 * (5e-6 + sent / (0.6 * 450e9)))


def test_graphs_pad_a_step_and_spare_it_the_launches():
    graphs, eager = roofline(), roofline(enforce_eager=True)
    assert graphs.tokens_s(497) == graphs.tokens_s(512) == eager.tokens_s(512) > eager.tokens_s(497)
    assert graphs.tokens_s(1) < eager.tokens_s(1) == pytest.approx(324 * 25e-6)


def test_scale_reaches_every_term():
    plain = roofline("gemma-2-9b", tp=2)
    for slow in (roofline("gemma-2-9b", tp=2, scale=3), plain.model_copy(update={"scale": 3})):
        for step in (([(700, 5000)], [100, 9000]), ([], [50])):
            assert step_s(slow, *step) == pytest.approx(3 * step_s(plain, *step))
        assert slow.swap_s(100) == pytest.approx(3 * plain.swap_s(100))


def test_copies_price_alike_and_a_new_binding_anew():
    cost = roofline()
    for twin in (copy.deepcopy(cost), pickle.loads(pickle.dumps(cost))):
        assert step_s(twin, [(100, 5)], [7]) == step_s(cost, [(100, 5)], [7])
    other = roofline("yi-34b")
    assert cost.bind(other.deployment).tokens_s(9) == other.tokens_s(9) != cost.tokens_s(9)
    assert cost.model_dump() == Roofline().model_dump()


def test_hardware_is_needed():
    with pytest.raises(InputError, match="needs both model and hardware"):
        Roofline().bind(Deployment(MODELS["yi-34b"]))


def test_many_ranks_on_pcie_are_warned_of():
    reach = Reach(1, 1, 1, 1)
    assert roofline(gpu="l40s", tp=2).caveats(reach) == roofline(tp=4).caveats(reach) == []
    assert "PCIe" in roofline(gpu="l40s", tp=4).caveats(reach)[0]


@pytest.mark.parametrize(("folder", "gpu"), [("RTX4090", "rtx-4090"), ("RTXPRO6000", "rtx-pro-6000")])
def test_the_defaults_are_on_the_slow_side_of_measured_kernels(shared_data, folder, gpu):
    (path,) = shared_data.glob(f"gpu-kernels/llmservingsim/{folder}/*/Llama-3.1-8B/bf16/tp1/dense.csv")
    times = pd.read_csv(path).pivot_table(index="tokens", columns="layer", values="time_us")
    layer_us = times.drop(columns=["embedding", "final_layernorm"]).sum(axis=1) + times["layernorm"]
    default = roofline(gpu=gpu, eager_kernel_us=0)
    for tokens in (1, 16, 64, 128, 256, 512, 2048):
        measured, priced = 32 * layer_us[tokens] / 1e6, default.tokens_s(tokens) + default.launch_s()
        print(gpu, tokens, f"{priced / measured - 1:+.0%}")
        assert measured < priced < 1.6 * measured
