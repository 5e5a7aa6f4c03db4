"""The `model` and `hardware` settings."""

import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from simkit.core.errors import InputError, suggest
from simkit.core.files import read_text
from simkit.core.options import Options
from simkit.core.specs.deployment import Deployment
from simkit.core.specs.dtypes import KVDtype, WeightDtype
from simkit.core.specs.gpu import GPU
from simkit.core.specs.huggingface.config import read_config
from simkit.core.specs.huggingface.fields import Fields, parse_json
from simkit.core.specs.huggingface.hub import fetch_config, fetch_optional, is_hub_id
from simkit.core.specs.model import Model
from simkit.core.specs.presets import GPUS, HUB_IDS, MODELS

__all__ = [
    "GPUS",
    "MODELS",
    "SIDECAR",
    "HardwareSettings",
    "ModelSettings",
    "config_file",
    "load_hardware",
    "load_model",
    "preset_name",
    "read_hardware",
    "sidecar_file",
]

SIDECAR = "hf_quant_config.json"
"""Where NVIDIA's ModelOpt states a checkpoint's formats, beside its config.json."""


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

    gpu: str | GPU | None = Field(None, description="A preset, or data-sheet figures. linear needs none.")
    tensor_parallel_size: int = Field(1, ge=1, le=1024, description="GPUs that share each layer.")
    pipeline_parallel_size: int = Field(
        1, ge=1, le=256, description="Stages that the layers are dealt among."
    )
    data_parallel_size: int = Field(
        1, ge=1, le=1024, description="Attention ranks, each with its own scheduler and KV pool."
    )
    expert_parallel_size: int = Field(
        1, ge=1, le=2**20, description="GPUs that the experts are dealt among. With 1, each expert is split."
    )
    gpus_per_node: int | None = Field(None, ge=1, le=4096, description="Default: the GPU's.")
    node_link_gb_per_s: float | None = Field(
        None, ge=0.01, le=1e7, description="Each GPU's peak rate to other nodes, one way. Default: the GPU's."
    )

    @field_validator("gpu", mode="before")
    @classmethod
    def _check_gpu(cls, gpu: Any) -> Any:
        # Left to pydantic, a fault in the figures would be reported as "should be a string".
        if isinstance(gpu, Mapping):
            return GPU.parse(gpu)
        if not isinstance(gpu, GPU | None):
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
    """The GPU and tensor-parallel size for a value of `hardware`."""
    settings = _hardware_settings(setting)
    return _gpu(settings), settings.tensor_parallel_size


def read_hardware(setting: object) -> Deployment:
    """A deployment without a model, for a value of `hardware`. Errors' keys are relative to `hardware`."""
    settings = _hardware_settings(setting)
    return Deployment(
        gpu=None if settings.gpu is None else _gpu(settings), **settings.model_dump(exclude={"gpu"})
    )


def _hardware_settings(setting: object) -> HardwareSettings:
    if not isinstance(setting, Mapping | HardwareSettings):
        return HardwareSettings.parse({"gpu": setting if isinstance(setting, GPU) else _preset_gpu(setting)})
    figures = GPU.model_fields.keys() - HardwareSettings.model_fields.keys()
    if isinstance(setting, Mapping) and (figure := next((key for key in setting if key in figures), None)):
        raise InputError("this describes the GPU. Write {gpu: PRESET} or {gpu: {FIGURES}}.", (figure,))
    return HardwareSettings.parse(setting)


def _gpu(settings: HardwareSettings) -> GPU:
    return settings.gpu if isinstance(settings.gpu, GPU) else _preset_gpu(settings.gpu)


def preset_name(name: str) -> str | None:
    """The preset that a name, or a Hugging Face id without a revision, stands for."""
    return name.lower() if name.lower() in MODELS else HUB_IDS.get(name.lower())


def config_file(name: str, folder: Path = Path()) -> Path | None:
    """The local file that a model's name stands for. None for a preset or a Hugging Face id."""
    path = folder / os.path.expanduser(name)
    if name.lower() in MODELS or not os.path.exists(path):
        return None
    return path / "config.json" if path.is_dir() else path


def sidecar_file(config: Path) -> Path | None:
    """The `hf_quant_config.json` beside a config. Both names may have the same prefix."""
    path = config.with_name(config.name.removesuffix("config.json") + SIDECAR)
    return path if config.name.endswith("config.json") and path.is_file() else None


def _find_model(settings: ModelSettings, folder: Path) -> Model:
    name = settings.name
    if path := config_file(name, folder):
        text, source = read_text(path), str(path)
        name = path.absolute().parent.name if path.name == "config.json" else path.stem
        sidecar = (read_text(beside), str(beside)) if (beside := sidecar_file(path)) else None
    elif preset := preset_name(name):
        return MODELS[preset].with_dtypes(settings.dtype)
    elif is_hub_id(name):
        text, source = fetch_config(name)
        sidecar = fetch_optional(name, SIDECAR)
    elif name.lower().endswith(".json") or "/" in name or "\\" in name:
        raise InputError(
            f"there is no file {folder / name}. Check the path; a Hugging Face id is owner/name."
        )
    else:
        others = "Or give the path of a config.json, or a Hugging Face id (owner/name)."
        raise InputError(f"unknown model {name!r}. {suggest(name, MODELS)} {others}")
    return _read(text, source, name, settings.dtype, sidecar)


@lru_cache(maxsize=16)
def _read(text: str, source: str, name: str, dtype: str, sidecar: tuple[str, str] | None) -> Model:
    """A search loads the same model for each of its runs."""
    formats = Fields(parse_json(*sidecar), sidecar[1]) if sidecar else None
    return read_config(parse_json(text, source), name, source, dtype, formats)


def _preset_gpu(name: object) -> GPU:
    if isinstance(name, str) and name.lower() in GPUS:
        return GPUS[name.lower()]
    figures = "For another, write {gpu: {memory_gib, bandwidth_gb_per_s, bf16_tflops}}."
    raise InputError(f"unknown GPU {name!r:.80}. {suggest(str(name), GPUS)} {figures}")
