"""The format of each matrix, as `quantization_config` and `hf_quant_config.json` state it."""

from dataclasses import dataclass, replace

from simkit.core.errors import InputError
from simkit.core.specs.dtypes import UNQUANTIZED, Format, short_name
from simkit.core.specs.huggingface.families import Family
from simkit.core.specs.huggingface.fields import Fields
from simkit.core.specs.huggingface.formats import MEND, group_format, named_format, whole_format
from simkit.core.specs.huggingface.modules import Patterns, module_names
from simkit.core.specs.matrix import Matrix
from simkit.core.specs.model import Model

_SKIPPED = (
    "modules_to_not_convert",
    "ignore",
    "ignored_layers",
    "exclude_modules",
    "exclude",
    "llm_int8_skip_modules",
)
_HEAD = ("lm_head", "head")
_MIXED = "mixed_precision"


@dataclass(frozen=True)
class _Rules:
    skipped: Patterns
    listed: list[tuple[Patterns, Format | None]]
    """Modules with a format of their own. The first that matches counts."""
    experts: Format | None
    others: Format | None
    base: Format | None
    """Of skipped modules, in a checkpoint that was quantised a second time."""

    def choose(self, names: list[str], is_routed: bool = False) -> Format | None:
        if self.skipped.match(names):
            return self.base
        default = self.experts if is_routed else self.others
        return next((stored for patterns, stored in self.listed if patterns.match(names)), default)


def with_formats(
    model: Model, config: Fields, family: Family, sidecar: Fields | None, dtype: str, notes: list[str]
) -> Model:
    """`model` with weights in `dtype`, or under `auto` in the checkpoint's formats. Adds to `notes`."""
    stated = short_name(config.word("dtype", "torch_dtype"))
    # Engines serve a 32-bit checkpoint in 16 bits.
    model = model.with_dtypes("fp16") if stated == "fp16" else model
    model = model.with_dtypes(kv_cache_dtype=family.kv_cache_dtype)
    scheme = _scheme(config, sidecar)
    try:
        if scheme.values:
            model = replace(model, kv_cache_dtype=_kv_dtype(scheme, notes) or model.kv_cache_dtype)
            model = _as_stored(model, scheme, family, notes)
        elif stated not in ("", "auto", *UNQUANTIZED):
            key = config.find("dtype", "torch_dtype") or ""
            config.refuse(key, f"{stated!r} is not a known format. {MEND}")
    except InputError:
        if dtype == "auto":
            raise
    return model.with_dtypes(dtype)


def _scheme(config: Fields, sidecar: Fields | None) -> Fields:
    """As in vLLM, the config's own keys beat the other file's."""
    own = config.section("quantization_config", "compression_config")
    beside = sidecar.overlaid(sidecar.section("quantization").values) if sidecar else Fields({}, own.source)
    scheme = Fields(beside.values, own.source if own.values else beside.source)
    scheme = scheme.overlaid(own.section("quantization").values).overlaid(own.values)
    if key := config.find("expert_dtype"):
        return scheme.overlaid({key: config.values[key]})
    return scheme


def _as_stored(model: Model, scheme: Fields, family: Family, notes: list[str]) -> Model:
    rules = _rules(scheme, notes)

    def choose(index: int, matrix: Matrix) -> Format | None:
        return rules.choose(module_names(family, index, matrix), matrix.is_routed)

    # The head is quantised only where it is named.
    head = replace(rules, others=None, base=None).choose([*_HEAD])
    model = replace(model.quantized(choose), head_format=None if model.tied_embeddings else head)
    if model.dtype in UNQUANTIZED and (rules.listed or rules.others):
        notes.append("its quantization_config matches none of its modules, so all are assumed unquantised")
    return model


def _rules(scheme: Fields, notes: list[str]) -> _Rules:
    is_mixed = scheme.word("quant_algo") == _MIXED
    listed: list[tuple[Patterns, Format | None]] = []
    others = experts = base = None
    if (layers := scheme.section("quantized_layers")).values:
        modules: dict[Format | None, list[str]] = {}
        for module in layers.values:
            modules.setdefault(named_format(layers.section(module), "quant_algo"), []).append(module)
        listed = [(Patterns(names, scheme), stored) for stored, names in modules.items()]
    elif (groups := scheme.section("config_groups")).values:
        listed, others, experts = _groups(groups)
    elif is_mixed:
        scheme.refuse("quant_algo", f"is MIXED_PRECISION, but no quantized_layers say how. {MEND}")
    elif scheme.find("quant_algo", "quant_method", "bits") or not scheme.find(
        "kv_cache_quant_algo", "expert_dtype"
    ):
        others = whole_format(scheme, notes)
    if is_mixed and scheme.word("quant_method") == "fp8":
        others = base = named_format(scheme, "quant_method")
    if scheme.word("quant_method").endswith("mxfp4") and not listed:
        others, experts = None, others  # vLLM's method of this name takes only experts
    if (key := scheme.find("expert_dtype", "store_dtype")) and not scheme.find("config_groups"):
        experts = named_format(scheme, key)
    else:
        experts = experts or others
    skipped = Patterns((name for key in _SKIPPED for name in scheme.items(key)), scheme)
    return _Rules(skipped, listed, experts, others, base)


def _groups(groups: Fields) -> tuple[list[tuple[Patterns, Format | None]], Format | None, Format | None]:
    """Those that name modules; and the formats for the classes of all matrices, and of experts."""
    listed, others, experts = [], None, None
    for name in groups.values:
        group = groups.section(name)
        stored, targets = group_format(group), [str(t) for t in group.items("targets") or ["Linear"]]
        classes = [target for target in targets if target.isalnum() and target[0].isupper()]
        if any("Linear" in target for target in classes):
            others = others or stored
        if any("Expert" in target or "moe" in target.lower() for target in classes):
            experts = experts or stored
        if names := [target for target in targets if target not in classes]:
            listed.append((Patterns(names, groups), stored))
    return listed, others, experts


def _kv_dtype(scheme: Fields, notes: list[str]) -> str | None:
    if (key := scheme.find("kv_cache_scheme", "kv_cache_quant_algo")) is None:
        return None
    if isinstance(scheme.values[key], dict):
        section = scheme.section(key)
        name = f"{'int' if section.word('type') == 'int' else 'fp'}{section.count('num_bits', default=8)}"
    else:
        name = str(short_name(scheme.word(key)))
    if name not in ("fp8", "int8", "fp4", "nvfp4", "", "none"):
        notes.append(f"{key} {name!r} is not known; the KV cache is assumed unquantised")
    return {"fp8": "fp8", "int8": "int8", "fp4": "nvfp4", "nvfp4": "nvfp4"}.get(name)
