"""The profiles that come with simkit, one for each GPU preset that has public kernel timings."""

from functools import cache
from pathlib import Path

from simkit.core.specs.gpu import GPU
from simkit.core.specs.presets import GPUS
from simkit.cost_models.profile.curve import Curve
from simkit.cost_models.profile.format import Overhead, Profile

FOLDER = Path(__file__).parent

VLLM_OVERHEAD = Overhead(
    launch_s=0.4e-3, rank_wait_s=2.5e-6, host_s=Curve(x=(1, 257), y=(0.5e-3, 3.06e-3)), eager_kernel_s=40e-6
)
"""That of `engine: flat`. The engines keep its `launch_s` and `host_s`."""


def shipped_names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.json"))


def has_shipped_profile(gpu: GPU) -> bool:
    """False for a GPU with figures of its own, even if it borrows a preset's name."""
    return GPUS.get(gpu.name) == gpu and (FOLDER / f"{gpu.name}.json").is_file()


@cache
def shipped_profile(name: str) -> Profile:
    return Profile.load(FOLDER / f"{name}.json")
