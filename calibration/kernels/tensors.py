"""The data types that torch has kernels for, and random tensors of them."""

import torch
from torch import Tensor

from simkit.calibration.kernels.device import Device

TORCH_DTYPES = {
    "fp32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp8": torch.float8_e4m3fn,
}


def random_values(shape: tuple[int, ...], dtype: str, device: Device, std: float = 1.0) -> Tensor:
    """Never zeros: a GPU draws less power on those, and runs faster than it will in service."""
    drawn_as = torch.bfloat16 if dtype == "fp8" else TORCH_DTYPES[dtype]
    bound = std * 3**0.5
    values = torch.empty(shape, dtype=drawn_as, device=device.place).uniform_(-bound, bound)
    return values.to(TORCH_DTYPES[dtype])
