"""The built-in models and GPUs, by name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from simkit.core.specs.gpu import GPU
from simkit.core.specs.huggingface.config import read_config
from simkit.core.specs.model import Model


def _table(name: str) -> dict[str, Any]:
    # The C parser, where there is one, keeps this out of start-up time.
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return dict(yaml.load(Path(__file__).with_name(name).read_text(encoding="utf-8"), loader))


MODELS: Mapping[str, Model] = {
    name: read_config(values, name, "models.yaml") for name, values in _table("models.yaml").items()
}
GPUS: Mapping[str, GPU] = {
    name: GPU.parse({"name": name, **row}) for name, row in _table("gpus.yaml").items()
}
