import copy
import pickle
from itertools import pairwise

import pytest

from simkit.calibration.samples import Decode, Head, Heads, Matmul, Mixed, Prefill, Sampler
from simkit.core.cost import Reach
from simkit.core.deployment import Deployment
from simkit.core.errors import InputError
from simkit.core.front_end import FrontEnd
from simkit.core.specs.presets import GPUS, MODELS
from simkit.core.specs.work import rank_work
from simkit.cost_models.default import default_cost_model
from simkit.cost_models.profile import Profiled
from simkit.cost_models.profile.shipped import shipped_names, shipped_profile

LLAMA = MODELS["llama-3.1-8b"]
H100 = Deployment(LLAMA, GPUS["h100-sxm"])
SHIPPED = [
    "a100-40gb",
    "a100-80gb",
    "b200",
    "b300",
    "gb200",
    "h100-sxm",
    "h200-sxm",
    "l40s",
    "rtx-4090",
    "rtx-pro-6000",
]


def step_s(costs, chunk=0, context=0, decodes=0, kv_tokens=0):
    """Without the host's work. Contexts are within any window."""
    total = costs.launch_s() + costs.tokens_s(chunk + decodes) + costs.all_reduce_s(chunk + decodes)
    total += costs.sequences_s(decodes + bool(chunk), bool(chunk))
    parts = [(costs.prefill(chunk), context)] if chunk else []
    parts += [(costs.decode(decodes, bool(chunk)), kv_tokens)] if decodes else []
    for attention, keys in parts:
        total += attention.fixed_s + (attention.context_token_s + attention.window_token_s) * keys
    return total


@pytest.mark.parametrize(("chunk", "decodes"), [(0, 40), (900, 0), (900, 40)])
def test_a_step_is_the_sum_of_its_kernels(toy, toy_path, chunk, decodes):
    heads = Heads(32, 8, 128, "bf16", "bf16")
    prefill, decode = Prefill(heads, chunk, 2000), Decode(heads, decodes, 1000 * decodes, 1000)
    attention = Mixed(prefill, decode) if chunk and decodes else prefill if chunk else decode
    shapes = [(6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)]
    layer = [attention, *(Matmul(chunk + decodes, n, k, "bf16") for n, k in shapes)]
    seqs = decodes + bool(chunk)
    once = [Head(seqs, 128256, 4096, "bf16"), Sampler(seqs, 128256)]
    expected = 32 * sum(map(toy.seconds, layer)) + sum(map(toy.seconds, once)) + (32 * 5 + 2) * 3e-6
    costs = Profiled(path=toy_path, engine="torch").bind(Deployment(LLAMA))
    assert step_s(costs, chunk, 2000, decodes, 1000 * decodes) == pytest.approx(expected, rel=0.003)
    assert costs.host_s(seqs) == pytest.approx(200e-6 + 10e-6 * seqs, rel=0.003)


def test_communication_and_copies_come_from_the_profile(toy_path):
    costs = Profiled(path=toy_path, engine="flat", rank_wait_us=4).bind(Deployment(LLAMA, None, 2))
    assert costs.all_reduce_s(1000) == pytest.approx(65 * (4e-6 + 6e-6 + 1000 * 8192 / 100e9), rel=0.003)
    assert costs.swap_s(1000) == pytest.approx(10e-6 + 1000 * 65536 / 20e9, rel=0.003)
    assert costs.swap_s(0) == 0


def test_an_unknown_device_has_the_rates_that_it_reached(toy_path):
    gpu = Profiled(path=toy_path).device()
    assert (gpu.name, gpu.memory_gib) == ("Toy", 40)
    assert (gpu.bandwidth_gb_per_s, gpu.bf16_tflops) == pytest.approx((1000, 128), rel=0.02)


def test_other_quantisation_reads_fewer_bytes_and_computes_as_much(toy_path):
    full, small = (Profiled(path=toy_path).bind(Deployment(LLAMA.with_dtypes(d))) for d in ("bf16", "int4"))
    saved_bytes = 32 * 218_103_808 * (2 - 0.5 - 2.5 / 128)
    assert full.tokens_s(1) - small.tokens_s(1) == pytest.approx(saved_bytes / 1e12, rel=0.005)
    assert small.tokens_s(4096) == pytest.approx(full.tokens_s(4096), rel=0.005)
    assert "int4 matrix products are scaled from bf16" in small.caveats(Reach(1, 1, 1, 1))[0]


def test_only_active_experts_are_read(toy_path):
    costs = Profiled(path=toy_path, engine="flat").bind(Deployment(MODELS["mixtral-8x7b"]))
    # Going from 1 token to 64 adds six experts of 176M weights in each of 32 layers.
    assert costs.tokens_s(64) - costs.tokens_s(1) == pytest.approx(32 * 6 * 176_160_768 * 2 / 1e12, rel=0.01)


def test_window_layers_pay_only_within_their_window(toy_path):
    model = MODELS["gemma-2-9b"]
    decode = Profiled(path=toy_path).bind(Deployment(model)).decode(8, False)
    assert decode[1:] == pytest.approx([model.kv_bytes_per_token / 2 / 1e12] * 2, rel=0.003)


