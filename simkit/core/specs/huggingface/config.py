"""A `Model` from the values of a `config.json`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from simkit.core.specs.huggingface.families import FAMILIES, Family
from simkit.core.specs.huggingface.fields import Fields
from simkit.core.specs.huggingface.quantization import with_formats
from simkit.core.specs.model import Experts, Latent, Model, Recurrent

_LAYERS = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
_HEADS = ("num_attention_heads", "n_head", "n_heads")
_CONTEXT = ("max_position_embeddings", "n_positions", "max_seq_len", "max_sequence_length", "seq_length")
_MLP = (
    "intermediate_size_mlp",
    "intermediate_size",
    "ffn_dim",
    "n_inner",
    "ffn_hidden_size",
    "moe_intermediate_size",
)
_EXPERTS = ("num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts")
_STATE_SPACE = (
    "hybrid_override_pattern",
    "mamba_d_state",
    "ssm_state_size",
    "state_size",
    "layers_block_type",
)
_LAYER_TYPES = ("full_attention", "sliding_attention", "chunked_attention", "linear_attention")
_APPROXIMATED = {
    "attention_chunk_size": "chunked attention is priced as full attention",
    "index_topk": "sparse attention is priced as full attention",
    "num_kv_shared_layers": "layers that share KV are counted as if each kept its own",
    "vision_config": "only the language model is counted; the vision encoder takes more memory",
    "audio_config": "only the language model is counted; the audio encoder takes more memory",
}


def read_config(values: Mapping[str, Any], name: str, source: str, dtype: str = "auto") -> Model:
    """`source` names the file in errors. With a `dtype`, formats that are not modelled do not matter."""
    outer = Fields(values, source)
    inner = outer.section("text_config", "llm_config", "language_config")
    stated = Fields({**_present(values), **_present(inner.values), **_nulls(values, inner.values)}, source)
    _refuse_other_networks(stated)
    model_type = stated.word("model_type").removesuffix("_text")
    family = FAMILIES.get(model_type, Family())
    config = Fields({**family.defaults, **stated.values}, source)

    model = _read_shape(config, family, name)
    model = replace(model, experts=_read_experts(config, model), recurrent=_read_recurrent(config, model))
    model = _with_window(_with_latent(model, config), config)
    notes = [note for key, note in _APPROXIMATED.items() if config.values.get(key)]
    if model_type not in FAMILIES:
        notes.append(f"model_type {model_type!r} is not known; sizes assume a Llama-like decoder")
    if model.recurrent:
        notes.append("the state of its linear-attention layers takes memory and time that are not modelled")
    model = replace(model, notes=tuple(f"{name}: {note}." for note in notes))
    return with_formats(model, config, dtype)


def _present(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _nulls(*sections: Mapping[str, Any]) -> dict[str, None]:
    """A null window turns a family's default window off; any other null asks for the default."""
    is_off = any(section.get("sliding_window", 0) is None for section in sections)
    return {"sliding_window": None} if is_off else {}


def _refuse_other_networks(config: Fields) -> None:
    mend = "Only decoders with attention are modelled; cost_model kind linear needs no model"
    if key := config.find(*_STATE_SPACE):
        config.refuse(key, f"describes state-space layers. {mend}")
    if config.flag("is_encoder_decoder"):
        config.refuse("is_encoder_decoder", f"is true. {mend}")
    if "bert" in config.word("model_type") and not config.flag("is_decoder"):
        config.refuse("model_type", f"names an encoder, which generates no tokens. {mend}")
    if key := config.find("block_configs"):
        config.refuse(key, "gives each layer a shape of its own, which is not modelled. Use a similar model")
    if config.find("base_model_name_or_path") and not config.find(*_LAYERS):
        config.refuse("base_model_name_or_path", "shows that this is an adapter. Name its base model instead")


