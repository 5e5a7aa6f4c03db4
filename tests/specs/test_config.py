import json

import pytest

from simkit.core.errors import InputError
from simkit.core.specs.loading import load_model
from tests.models import TINY_CONFIG as TINY

TEXT = json.dumps(TINY, indent=2)


def test_a_count_by_hand(load):
    layer = 64 * (64 + 16 + 16) + 64 * 64 + 3 * 64 * 96 + 2 * 64
    assert load().num_params == 4 * layer + 2 * 1000 * 64 + 64


def test_a_folder_stands_for_its_config(load, tmp_path):
    assert load() == load_model(str(tmp_path)) == load_model(tmp_path / "config.json")
    assert load().name == tmp_path.name


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace(": 64", ': "64"'),
        TEXT.replace(": 64", ": 64.0"),
        TEXT.replace("1000", "1e3"),
        json.dumps({**TINY, "head_dim": None, "tie_word_embeddings": "false"}),
        json.dumps({"model_type": "wrapper", "text_config": TINY}),
    ],
)
def test_a_config_as_people_save_it(load, content):
    assert load(content) == load()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT.replace("512", "512,"), r"line (9|10): JSON allows no trailing comma"),
        (TEXT.replace("96,", "96, // wide"), "line 5: JSON allows no comments"),
        (str(TINY), "double quotes"),
        (TEXT[:-2], "cut short"),
        ("", "empty"),
        ("<!doctype html>", "web page"),
        (f"```json\n{TEXT}\n```", "Markdown"),
        ("[1]", "not a model's config.json"),
        ("[" * 100_000, "not a model's config.json|cut short"),
        (TEXT.replace("{", '{"hidden_size": 32,'), "'hidden_size' is given twice"),
    ],
    ids=lambda value: value[:20],
)
def test_a_damaged_file_is_refused_with_the_cause(load, content, message):
    with pytest.raises(InputError, match=rf"config\.json.*({message})"):
        load(content)


@pytest.mark.parametrize("value", [0, -64, 64.5, True, "wide", "64.000", [64], float("nan"), 10**400])
def test_a_bad_number_names_file_and_key(load, value):
    with pytest.raises(InputError, match=r"config\.json: hidden_size should be a whole number"):
        load(hidden_size=value)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"vocab_size": None}, "vocab_size is missing"),
        ({"num_key_value_heads": 3}, r"num_key_value_heads \(3\) must divide"),
        ({"hidden_size": 65}, "Add head_dim"),
        ({"tie_word_embeddings": "maybe"}, "should be true or false"),
        ({"text_config": 3}, "text_config should be an object"),
        ({"layer_types": ["full_attention"]}, "lists 1 layers"),
        ({"mamba_d_state": 16}, "state-space"),
        ({"is_encoder_decoder": True}, "Only decoders"),
        ({"model_type": "roberta"}, "names an encoder"),
        ({"num_experts": 4, "num_experts_per_tok": 5}, "exceeds the number of experts"),
        (
            {"quantization_config": {"quant_method": "gptq", "bits": 3}},
            "not modelled: 'gptq'. Set model.dtype",
        ),
        ({"torch_dtype": "float64"}, "torch_dtype 'float64'"),
    ],
)
def test_what_is_not_modelled_is_refused(load, changes, message):
    with pytest.raises(InputError, match=message):
        load(**changes)


def test_a_stated_dtype_stands_in_for_an_unknown_scheme(load):
    assert load(settings={"dtype": "int4"}, quantization_config={"quant_method": "novel"}).dtype == "int4"


def test_an_unknown_family_is_warned_of(load):
    (note,) = load(model_type="novel").notes
    assert "'novel' is not known" in note


def compressed(bits, kind, activations=None, **more):
    group = {"weights": {"num_bits": bits, "type": kind}, "input_activations": activations}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}, **more}


@pytest.mark.parametrize(
    ("scheme", "formats"),
    [
        ({"quant_method": "awq", "bits": 4, "group_size": 128}, ("int4", "fp16", "fp16")),
        ({"quant_method": "gptq", "bits": 8}, ("int8", "fp16", "fp16")),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, ("int4", "fp16", "fp16")),
        ({"quant_method": "fp8"}, ("fp8", "fp8", "fp16")),
        (compressed(8, "float", {"num_bits": 8}), ("fp8", "fp8", "fp16")),
        (compressed(8, "int", {"num_bits": 8}, kv_cache_scheme={"num_bits": 8}), ("int8", "int8", "fp8")),
        (compressed(4, "int"), ("int4", "fp16", "fp16")),
        (
            {"quant_method": "modelopt", "quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8"},
            ("nvfp4", "nvfp4", "fp8"),
        ),
    ],
)
def test_quantised_checkpoints(load, scheme, formats):
    model = load(quantization_config=scheme, torch_dtype="float16")
    assert (model.dtype, model.compute_dtype, model.kv_cache_dtype) == formats


@pytest.mark.parametrize(
    ("changes", "layers"),
    [
        ({}, 4),
        ({"sliding_window": 512}, 0),
        ({"model_type": "qwen2"}, 0),
        ({"model_type": "qwen2", "use_sliding_window": True, "max_window_layers": 3}, 1),
        ({"model_type": "gemma2"}, 2),
        ({"model_type": "gemma2", "sliding_window": None, "max_position_embeddings": 8192}, 0),
        ({"layer_types": ["sliding_attention"] * 3 + ["full_attention"]}, 3),
    ],
)
def test_layers_with_a_window(load, changes, layers):
    model = load(**{"sliding_window": 128, **changes})
    assert (model.num_window_layers, model.sliding_window) == (layers, 128 if layers else None)


def test_yarn_stretches_the_context(load):
    rope = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 400}
    assert load(rope_scaling=rope).max_model_len == 1600
