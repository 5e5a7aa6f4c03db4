"""Which GPU preset a device is. Names match whole: an H100 PCIe or a slice of an A100 is another machine."""

import re

_DEVICE_NAMES = {
    "a10g": r"A10G",
    "a40": r"A40",
    "a100-40gb": r"A100-(SXM4|PCIE)-40GB",
    "a100-80gb": r"A100-SXM4-80GB",
    "a100-80gb-pcie": r"A100 80GB PCIe",
    "b200": r"B200",
    "h100-sxm": r"H100 80GB HBM3",
    "h200-sxm": r"H200",
    "l4": r"L4",
    "l40s": r"L40S",
    "rtx-3090": r"GeForce RTX 3090",
    "rtx-4090": r"GeForce RTX 4090",
    "rtx-a6000": r"RTX A6000",
    "rtx-pro-6000": r"RTX PRO 6000 Blackwell Server Edition",
}


def recognise(device_name: str) -> str | None:
    name = device_name.removeprefix("NVIDIA ")
    return next((preset for preset, pattern in _DEVICE_NAMES.items() if re.fullmatch(pattern, name)), None)
