"""The number format that one quantisation scheme, or one group within it, stands for."""

from math import prod

from simkit.core.specs.dtypes import UNQUANTIZED, Format, short_name
from simkit.core.specs.huggingface.fields import Fields

MEND = "Set model.dtype to the format in which it is served"

_FP8 = Format.of("fp8")
_MXFP8 = Format("fp8", 1 + 1 / 32)
_NAMED = {
    **dict.fromkeys(("fp8", "fbgemm_fp8", "fp8_per_channel_per_token", "fp8_pb"), _FP8),
    **dict.fromkeys(("fp8_pb_wo", "fp8_block_scales"), Format("fp8", 1 + 4 / 128**2)),
    **dict.fromkeys(("nvfp4", "nvfp4_awq"), Format.of("nvfp4")),
    **dict.fromkeys(("mxfp4", "fp4", "gpt_oss_mxfp4", "w4a8_mxfp4_fp8"), Format.of("mxfp4")),
    **dict.fromkeys(("w4a16_awq", "int4_awq", "w4a8_awq", "w4afp8"), Format.of("int4")),
    **dict.fromkeys(("w8a8_sq_per_channel", "int8_sq", "w8a8_int8"), Format.of("int8")),
    "mxfp8": _MXFP8,
    "w4a16_nvfp4": Format.of("nvfp4", is_weight_only=True),
    "w4a8_nvfp4_fp8": Format.of("nvfp4", is_weight_only=True),
    "w8a16": Format.of("int8", is_weight_only=True),
}
_BY_BITS = ("awq", "awq_marlin", "gptq", "gptq_marlin", "auto-round", "auto_round")


def named_format(scheme: Fields, key: str) -> Format | None:
    """None if the name is that of an unquantised type."""
    name = scheme.word(key)
    if short_name(name) in UNQUANTIZED:
        return None
    if name not in _NAMED:
        scheme.refuse(key, f"has a scheme that is not modelled: {name!r}. {MEND}")
    if _NAMED[name] == _FP8 and (block := prod(scheme.counts("weight_block_size"))) > 1:
        return Format("fp8", 1 + 4 / block)
    return _NAMED[name]


def whole_format(scheme: Fields, notes: list[str]) -> Format | None:
    """Of a scheme without groups."""
    key = scheme.find("quant_algo", "quant_method") or "quant_method"
    method = scheme.word(key)
    if method == "bitsandbytes":
        return Format.of("int4" if scheme.flag("load_in_4bit", "_load_in_4bit") else "int8", True)
    if method in _NAMED or not scheme.find("bits", "w_bit", "num_bits"):
        return named_format(scheme, key)
    stored = _by_bits(scheme, is_weight_only=True, is_symmetric=False, method=method)
    if method not in _BY_BITS:
        notes.append(f"{key} {method!r} is not known; its weights are assumed to be {stored.dtype}")
    if scheme.values.get("dynamic") or scheme.values.get("extra_config"):
        key = scheme.find("dynamic", "extra_config") or ""
        notes.append(f"quantization_config's {key} is not read; all layers are assumed to be {stored.dtype}")
    return stored


def group_format(group: Fields) -> Format | None:
    """Of one of `config_groups`. None if it leaves the weights as they are."""
    weights = group.section("weights")
    if not weights.values or weights.count("num_bits", default=0) == 16:
        return None
    is_weight_only = group.find("input_activations") is None
    return _by_bits(weights, is_weight_only, weights.flag("symmetric", default=True), "config_groups")


def _by_bits(weights: Fields, is_weight_only: bool, is_symmetric: bool, method: str) -> Format:
    bits = weights.count("num_bits", "bits", "w_bit", default=0)
    if bits not in (4, 8):
        weights.refuse("quantization_config", f"has a scheme that is not modelled: {method!r}. {MEND}")
    # -1 stands for a scale for each row, which is next to nothing.
    usual = 128 if bits == 4 and weights.word("strategy") != "channel" else -1
    group = weights.count("group_size", "q_group_size", default=usual, least=-1)
    if weights.word("type") != "float":
        scales = (2 + (0 if is_symmetric else bits / 8)) / group if group > 0 else 0
        return Format(f"int{bits}", bits / 8 + scales, is_weight_only)
    if bits == 4:
        return Format.of("mxfp4" if group == 32 else "nvfp4", is_weight_only)
    return Format("fp8", _MXFP8.value_bytes if group == 32 else 1.0, is_weight_only)
