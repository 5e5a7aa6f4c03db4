"""A `Model` from the values of a `config.json`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from simkit.core.specs.huggingface.attention import HIDDEN, read_attention
from simkit.core.specs.huggingface.families import FAMILIES, Family
from simkit.core.specs.huggingface.feed_forward import read_experts, read_feed_forward, read_mlp
from simkit.core.specs.huggingface.fields import Fields
from simkit.core.specs.huggingface.layer_types import ALONE, LAYERS, LISTS, by_layer, read_layer_types
from simkit.core.specs.huggingface.quantization import with_formats
from simkit.core.specs.huggingface.vision import read_vision_tower
from simkit.core.specs.layers.base import AttentionLayer, Layer
from simkit.core.specs.layers.embedding import LayerEmbedding
from simkit.core.specs.layers.hyper_connections import HyperConnections
from simkit.core.specs.model import Model

_CONTEXT = (
    "max_position_embeddings",
    "n_positions",
    "max_seq_len",
    "max_sequence_length",
    "seq_length",
    "model_max_length",
)
_STATE_SPACE = ("mamba_d_state", "ssm_state_size", "state_size", "conv_L_cache")
_MOST_LAYERS = 4096
_LEFT_OUT = {
    "audio_config": "an audio encoder",
    "sound_config": "an audio encoder",
    "cross_attention_layers": "layers that attend to images",
    "altup_num_inputs": "parallel residual streams",
    "engram_layer_ids": "n-gram tables",
    "zero_expert_num": "experts that compute nothing",
}
# Lists by layer that change no size.
_HARMLESS = ("rope", "rotary", "swiglu", "sparsity", "layers_block_type", "hybrid_", "compress_ratios")


def read_config(
    values: Mapping[str, Any], name: str, source: str, dtype: str = "auto", sidecar: Fields | None = None
) -> Model:
    """`source` names the file in errors, and `sidecar` is its `hf_quant_config.json`.

    With a `dtype`, formats that are not modelled do not matter.
    """
    outer = Fields(values, source)
    inner = outer.section("text_config", "llm_config", "language_config", "transformer_layer_config")
    stated = Fields({**_present(values), **_present(inner.values), **_nulls(values, inner.values)}, source)
    _refuse_other_networks(stated)
    model_type = stated.word("model_type").removesuffix("_text")
    family = FAMILIES.get(model_type, Family())
    config = Fields({**family.defaults, **stated.values}, source)

    model = _read_model(config, family, name)
    if not model.num_kv_layers or not model.kv_bytes_per_token:
        key = config.find(*LISTS, "num_kv_shared_layers") or "full_attention_interval"
        config.refuse(key, "leaves no layer that keeps a KV cache, which is not modelled")
    model = replace(model, num_rotary_values=_num_rotary_values(model, config, family))
    notes = list(_notes(model, config, outer))
    if model_type not in FAMILIES:
        notes.append(f"model_type {model_type!r} is not known; sizes assume a Llama-like decoder")
    model = with_formats(model, config, family, sidecar, dtype, notes)
    return replace(model, notes=tuple(f"{name}: {note}." for note in dict.fromkeys(notes)))


def _present(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _nulls(*sections: Mapping[str, Any]) -> dict[str, None]:
    """A null window turns a family's default window off; any other null asks for the default."""
    is_off = any(section.get("sliding_window", 0) is None for section in sections)
    return {"sliding_window": None} if is_off else {}


def _refuse_other_networks(config: Fields) -> None:
    mend = "Only decoders with attention are modelled; cost_model kind linear needs no model"
    if (key := config.find(*_STATE_SPACE)) and not config.find("mamba_num_heads", "mamba_n_heads"):
        config.refuse(key, "describes state-space layers other than Mamba-2, which are not modelled")
    if config.flag("is_encoder_decoder"):
        config.refuse("is_encoder_decoder", f"is true. {mend}")
    if "bert" in config.word("model_type") and not config.flag("is_decoder"):
        config.refuse("model_type", f"names an encoder, which generates no tokens. {mend}")
    if config.find("base_model_name_or_path") and not config.find(*LAYERS):
        config.refuse("base_model_name_or_path", "shows that this is an adapter. Name its base model instead")
    if (key := config.find(*LAYERS)) and config.count(key) > _MOST_LAYERS:
        config.refuse(key, f"is above {_MOST_LAYERS:,}, which no model has. Check it")


def _read_model(config: Fields, family: Family, name: str) -> Model:
    hidden, stated_context = config.count(*HIDDEN), config.count(*_CONTEXT)
    context = _stretched(stated_context, config.section("rope_scaling", "rope_parameters"))
    types = read_layer_types(config, context)
    has_one_part = any(kind in ALONE for kind in types)
    layers = [_read_layer(config, family, kind, i, len(types), has_one_part) for i, kind in enumerate(types)]
    extra_positions = family.extra_positions
    return Model(
        tuple(layers),
        name=name,
        hidden_size=hidden,
        vocab_size=config.count("vocab_size", "padded_vocab_size"),
        draft_vocab_size=config.count("draft_vocab_size", default=0, least=0),
        max_model_len=context,
        tied_embeddings=config.flag("tie_word_embeddings"),
        norm_bias=family.norm_bias,
        norms_per_layer=family.norms_per_layer,
        num_learned_positions=0 if extra_positions is None else stated_context + extra_positions,
        vision_tower=read_vision_tower(config),
    )


