"""The `model` and `hardware` settings."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from simkit.core.errors import InputError, suggest
from simkit.core.files import read_text
from simkit.core.options import Options
from simkit.core.specs.dtypes import KVDtype, WeightDtype
from simkit.core.specs.gpu import GPU
from simkit.core.specs.huggingface.config import read_config
from simkit.core.specs.huggingface.fields import parse_json
from simkit.core.specs.huggingface.hub import fetch_config, is_hub_id
from simkit.core.specs.model import Model
from simkit.core.specs.presets import GPUS, MODELS

__all__ = [
    "GPUS",
    "MODELS",
    "HardwareSettings",
    "ModelSettings",
    "config_file",
    "load_hardware",
    "load_model",
]


class ModelSettings(Options):
    """The model, and the formats in which it is served."""

    name: str = Field(
        min_length=1, description="A preset, a config.json or its folder, or a Hugging Face id."
    )
    dtype: WeightDtype = Field("auto", description="The format of the weights. auto: the checkpoint's.")
    kv_cache_dtype: KVDtype = Field("auto", description="The format of the KV cache. auto: the checkpoint's.")

    @field_validator("name", mode="before")
    @classmethod
    def _accept_paths(cls, name: Any) -> Any:
        return os.fspath(name) if isinstance(name, os.PathLike) else name


class HardwareSettings(Options):
    """The GPUs of one replica."""

    gpu: str | GPU = Field(description="A preset, or data-sheet figures.")
    tensor_parallel_size: int = Field(1, ge=1, le=1024, description="GPUs that share each layer.")

    @field_validator("gpu", mode="before")
    @classmethod
    def _check_gpu(cls, gpu: Any) -> Any:
        # Left to pydantic, a fault in the figures would be reported as "should be a string".
        if isinstance(gpu, Mapping):
            return GPU.parse(gpu)
        if not isinstance(gpu, GPU):
            _preset_gpu(gpu)
        return gpu


def load_model(setting: object, folder: Path = Path()) -> Model:
    """The model for a value of `model`. Paths are relative to `folder`; errors' keys to `model`."""
    is_name = isinstance(setting, str | os.PathLike)
    if not (is_name or isinstance(setting, Mapping | ModelSettings)):
        raise InputError(f"should be a name, a path or {{name, dtype, kv_cache_dtype}}, not {setting!r:.80}.")
    try:
        settings = ModelSettings.parse({"name": setting} if is_name else setting)
        model = _find_model(settings, folder)
    except InputError as error:
        raise InputError(error.message, () if is_name else error.key or ("name",)) from None
    return model.with_dtypes(kv_cache_dtype=settings.kv_cache_dtype)


def load_hardware(setting: object) -> tuple[GPU, int]:
    """The GPU and tensor-parallel size for a value of `hardware`. Errors' keys are relative to `hardware`."""
    if isinstance(setting, GPU):
        return setting, 1
    if not isinstance(setting, Mapping | HardwareSettings):
        return _preset_gpu(setting), 1
    if isinstance(setting, Mapping) and (
        figure := next((key for key in setting if key in GPU.model_fields), None)
    ):
        raise InputError("this describes the GPU. Write {gpu: PRESET} or {gpu: {FIGURES}}.", (figure,))
    settings = HardwareSettings.parse(setting)
    gpu = settings.gpu if isinstance(settings.gpu, GPU) else _preset_gpu(settings.gpu)
    return gpu, settings.tensor_parallel_size


def config_file(name: str, folder: Path = Path()) -> Path | None:
    """The local file that a model's name stands for. None for a preset or a Hugging Face id."""
    path = folder / os.path.expanduser(name)
    if name.lower() in MODELS or not os.path.exists(path):
        return None
    return path / "config.json" if path.is_dir() else path


def _find_model(settings: ModelSettings, folder: Path) -> Model:
    name = settings.name
    if name.lower() in MODELS:
        return MODELS[name.lower()].with_dtypes(settings.dtype)
    if path := config_file(name, folder):
        text, source = read_text(path), str(path)
        name = path.absolute().parent.name if path.name == "config.json" else path.stem
    elif is_hub_id(name):
        text, source = fetch_config(name)
    elif name.lower().endswith(".json") or "/" in name or "\\" in name:
        raise InputError(
            f"there is no file {folder / name}. Check the path; a Hugging Face id is owner/name."
        )
    else:
        others = "Or give the path of a config.json, or a Hugging Face id (owner/name)."
        raise InputError(f"unknown model {name!r}. {suggest(name, MODELS)} {others}")
    return read_config(parse_json(text, source), name, source, settings.dtype)


def _preset_gpu(name: object) -> GPU:
    if isinstance(name, str) and name.lower() in GPUS:
        return GPUS[name.lower()]
    figures = "For another, write {gpu: {memory_gib, bandwidth_gb_per_s, bf16_tflops}}."
    raise InputError(f"unknown GPU {name!r:.80}. {suggest(str(name), GPUS)} {figures}")
