from dataclasses import replace

import pytest

from simkit.core.errors import InputError
from simkit.core.specs.loading import MODELS, load_model

# Counted from each config by a separate program: file, preset, parameters, active ones, KV bytes per token.
SIZES = [
    ("Llama-2-7B", "llama-2-7b", 6_738_415_616, None, 524_288),
    ("Llama-3.1-8B", "llama-3.1-8b", 8_030_261_248, None, 131_072),
    ("Llama-3.1-70B", "llama-3.1-70b", 70_553_706_496, None, 327_680),
    ("Qwen2.5-7B", "qwen2.5-7b", 7_615_616_512, None, 57_344),
    ("Qwen3-32B", "qwen3-32b", 32_762_123_264, None, 262_144),
    ("Qwen3-32B-FP8", None, 32_762_123_264, None, 262_144),
    ("Qwen3-30B-A3B", "qwen3-30b-a3b", 30_532_122_624, 3_353_032_704, 98_304),
    ("Mixtral-8x7B", "mixtral-8x7b", 46_702_792_704, 12_879_925_248, 131_072),
    ("Mistral-7B-v0.1", "mistral-7b", 7_241_732_096, None, 131_072),
    ("Yi-34B", "yi-34b", 34_388_917_248, None, 245_760),
    ("Gemma-2-9B", "gemma-2-9b", 9_241_705_984, None, 344_064),
    ("Gemma-3-27B", "gemma-3-27b", 27_009_346_304, None, 507_904),
    ("DeepSeek-V3", "deepseek-v3", 671_026_404_352, 37_552_282_624, 70_272),
    ("gpt-oss-20b", "gpt-oss-20b", 20_914_757_184, 4_187_440_704, 49_152),
    ("gpt-oss-120b", "gpt-oss-120b", 116_829_156_672, 5_711_982_912, 73_728),
    ("Phi-3-mini-128k", "phi-3-mini-128k", 3_821_079_552, None, 393_216),
    ("gpt2", None, 124_439_808, None, 36_864),
    ("SmolLM2-135M", "smollm2-135m", 134_515_008, None, 23_040),
    ("OPT-13B", "opt-13b", 12_853_473_280, None, 819_200),
]


def sizes(model):
    return model.num_params, model.num_active_params, model.kv_bytes_per_token


@pytest.mark.parametrize(("preset", "total", "active", "kv"), [row[1:] for row in SIZES if row[1]])
def test_sizes_of_presets(preset, total, active, kv):
    assert sizes(MODELS[preset]) == (total, active or total, kv)


@pytest.mark.parametrize(("file", "preset", "total", "active", "kv"), SIZES)
def test_sizes_of_real_configs(shared_data, file, preset, total, active, kv):
    model = load_model(f"model-configs/{file}.json", shared_data)
    assert sizes(model) == (total, active or total, kv)
    if preset:
        formats = {"name": preset, "dtype": "fp16"} if file == "OPT-13B" else preset
        twin = load_model(formats)
        assert replace(model.with_dtypes(twin.dtype), name=preset, notes=()) == twin


@pytest.mark.parametrize(
    ("preset", "billions"),
    [
        ("llama-2-13b", 13.0),
        ("llama-2-70b", 69.0),
        ("llama-3.1-405b", 405.9),
        ("llama-3.2-1b", 1.2),
        ("llama-3.2-3b", 3.2),
        ("llama-3.3-70b", 70.6),
        ("mistral-7b-instruct-v0.2", 7.2),
        ("qwen3-8b", 8.2),
        ("qwen3-235b-a22b", 235.1),
    ],
)
def test_other_presets_have_their_published_sizes(preset, billions):
    assert round(MODELS[preset].num_params / 1e9, 1) == billions


def test_a_hybrid_keeps_kv_in_some_layers(shared_data):
    model = load_model("model-configs/Qwen3.5-27B.json", shared_data)
    assert (model.num_kv_layers, model.kv_bytes_per_token) == (16, 65_536)
    assert round(model.num_params / 1e9) == 27


def test_presets_carry_no_warnings():
    assert [note for model in MODELS.values() for note in model.notes] == []


@pytest.mark.parametrize(
    ("preset", "window", "layers"),
    [
        ("mistral-7b", 4096, 32),
        ("mistral-7b-instruct-v0.2", None, 0),
        ("gemma-2-9b", 4096, 21),
        ("gemma-3-27b", 1024, 52),
        ("gpt-oss-20b", 128, 12),
    ],
)
def test_windows(preset, window, layers):
    assert (MODELS[preset].sliding_window, MODELS[preset].num_window_layers) == (window, layers)


@pytest.mark.parametrize(("preset", "gib"), [("gpt-oss-20b", 12.8), ("gpt-oss-120b", 60.8)])
def test_mxfp4_checkpoints_have_their_published_sizes(preset, gib):
    assert round(MODELS[preset].weight_bytes_per_gpu() / 2**30, 1) == gib


@pytest.mark.parametrize(("dtype", "bits"), [("fp8", 8), ("int8", 8), ("awq", 4 + 20 / 128), ("mxfp4", 4.25)])
def test_quantisation_spares_embeddings_head_norms_and_kv(dtype, bits):
    model = load_model({"name": "llama-3.1-8b", "dtype": dtype})
    spared = 2 * 128_256 * 4096 + 65 * 4096
    assert model.weight_bytes_per_gpu() == (8_030_261_248 - spared) * bits / 8 + 2 * spared
    assert model.kv_bytes_per_token == 131_072


def test_kv_follows_the_activations_unless_set():
    wide = load_model({"name": "smollm2-135m", "dtype": "float32"})
    assert (wide.weight_bytes_per_gpu(), wide.kv_bytes_per_token) == (4 * 134_515_008, 2 * 23_040)
    narrow = load_model({"name": "smollm2-135m", "kv_cache_dtype": "fp8_e4m3"})
    assert (narrow.dtype, narrow.kv_bytes_per_token) == ("bf16", 23_040 // 2)


def test_kv_heads_are_split_then_copied():
    model = MODELS["llama-3.1-70b"]
    per_gpu = [model.kv_bytes_per_token_per_gpu(tp) for tp in (1, 2, 8, 16)]
    assert per_gpu == [327_680, 163_840, 40_960, 40_960]


def test_latent_kv_is_not_split():
    assert MODELS["deepseek-v3"].kv_bytes_per_token_per_gpu(8) == 70_272


def test_ranks_share_all_weights_but_the_norms():
    norms = 161 * 8192
    assert MODELS["llama-3.1-70b"].weight_bytes_per_gpu(4) == 2 * ((70_553_706_496 - norms) // 4 + norms)


@pytest.mark.parametrize(
    ("preset", "tp", "valid"), [("smollm2-135m", 2, "1, 3, 9"), ("qwen2.5-7b", 7, "1, 2, 4, 28")]
)
def test_a_split_must_divide_the_heads(preset, tp, valid):
    with pytest.raises(InputError, match=f"Choose from: {valid}\\.") as caught:
        MODELS[preset].matrices(tp)
    assert caught.value.key == ("hardware", "tensor_parallel_size")
