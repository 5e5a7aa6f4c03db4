"""The number formats that a `config.json` states."""

from dataclasses import replace

from simkit.core.errors import InputError
from simkit.core.specs.dtypes import UNQUANTIZED, short_name
from simkit.core.specs.huggingface.fields import Fields
from simkit.core.specs.model import Model

_MEND = "Set model.dtype to the format in which it is served"


def with_formats(model: Model, config: Fields, dtype: str) -> Model:
    """`model` with weights in `dtype`, or under `auto` in the checkpoint's format."""
    try:
        model = _as_stored(model, config)
    except InputError:
        if dtype == "auto":
            raise
    return model.with_dtypes(dtype)


def _as_stored(model: Model, config: Fields) -> Model:
    # Engines serve a 32-bit checkpoint in 16 bits.
    stated = short_name(config.word("dtype", "torch_dtype"))
    model = model.with_dtypes("fp16" if stated == "fp16" else "bf16")
    scheme = config.section("quantization_config", "compression_config")
    if not scheme.values:
        if stated not in ("", "auto", *UNQUANTIZED):
            config.refuse(
                config.find("dtype", "torch_dtype") or "", f"{stated!r} is not a known format. {_MEND}"
            )
        return model
    dtype, is_weight_only = _weight_format(scheme)
    skipped = [str(name) for name in scheme.items("modules_to_not_convert", "ignore", "ignored_layers")]
    # Patterns for all layers at once. A few skipped layers change the sizes little.
    skips_attention = any("self_attn" in name and "*" in name and "norm" not in name for name in skipped)
    has_8_bit_kv = scheme.word("kv_cache_quant_algo") == "fp8" or scheme.find("kv_cache_scheme") is not None
    return replace(
        model,
        dtype=dtype,
        is_weight_only=is_weight_only,
        quantizes_only_experts=model.experts is not None and (skips_attention or dtype == "mxfp4"),
        kv_cache_dtype="fp8" if has_8_bit_kv else model.kv_cache_dtype,
    )


def _weight_format(scheme: Fields) -> tuple[str, bool]:
    """The stored format, and whether activations stay unquantised."""
    method = scheme.word("quant_algo", "quant_method")
    if method in ("fp8", "fbgemm_fp8", "mxfp4", "nvfp4"):
        return method.removeprefix("fbgemm_"), False
    if method == "bitsandbytes":
        return "int4" if scheme.flag("load_in_4bit", "_load_in_4bit") else "int8", True
    # compressed-tensors describes groups of layers; AWQ, GPTQ and their like state the bits at the top.
    groups = scheme.section("config_groups")
    group = groups.section(*groups.values)
    weights = group.section("weights") if group.values else scheme
    bits = weights.count("num_bits", "bits", "w_bit", default=0)
    if bits not in (4, 8):
        scheme.refuse("quantization_config", f"has a scheme that is not modelled: {method!r}. {_MEND}")
    dtype = f"int{bits}"
    if weights.word("type") == "float":
        is_mx = weights.values.get("group_size") == 32
        dtype = "fp8" if bits == 8 else "mxfp4" if is_mx else "nvfp4"
    return dtype, group.find("input_activations") is None
