"""The fast kernels that a GPU and its software might have."""

from importlib.util import find_spec
from typing import NamedTuple

from simkit.calibration.kernels import attention
from simkit.calibration.kernels.backends import Backend
from simkit.calibration.kernels.operations import Operations
from simkit.calibration.kernels.rank import Rank

PACKAGES = {9: ("FA3", "flash_attn_interface"), 10: ("FA4", "flash_attn.cute")}
"""By compute capability, a faster FlashAttention: torch's name for it, and the module that it needs."""


class Candidates(NamedTuple):
    backends: list[Backend]
    fused: Operations | None
    notes: list[str]
    """Why others are not among them."""


def find_candidates(rank: Rank) -> Candidates:
    notes: list[str] = []
    backends = _torch_backends(rank, notes)
    try:
        split_kv, fused = _triton_kernels()
    except Exception as error:  # A broken installation may fail in any way.
        notes.append(
            f"Triton cannot be imported ({error}), so element-wise work is not fused and uneven decodes are "
            "not split. It comes with torch's CUDA builds for Linux."
        )
        return Candidates(backends, None, notes)
    return Candidates([*backends, Backend("Triton split-KV", split_kv)], fused, notes)


def _triton_kernels() -> tuple[attention.Attend, Operations]:
    from simkit.calibration.kernels.fused.attention import split_kv
    from simkit.calibration.kernels.fused.elementwise import OPERATIONS

    return split_kv, OPERATIONS


def _torch_backends(rank: Rank, notes: list[str]) -> list[Backend]:
    if rank.heads.dtype == "fp32" or rank.device.capability < (8, 0):
        notes.append("FlashAttention and cuDNN need a 16-bit type and an Ampere GPU or newer.")
        return []
    backends = []
    package, module = PACKAGES.get(rank.device.capability[0], (None, ""))
    if package and _is_installed(module):
        backends.append(Backend(f"{package} ({module})", attention.flash_operator, package))
    elif package:
        notes.append(f"Engines use {package} on this GPU. Install {package} ({module}) to time it too.")
    if attention.has_varlen_cache():
        backends.append(Backend("torch FA2 (varlen_attn)", attention.flash_varlen, "FA2"))
    backends.append(Backend("torch FA2 (operator)", attention.flash_operator, "FA2"))
    if not any(rank.windows):
        # It builds a plan for each new shape, which only long chunks repay.
        backends.append(Backend("cuDNN", attention.cudnn, is_per_chunk=True, regimes=("long chunks",)))
    return backends


def _is_installed(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ImportError:
        return False
