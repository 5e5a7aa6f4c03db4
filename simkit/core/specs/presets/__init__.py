"""The built-in models and GPUs, by name."""

from collections.abc import Iterator, Mapping
from functools import cache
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


class _Models(Mapping[str, Model]):
    """Each is read when it is first asked for, which keeps them out of start-up time."""

    def __init__(self, configs: Mapping[str, Any]) -> None:
        self._configs = configs
        self._read = cache(lambda name: read_config(configs[name], name, "models.yaml"))

    def __getitem__(self, name: str) -> Model:
        return self._read(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._configs)

    def __len__(self) -> int:
        return len(self._configs)


_CONFIGS = _table("models.yaml")
MODELS: Mapping[str, Model] = _Models(_CONFIGS)
HUB_IDS: Mapping[str, str] = {
    hub_id.lower(): name for name, config in _CONFIGS.items() for hub_id in config.get("hub_ids", ())
}
"""The preset that stands for each Hugging Face id, in lower case."""
GPUS: Mapping[str, GPU] = {
    name: GPU.parse({"name": name, **row}) for name, row in _table("gpus.yaml").items()
}
