"""Number formats of weights and KV."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator

BYTES = {
    "fp32": 4.0,
    "bf16": 2.0,
    "fp16": 2.0,
    "fp8": 1.0,
    "int8": 1.0,
    "int4": 0.5 + 2.5 / 128,  # a 16-bit scale and a 4-bit zero per 128 values
    "mxfp4": 0.5 + 1 / 32,  # an 8-bit scale per 32
    "nvfp4": 0.5 + 1 / 16,  # an 8-bit scale per 16
}
"""Bytes per stored value."""

UNQUANTIZED = ("fp32", "bf16", "fp16")


@dataclass(frozen=True, slots=True)
class Format:
    """How a quantised matrix is stored and multiplied."""

    dtype: str
    value_bytes: float
    """With its share of the scales."""
    is_weight_only: bool = False
    """Whether it is widened to the activations' type before it is multiplied."""

    @classmethod
    def of(cls, dtype: str, is_weight_only: bool = False) -> Self:
        """With the type's usual scales."""
        return cls(dtype, BYTES[dtype], is_weight_only)


_SPELLINGS = {
    "float32": "fp32",
    "float": "fp32",
    "bfloat16": "bf16",
    "float16": "fp16",
    "half": "fp16",
    "fp8_e4m3": "fp8",
    "fp8_e5m2": "fp8",
    "float8_e4m3fn": "fp8",
    "awq": "int4",
    "gptq": "int4",
}


def short_name(dtype: object) -> object:
    """Our name for a format as torch or vLLM spells it. Anything else is returned as it is."""
    if not isinstance(dtype, str):
        return dtype
    name = dtype.strip().lower().removeprefix("torch.")
    return _SPELLINGS.get(name, name)


WeightDtype = Annotated[
    Literal["auto", "bf16", "fp16", "fp32", "fp8", "int8", "int4", "mxfp4", "nvfp4"],
    BeforeValidator(short_name),
]
KVDtype = Annotated[
    Literal["auto", "bf16", "fp16", "fp32", "fp8", "int8", "nvfp4"], BeforeValidator(short_name)
]