@pytest.mark.parametrize("name", SHIPPED)
@pytest.mark.parametrize(
    ("model", "dtype", "tp"),
    [
        ("llama-3.1-8b", "auto", 1),
        ("llama-3.1-70b", "fp8", 4),
        ("gpt-oss-20b", "auto", 1),
        ("deepseek-v3", "auto", 8),
    ],
)
def test_shipped_profiles_are_monotone_and_no_faster_than_the_hardware(name, model, dtype, tp):
    model, gpu = MODELS[model].with_dtypes(dtype, dtype), GPUS[name]
    costs, work = Profiled().bind(Deployment(model, gpu, tp)), rank_work(model, tp)
    even = Profiled(constants={"routing_skew": 0}).bind(costs.deployment)
    counts = [*range(1, 20), *range(20, 700, 23), 1024, 2047, 2048, 2049, 8192, 40_000, 10**6]
    for series in (
        [step_s(costs, chunk=count, context=100) for count in counts],
        [step_s(costs, decodes=count, kv_tokens=50_000) for count in counts],
        [step_s(costs, chunk=300, decodes=count, kv_tokens=50_000) for count in counts],
        [step_s(costs, chunk=count - 1, decodes=64, kv_tokens=50_000) for count in counts],
    ):
        assert all(type(b) is float and a <= b * (1 + 1e-12) for a, b in pairwise(series))
    for count in counts:
        compute_s = sum(
            m.num_layers * m.flops(count) / gpu.peak_flops(m.compute_dtype) for m in work.matrices
        )
        weights = sum(m.num_layers * m.weight_bytes * m.experts_touched(count) for m in work.matrices)
        assert even.tokens_s(count) > max(compute_s, weights / gpu.bandwidth_bytes_per_s)
    reading_s = model.kv_bytes_per_token_per_gpu(tp) / gpu.bandwidth_bytes_per_s
    assert sum(costs.decode(32, False)[1:]) >= reading_s * (1 - 1e-12)


def test_samples_that_beat_the_data_sheet_do_not_make_steps_that_do(toy_profile, tmp_path):
    origin = toy_profile.origin.model_copy(update={"gpu": "l4"})
    toy_profile.model_copy(update={"origin": origin}).save(tmp_path / "l4.json")
    costs = Profiled(path=tmp_path / "l4.json").bind(Deployment(LLAMA))
    assert costs.tokens_s(1) > 32 * 218_103_808 * 2 / 300e9
    assert costs.decode(1, False).context_token_s == pytest.approx(131_072 / 300e9)


def test_scale_multiplies_every_term():
    deployment = Deployment(LLAMA, GPUS["h100-sxm"], 2)
    plain, slow = Profiled().bind(deployment), Profiled(scale=1.5).bind(deployment)
    for shape in [(0, 0, 3, 900), (600, 100, 0, 0), (4000, 100, 30, 9000)]:
        assert step_s(slow, *shape) == pytest.approx(1.5 * step_s(plain, *shape))
    assert (slow.host_s(7), slow.swap_s(99)) == pytest.approx((1.5 * plain.host_s(7), 1.5 * plain.swap_s(99)))


def test_overheads_can_be_set_one_by_one(toy_path):
    def bound(**options):
        return Profiled(path=toy_path, engine="torch", **options).bind(Deployment(LLAMA))

    assert bound(launch_ms=3).launch_s() == pytest.approx(3e-3)
    assert bound(host_step_ms=5).host_s(100) == pytest.approx(6e-3, rel=0.002)
    assert bound(host_seq_ms=1).host_s(1000) == pytest.approx(1.0002, rel=1e-5)


def test_graphs_pad_steps_and_eager_steps_wait_for_launches():
    graphs, eager = Profiled().bind(H100), Profiled(enforce_eager=True).bind(H100)
    assert graphs.tokens_s(257) == graphs.tokens_s(272)
    assert eager.tokens_s(1) > 1.2 * graphs.tokens_s(1)
    assert eager.tokens_s(4096) == graphs.tokens_s(4096)


def test_caveats_name_extrapolation_and_another_device(toy_path):
    assert Profiled().bind(H100).caveats(Reach(8192, 256, 8192, 10**5)) == []
    far, other = Profiled(path=toy_path).bind(H100).caveats(Reach(4096, 256, 100_000, 10**5))
    assert "up to 4,096 tokens of context, and a run passed 16,384" in far
    assert far in Profiled(path=toy_path).bind(H100).caveats(Reach(4096, 256, 50_000, 10**5))
    assert "Toy, not of h100-sxm" in other


def test_a_bound_model_survives_copying_and_rebinding():
    costs = Profiled().bind(H100)
    for twin in (copy.deepcopy(costs), pickle.loads(pickle.dumps(costs))):
        assert step_s(twin, 500, 10, 20, 9000) == step_s(costs, 500, 10, 20, 9000)
    assert costs.bind(Deployment(LLAMA, GPUS["l40s"])).tokens_s(1) > 3 * costs.tokens_s(1)


def test_a_rewritten_profile_gives_new_prices(toy_path):
    before = Profiled(path=toy_path).bind(H100).tokens_s(4096)
    shipped_profile("h100-sxm").save(toy_path)
    assert Profiled(path=toy_path).bind(H100).tokens_s(4096) == Profiled().bind(H100).tokens_s(4096) != before


def test_the_default_is_a_profile_only_for_the_very_gpu():
    assert shipped_names() == SHIPPED
    assert default_cost_model(H100) == {"kind": "profile"}
    for gpu in (GPUS["l4"], GPUS["h100-sxm"].model_copy(update={"bf16_tflops": 10.0})):
        assert default_cost_model(Deployment(LLAMA, gpu)) == {"kind": "roofline"}
        with pytest.raises(InputError, match="no profile is shipped"):
            Profiled().bind(Deployment(LLAMA, gpu))


def test_a_profile_carries_its_front_end(toy_profile, tmp_path):
    fitted = FrontEnd(latency_ms=12, prompt_token_us=3)
    toy_profile.model_copy(update={"front_end": fitted}).save(tmp_path / "fitted.json")
    assert Profiled(path=tmp_path / "fitted.json").bind(H100).front_end() == fitted
