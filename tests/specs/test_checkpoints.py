"""Configs of real checkpoints, against the sizes that their makers publish."""

from dataclasses import replace

import pytest

import simkit
from simkit.core.specs.gpu import GIB
from simkit.core.specs.loading import MODELS, load_model
from simkit.core.specs.presets import HUB_IDS

# Billions of parameters, from the name or the model card, for each folder whose name has this in it.
BILLIONS = {
    "MiniMax-M2.5": 229,
    "MiniMax-M3": 428,
    "235B": 235,
    "Qwen3-32B": 32,
    "480B": 480,
    "30B": 30,
    "VL-8B": 8,
    "122B": 122,
    "35B-A3B": 35,
    "397B": 397,
    "MiMo-7B": 7,
    "MiMo-V2-Flash": 309,
    "DeepSeek-R1": 671,
    "DeepSeek-V3": 671,
    "V4-Flash": 284,
    "V4-Pro": 1600,
    "26B": 26,
    "Maverick": 400,
    "Scout": 109,
    "Kimi-K2": 1000,
    "Kimi-K3": 2800,
    "GLM-5": 744,
    "31B": 31,
    "70B": 70,
    "49B": 49,
    "120B": 120,
    "550B": 550,
    "56B": 56,
    "Step-3.7": 196,
}


@pytest.fixture(scope="module")
def checkpoints(shared_data):
    folders = sorted((shared_data / "checkpoints").glob("*--*"))
    assert len(folders) == 46
    return {folder: load_model(folder) for folder in folders}


def test_each_has_its_published_size_and_nothing_is_guessed(checkpoints):
    for folder, model in checkpoints.items():
        (billions,) = [size for part, size in BILLIONS.items() if part in folder.name]
        assert model.num_params / 1e9 == pytest.approx(billions, rel=0.1), folder.name
        assert ["vision_config" in note for note in model.notes] == [True] * ("Llama-4" in folder.name)


def test_a_name_that_states_a_format_has_it(checkpoints):
    for folder, model in checkpoints.items():
        for word in ("FP8", "NVFP4", "BF16"):
            assert word not in folder.name or model.dtype == word.lower(), folder.name


def test_each_runs_on_enough_gpus(checkpoints):
    for folder, model in checkpoints.items():
        tp = next(size for size in (1, 2, 4, 8, 16) if model.weight_bytes_per_gpu(size) < 135 * GIB)
        experiment = {
            "model": str(folder),
            "hardware": {"gpu": "b200", "tensor_parallel_size": tp},
            "max_model_len": 8192,
            "workload": {"requests": [{"arrival_s": 0, "prompt_tokens": 3000, "output_tokens": 4}] * 2},
            "policies": {"vllm": "vllm", "sglang": "sglang"},
        }
        assert [row["completed"] for row in simkit.run(experiment).rows] == [2, 2], folder.name


def test_presets_equal_the_checkpoints_that_they_stand_for(checkpoints):
    compared = 0
    for folder, model in checkpoints.items():
        if preset := HUB_IDS.get(folder.name.replace("--", "/").lower()):
            tower = model.vision_tower or MODELS[preset].vision_tower
            assert replace(model, name=preset, notes=(), vision_tower=tower) == MODELS[preset], preset
            compared += 1
    assert compared >= 18


@pytest.mark.parametrize(
    ("name", "least", "most"),
    [("nvidia--Gemma-4-31B-IT-NVFP4", 30, 31.2), ("google--gemma-4-26B-A4B", 48.5 * 0.98, 48.5 * 1.02)],
)
def test_weights_with_a_vision_tower_are_as_logged(shared_data, name, least, most):
    model = load_model(shared_data / "checkpoints" / name)
    assert least <= (model.weight_bytes_per_gpu() + 2 * model.num_rotary_values) / GIB <= most