def _read_shape(config: Fields, family: Family, name: str) -> Model:
    hidden, heads = config.count("hidden_size", "n_embd", "d_model"), config.count(*_HEADS)
    kv_heads = config.count("num_key_value_heads", "num_kv_heads", "multi_query_group_num", default=heads)
    if config.flag("multi_query") and not config.flag("new_decoder_architecture"):
        kv_heads = 1
    if heads % kv_heads:
        config.refuse("num_key_value_heads", f"({kv_heads}) must divide num_attention_heads ({heads})")
    if hidden % heads and not config.find("head_dim", "kv_channels", "kv_lora_rank"):
        config.refuse(
            "num_attention_heads", f"({heads}) does not divide hidden_size ({hidden}). Add head_dim"
        )
    context = config.count(*_CONTEXT)
    attention_bias = config.flag("attention_bias")
    return Model(
        name=name,
        num_layers=config.count(*_LAYERS),
        hidden_size=hidden,
        num_heads=heads,
        num_kv_heads=kv_heads,
        head_dim=config.count("head_dim", "kv_channels", default=hidden // heads, least=0) or hidden // heads,
        intermediate_size=config.count(*_MLP, default=None if family.gated_mlp else 4 * hidden),
        vocab_size=config.count("vocab_size", "padded_vocab_size"),
        max_model_len=_stretched(context, config.section("rope_scaling", "rope_parameters")),
        gated_mlp=family.gated_mlp,
        tied_embeddings=config.flag("tie_word_embeddings"),
        qkv_bias=config.flag("qkv_bias", default=attention_bias),
        output_bias=config.flag("output_bias", default=attention_bias),
        mlp_bias=config.flag("mlp_bias"),
        norm_bias=family.norm_bias,
        norms_per_layer=family.norms_per_layer,
        qk_norm=config.flag("use_qk_norm", default=family.qk_norm),
        attention_sinks=family.attention_sinks,
        attention_gate=config.flag("attn_output_gate"),
        num_learned_positions=0 if family.extra_positions is None else context + family.extra_positions,
    )


def _stretched(context: int, rope: Fields) -> int:
    """Users turn YaRN on by adding it to a config, and leave the stated context as it was."""
    if rope.word("rope_type", "type") != "yarn":
        return context
    original = rope.count("original_max_position_embeddings", default=context)
    return max(context, int(original * rope.number("factor", default=1.0)))


def _read_experts(config: Fields, model: Model) -> Experts | None:
    num_experts = config.count(*_EXPERTS, default=0, least=0)
    if num_experts <= 1:
        return None
    per_token = config.count("num_experts_per_tok", "experts_per_token", "moe_topk", "moe_k")
    if per_token > num_experts:
        config.refuse("num_experts_per_tok", f"({per_token}) exceeds the number of experts ({num_experts})")
    size = config.count("moe_intermediate_size", "intermediate_size", default=model.intermediate_size)
    shared = size * config.count("n_shared_experts", "num_shared_experts", default=0, least=0)
    first = min(model.num_layers, config.count("first_k_dense_replace", default=0, least=0))
    step = config.count("decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_freq", default=1)
    return Experts(
        num_layers=max(0, (model.num_layers - first) // step - len(config.items("mlp_only_layers"))),
        num_experts=num_experts,
        experts_per_token=per_token,
        intermediate_size=size,
        shared_intermediate_size=config.count("shared_expert_intermediate_size", default=shared, least=0),
    )


def _layer_types(config: Fields, model: Model) -> list[str]:
    types = [str(kind).strip().lower() for kind in config.items("layer_types")]
    if unknown := sorted(set(types) - set(_LAYER_TYPES)):
        config.refuse(
            "layer_types", f"has {unknown[0]!r} layers. Only these are modelled: {', '.join(_LAYER_TYPES)}"
        )
    if types and len(types) != model.num_layers:
        config.refuse(
            "layer_types", f"lists {len(types)} layers, but num_hidden_layers is {model.num_layers}"
        )
    return types


def _read_recurrent(config: Fields, model: Model) -> Recurrent | None:
    if types := _layer_types(config, model):
        layers = types.count("linear_attention")
    else:
        layers = model.num_layers - model.num_layers // config.count("full_attention_interval", default=1)
    if not layers:
        return None
    if layers == model.num_layers:
        config.refuse("layer_types", "has no layer that keeps a KV cache, which is not modelled")
    value_heads = config.count("linear_num_value_heads")
    keys = config.count("linear_num_key_heads") * config.count("linear_key_head_dim")
    values = value_heads * config.count("linear_value_head_dim")
    return Recurrent(layers, input_size=2 * (keys + values + value_heads), output_size=values)


def _with_latent(model: Model, config: Fields) -> Model:
    if not config.find("kv_lora_rank"):
        return model
    latent = Latent(
        q_rank=config.count("q_lora_rank", default=0, least=0),
        kv_rank=config.count("kv_lora_rank"),
        rope_dim=config.count("qk_rope_head_dim", least=0),
        value_dim=config.count("v_head_dim"),
    )
    return replace(
        model, latent=latent, num_kv_heads=1, head_dim=config.count("qk_nope_head_dim") + latent.rope_dim
    )


def _with_window(model: Model, config: Fields) -> Model:
    window = config.count("sliding_window", default=0, least=0)
    if not (0 < window < model.max_model_len and config.flag("use_sliding_window", default=True)):
        return model
    if types := _layer_types(config, model):
        layers = types.count("sliding_attention")
    elif period := config.count("sliding_window_pattern", default=0):
        layers = model.num_kv_layers - model.num_kv_layers // period
    else:
        layers = max(0, model.num_kv_layers - config.count("max_window_layers", default=0, least=0))
    return replace(model, sliding_window=window, num_window_layers=layers) if layers else model