def _read_layer(
    config: Fields, family: Family, kind: str, index: int, num_layers: int, has_one_part: bool
) -> tuple[Layer, ...]:
    config = _of_layer(config, index, num_layers)
    if kind in ALONE:
        return tuple(read_experts(config, family)) if kind == "moe" else (read_mlp(config, family),)
    parts = [] if config.flag("skips_attention") else read_attention(config, family, kind, index, num_layers)
    if not (has_one_part or config.flag("skips_ffn")):
        parts += read_feed_forward(config, family, index, num_layers)
    if (streams := config.count("hc_mult", default=1, least=0)) > 1:
        parts.append(HyperConnections(streams))
    if width := config.count("hidden_size_per_layer_input", default=0, least=0):
        parts.append(LayerEmbedding(config.count("vocab_size_per_layer_input", "vocab_size"), width))
    return tuple(parts)


def _of_layer(config: Fields, index: int, num_layers: int) -> Fields:
    """The config as one layer sees it."""
    for key in ("intermediate_size", "num_attention_heads_per_layer"):
        if isinstance(config.values.get(key), list) and config.items(key):
            sizes = by_layer(config, key, config.counts(key), num_layers)
            config = config.overlaid({key.removesuffix("_per_layer"): sizes[min(index, len(sizes) - 1)]})
    overrides = config.section("per_layer_config")
    own = [key for key in overrides.values if key.isdecimal() and int(key) == index]
    config = config.overlaid(overrides.section(*own).values)
    if blocks := by_layer(config, "block_configs", config.items("block_configs"), num_layers):
        block = Fields({"block_configs": blocks[index]}, config.source).section("block_configs")
        return config.overlaid(_searched_shape(config, block))
    return config


def _searched_shape(config: Fields, block: Fields) -> dict[str, Any]:
    """NVIDIA's architecture search gives each layer its own widths, and removes parts."""
    if not block.find("attention", "ffn"):
        return {key: value for key, value in block.values.items() if key != "block_type"}
    attention, ffn = block.section("attention"), block.section("ffn")
    if any(part.flag("replace_with_linear") or part.find("window_length") for part in (attention, ffn)):
        config.refuse("block_configs", "has replace_with_linear or window_length, which are not modelled")
    shape: dict[str, Any] = {"skips_attention": attention.flag("no_op"), "skips_ffn": ffn.flag("no_op")}
    if group := attention.count("n_heads_in_group", default=0):
        shape["num_key_value_heads"] = config.count("num_attention_heads") // group
    if ffn.find("ffn_mult"):
        size = int(2 * ffn.number("ffn_mult", default=1.0) * config.count(*HIDDEN) / 3)
        shape["intermediate_size"] = -(-size // 256) * 256
    return shape | _present({key: ffn.values.get(key) for key in ("intermediate_size",)})


def _stretched(context: int, rope: Fields) -> int:
    """Users turn YaRN on by adding it to a config, and leave the stated context as it was."""
    if rope.word("rope_type", "type") != "yarn":
        return context
    original = rope.count("original_max_position_embeddings", default=context)
    return max(context, int(original * rope.number("factor", default=1.0)))


def _num_rotary_values(model: Model, config: Fields, family: Family) -> int:
    """vLLM keeps a table for each distinct embedding: a row for every position that it could be asked for."""
    if not family.has_rope or model.num_learned_positions:
        return 0
    rope = config.section("rope_scaling", "rope_parameters")
    rope = rope.section("full_attention") if rope.find("full_attention") else rope
    stretch = rope.number("factor", default=1.0) if rope.word("rope_type", "type") == "linear" else 1.0
    # Images take positions in three dimensions, so those tables are four times as long.
    stretch *= 4 if rope.find("mrope_section") else 1
    attending = [part for part in model.layer_counts if isinstance(part, AttentionLayer)]
    tables = {(part.rotated_dim, 1.0 if part.window else stretch) for part in attending}
    share = 1.0 if model.latent else config.number("partial_rotary_factor", default=1.0)
    return round(model.max_model_len * share * sum(width * factor for width, factor in tables))


def _notes(model: Model, config: Fields, outer: Fields) -> Iterator[str]:
    for key, what in _LEFT_OUT.items():
        if config.values.get(key):
            yield f"{key} describes {what}, which the sizes and times leave out"
    is_multimodal = any("ConditionalGeneration" in str(name) for name in outer.items("architectures"))
    if model.vision_tower is None and (is_multimodal or config.values.get("vision_config")):
        yield "vision_config is missing or gives no sizes, so any vision tower's weights are left out"
    if config.find(*_STATE_SPACE) and not model.recurrent:
        yield f"{config.find(*_STATE_SPACE)} is given, but no layer is marked as Mamba; none is assumed"
    for key, value in config.values.items():
        is_by_layer = isinstance(value, list) and len(value) >= model.num_layers > 2
        is_read = key in config.asked or any(word in key for word in _HARMLESS)
        if is_by_layer and not is_read and any(entry != value[0] for entry in value):
            yield f"{key} differs by layer, and is not understood; it is assumed to change no size"
