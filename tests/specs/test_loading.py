import json

import pytest

from simkit.core.errors import InputError
from simkit.core.specs.gpu import GPU
from simkit.core.specs.loading import GPUS, load_hardware, load_model

FIGURES = {"memory_gib": 192, "bandwidth_gb_per_s": 5300, "bf16_tflops": 1307}


@pytest.mark.parametrize(
    ("setting", "key", "message"),
    [
        ("llama-3.1-8", (), "Did you mean 'llama-3.1-8b'"),
        ({"name": "lama-3.1-70b"}, ("name",), "Did you mean 'llama-3.1-70b'"),
        ("models/mine.json", (), "there is no file"),
        (".", (), r"cannot read .*config\.json"),
        (8, (), "should be a name"),
        ({"dtype": "fp8"}, ("name",), "required"),
        ({"name": "yi-34b", "dtype": "fp7"}, ("dtype",), "'fp8'"),
        ({"name": "yi-34b", "kv_cache_type": "fp8"}, ("kv_cache_type",), "Did you mean 'kv_cache_dtype'"),
    ],
)
def test_bad_model_settings(tmp_path, setting, key, message):
    with pytest.raises(InputError, match=message) as caught:
        load_model(setting, tmp_path)
    assert caught.value.key == key


@pytest.mark.parametrize(
    ("setting", "key", "message"),
    [
        ("h100-smx", (), "Did you mean 'h100-sxm'"),
        (4090, (), "Did you mean 'rtx-4090'"),
        ({"gpu": "a100"}, ("gpu",), "a100-40gb"),
        ({"gpu": "b200", "tensor_parallel_size": 0}, ("tensor_parallel_size",), "greater than"),
        ({"gpu": {**FIGURES, "bf16_tflops": 989e12}}, ("gpu", "bf16_tflops"), "less than"),
        ({"gpu": {**FIGURES, "fp8_tflop": 1}}, ("gpu", "fp8_tflop"), "Did you mean 'fp8_tflops'"),
        ({"gpu": {"memory_gib": 80}}, ("gpu", "bandwidth_gb_per_s"), "required"),
        (FIGURES, ("memory_gib",), "Write {gpu"),
    ],
)
def test_bad_hardware_settings(setting, key, message):
    with pytest.raises(InputError, match=message) as caught:
        load_hardware(setting)
    assert caught.value.key == key


def test_presets_in_any_case():
    assert load_model("Llama-3.1-8B").name == "llama-3.1-8b"
    assert load_hardware({"gpu": "H100-SXM", "tensor_parallel_size": 4}) == (GPUS["h100-sxm"], 4)


def test_data_sheet_figures():
    gpu, tp = load_hardware({"gpu": FIGURES})
    assert (gpu.memory_bytes, gpu.bandwidth_bytes_per_s, tp) == (192 * 2**30, 5.3e12, 1)
    assert gpu.peak_flops("fp16") == 1307e12


def test_a_format_that_the_chip_lacks_runs_at_the_16_bit_rate():
    assert GPUS["h100-sxm"].peak_flops("fp8") == 1979e12
    assert GPUS["a100-80gb"].peak_flops("fp8") == 312e12


@pytest.mark.parametrize("gpu", GPUS.values(), ids=list(GPUS))
def test_a_gpu_survives_json(gpu):
    assert GPU.parse(json.loads(json.dumps(gpu.to_dict()))) == gpu


def test_memory_is_exact_where_it_is_known():
    assert GPUS["rtx-4090"].memory_bytes == 25_250_627_584
